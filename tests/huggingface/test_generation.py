"""A model's own generation settings, and what an export keeps of the experiment's."""

import json
import shutil

import pytest
import transformers

import seqmill
from seqmill.engine.trained.folder import write_decoding
from seqmill.errors import UserError
from tests.project import command
from tests.tiny import number_pairs

pytestmark = pytest.mark.pretrained

AS_IT_IS = {"epochs": 0}
BRIEFLY = {"epochs": 1, "max_seqs": 4, "learning_rate": 0.01}
LANGUAGES = {"source_language": "fr_XX", "target_language": "de_DE"}
SOURCES = [source for source, _ in number_pairs(5, 5)]


def exported_translations(run, decode, tmp_path, texts):
    """Export the model as its experiment decodes. transformers is then given no setting."""
    model, folder = shutil.copytree(run.model, tmp_path / "decoding"), tmp_path / "export"
    write_decoding(model, run.pipeline.variant.family, {"decode": decode})
    command("export", model, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    found = [network.generate(**tokenizer(text, return_tensors="pt"))[0] for text in texts]
    return [" ".join(tokenizer.decode(each, skip_special_tokens=True).split()) for each in found]


def test_the_settings_in_effect_are_logged_and_can_be_overridden(lab, caplog):
    folder, ids = lab.model("bart"), []
    trained = seqmill.load(lab.run("pairs", folder, ("package",), train=AS_IT_IS).model)
    trained.model.tokenizer.decode = lambda tokens, **_: ids.append(tokens) or ""
    with caplog.at_level("INFO", "seqmill"):
        trained.predict(["one"], beam=1, max_length=12)
    assert "num_beams=1 max_new_tokens=12 no_repeat_ngram_size=3 min_length=56" in caplog.text

    off = {"min_length": None, "no_repeat_ngram_size": None}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    plain = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).generate(
        **tokenizer("one", return_tensors="pt"),
        **dict.fromkeys(off, 0),
        num_beams=1,
        max_new_tokens=12,
    )
    trained.predict(["one"], beam=1, max_length=12, generation=off)
    assert ids[0] != ids[1] == plain[0].tolist()


@pytest.mark.parametrize("lora", [None, {}])
def test_whisper_keeps_its_bans_until_it_is_fine_tuned(lab, caplog, lora):
    for train, banned in ((AS_IT_IS, "[26 entries] begin_suppress"), (BRIEFLY, "[257,260,261]\n")):
        settings = {"train": train, "model": {"lora": lora}, "language": "en"}
        run = lab.run("speech", lab.model("whisper", "2"), ("package",), **settings)
        with caplog.at_level("INFO", "seqmill"):
            seqmill.load(run.model).search({})
        assert f" suppress_tokens={banned}" in caplog.text


@pytest.mark.parametrize(
    ("generation", "message"),
    [
        ({"repetition_penality": 2}, "Did you mean `repetition_penalty`"),
        ({"num_beams": 2}, "set `decode.beam` instead"),
        ({"min_length": "long"}, "`min_length`: Input should be a valid integer"),
        ({"bad_words_ids": [[10**6]]}, "has no token 1000000"),
    ],
)
def test_a_wrong_generation_setting_is_refused(lab, generation, message):
    with pytest.raises(UserError, match=message):
        lab.run("pairs", lab.model("t5"), train=AS_IT_IS, decode={"generation": generation})


def test_a_penalty_does_not_make_an_output_depend_on_its_batch(lab):
    run = lab.run("chats", lab.model("chatty_gpt2"), ("package",), train=AS_IT_IS)
    # Token 0 pads a prompt, and is the likeliest here unless it is penalised as a repetition.
    changes = {"sequence_bias": [[[0], 9.0]], "repetition_penalty": 50}
    model, turns = seqmill.load(run.model), ["one", "one two three"]
    together = model.predict(turns, max_length=3, generation=changes)
    assert together == model.predict(turns, max_length=3, generation=changes, batch_tokens=1)
    assert all(reply.startswith("!") for reply in together)


@pytest.mark.parametrize("decode", [{"beam": 1}, {"generation": {"repetition_penalty": 3}}])
def test_an_export_searches_as_the_experiment_does(lab, tmp_path, decode):
    decode = decode | {"max_length": 6}
    run = lab.run("pairs", lab.model("mbart50"), train=BRIEFLY, decode=decode, **LANGUAGES)
    assert exported_translations(run, decode, tmp_path, SOURCES) == run.lines("hyp")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "export").src_lang == "fr_XX"


def test_a_model_whose_settings_contradict_each_other_is_exported(lab, tmp_path):
    folder = shutil.copytree(lab.model("mbart50"), tmp_path / "model")
    own = json.loads((folder / "generation_config.json").read_bytes())
    own |= {"num_beams": 1, "early_stopping": True, "top_p": 0.9}
    (folder / "generation_config.json").write_text(json.dumps(own), encoding="utf-8")
    decode = {"max_length": 4}
    run = lab.run("pairs", str(folder), train=AS_IT_IS, decode=decode, **LANGUAGES)
    assert exported_translations(run, decode, tmp_path, SOURCES) == run.lines("hyp")


def test_an_export_that_needs_a_prefix_must_be_asked_for(lab, tmp_path):
    run = lab.run("pairs", lab.model("t5"), ("package",), train=AS_IT_IS, prefix="translate:")
    with pytest.raises(UserError, match="put `translate: ` before each input"):
        command("export", run.model, tmp_path)
    assert "put `translate: ` before" in command("export", run.model, tmp_path, "--inexact")
