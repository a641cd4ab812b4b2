"""`make test-pretrained`: real models as they are, on real inputs, against transformers itself.

The models come from the hub and the inputs from SEQMILL_MIRROR, or else from where they are
published. A test skips, with the reason, if either cannot be reached.
"""

import json
import math
from io import BytesIO
from itertools import islice
from types import SimpleNamespace

import pytest
import soundfile
import torch
import transformers

import seqmill
from seqmill.data.corpora.labelled.tree import Tree, running_text
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.engine.plan.config.source import read_config
from seqmill.errors import UserError
from seqmill.files.audio import read_samples
from seqmill.scoring.decoded import read_outputs
from tests.huggingface.test_own_parts import replacing
from tests.huggingface.test_prompts import generated, likelihood, turn
from tests.project import CHECKOUT, run_in_process

pytestmark = pytest.mark.pretrained

INPUTS = 6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("real")


def run(folder, corpus, experiment, steps, **others):
    experiments = {"it": {"corpus": "it", **experiment}, **others}
    config = {"corpora": {"it": corpus}, "experiments": experiments}
    try:
        out, plan = run_in_process(folder, config, steps)
    except UserError as error:
        if "cannot be downloaded" in str(error):
            pytest.skip(str(error))
        raise
    return out, plan.pipelines["it"]


def first_items(folder, recipe, split):
    """From a recipe's corpus, which is parsed here as that one split."""
    written = read_config(CHECKOUT / "config" / "recipes" / f"{recipe}.yaml")
    [corpus], experiment = written["corpora"].values(), next(iter(written["experiments"].values()))
    if "splits" in corpus:
        corpus["splits"] = dict.fromkeys(("train", "dev"), corpus["splits"][split])
    out, pipeline = run(folder, corpus, {"family": experiment["family"]}, ("parse",))
    parsed = ParsedSplit(out(pipeline.job("parsed.dev")), pipeline.variant.family.item)
    return list(islice(parsed, INPUTS))


def as_it_is(folder, model, corpus, **sections):
    """The decoded files of a corpus that has a test split and nothing else."""
    corpus = {"format": corpus.pop("format"), "splits": {"test": corpus}}
    experiment = {"family": "huggingface", "pretrained": {"hf": model}, "train": {"epochs": 0}}
    out, pipeline = run(folder, corpus, experiment | sections, ("score",))
    origin = json.loads((out(pipeline.model) / "pretrained" / "origin.json").read_bytes())
    assert origin["hf"] == model and len(origin["commit"]) == 40

    def lines(name):
        found = (out(pipeline.decoded["test"]) / name).read_text(encoding="utf-8").splitlines()
        assert len(found) == INPUTS
        return found

    return lines


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return str(path)


@pytest.fixture(scope="module")
def speech(folder):
    utterances, rows = first_items(folder, "an4", "test"), []
    waveforms = [soundfile.read(BytesIO(each.read()), dtype="float32")[0] for each in utterances]
    for utterance, waveform in zip(utterances, waveforms, strict=True):
        soundfile.write(path := folder / f"{utterance.id}.wav", waveform, 16000)
        rows.append(json.dumps({"audio_filepath": str(path), "text": utterance.text}))
    corpus = {"format": "audio-manifest", "manifest": write_lines(folder / "an4.jsonl", rows)}
    return SimpleNamespace(corpus=corpus, waveforms=waveforms, rows=rows)


def test_whisper(folder, speech):
    name = "openai/whisper-tiny"
    sections = {"decode": {"max_length": 40}, "score": {"normalizer": "whisper-english"}}
    ours = as_it_is(folder, name, dict(speech.corpus), language="en", **sections)
    processor = transformers.AutoProcessor.from_pretrained(name)
    network = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    inputs = processor(speech.waveforms, sampling_rate=16000, return_tensors="pt")
    found = network.generate(**inputs, language="en", max_new_tokens=40)
    theirs = [text.strip() for text in processor.batch_decode(found, skip_special_tokens=True)]
    assert ours("hyp") == theirs

    texts = [*theirs, "Mr. Gray's colours cost £20.50, didn't they? (laughs) Um, the 3rd one."]
    for kind, normalize in (
        ("whisper-english", processor.tokenizer.normalize),
        ("whisper-basic", processor.tokenizer.basic_normalize),
    ):
        apply = ScoreNormalization(normalizer=kind).apply
        assert list(map(apply, texts)) == [normalize(text).strip() for text in texts]


def test_whisper_translates(folder):
    name, clip = "openai/whisper-tiny", CHECKOUT / "tests/huggingface/japanese.flac"
    row = {"audio_filepath": str(clip), "english": "The weather is very nice today."}
    part = {"manifest": write_lines(folder / "japanese.jsonl", [json.dumps(row)])}
    corpus = {"format": "audio-manifest", "translation_column": "english", "transcribed": False}
    experiment = {"family": "huggingface", "task": "translation", "pretrained": {"hf": name}}
    experiment |= {"language": "ja", "train": {"epochs": 0}, "decode": {"max_length": 20}}
    out, pipeline = run(folder, corpus | {"splits": {"test": part}}, experiment, ("score",))
    processor = transformers.AutoProcessor.from_pretrained(name)
    network = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    waveform = read_samples(clip.read_bytes(), 16000)
    inputs = processor(waveform, sampling_rate=16000, return_tensors="pt")
    found = network.generate(**inputs, language="ja", task="translate", max_new_tokens=20)
    theirs = processor.decode(found[0], skip_special_tokens=True).strip()
    print(theirs)
    assert read_outputs(out(pipeline.decoded["test"])) == [theirs] and theirs.isascii()


def test_wav2vec2(folder, speech):
    name = "facebook/wav2vec2-base-960h"
    ours = as_it_is(folder, name, dict(speech.corpus))
    recognize = transformers.pipeline("automatic-speech-recognition", name)
    assert ours("hyp") == [" ".join(recognize(each)["text"].split()) for each in speech.waveforms]


def test_wav2vec2_takes_a_language_model_an_ensemble_and_a_layer_by_config_alone(folder, speech):
    part = {"manifest": write_lines(folder / "few.jsonl", speech.rows[:3])}
    corpus = {"format": "audio-manifest", "splits": {"train": part, "dev": part}}
    plain = {
        "family": "huggingface",
        "corpus": "it",
        "pretrained": {"hf": "facebook/wav2vec2-base-960h"},
        "train": {"epochs": 0},
        "language_model": {"order": 2},
        "decode": {"beam": 8, "nbest": 3, "alpha": 2, "beta": 0},
    }
    changed = plain | {"model": replacing("*.layers.11.feed_forward", width=768, size=0.001)}
    ensemble = {"models": ["plain", "changed"], "decode": plain["decode"]}
    out, pipeline = run(folder, corpus, ensemble, ("decode",), plain=plain, changed=changed)
    lists = {}
    for name in ("plain", "changed", "it"):
        decoded = out(pipeline.find(name).decoded["dev"])
        hyp, lists[name] = ((decoded / each).read_text("utf-8") for each in ("hyp", "nbest"))
        # The n-gram has seen these very sentences, so it mends the letters that are misheard.
        assert hyp.splitlines() == [json.loads(row)["text"] for row in speech.rows[:3]]
        assert "language_model= -" in lists[name] and lists[name].count("\n") > 3
    assert len(set(lists.values())) == 3, "the layer and the ensemble change the scores"


def test_t5(folder):
    name, prefix = "google-t5/t5-small", "translate English to German:"
    pairs = first_items(folder, "multi30k", "test")
    corpus = {
        "format": "parallel-text",
        "source": write_lines(folder / "test.en", [pair.source for pair in pairs]),
        "target": write_lines(folder / "test.de", [pair.target for pair in pairs]),
    }
    ours = as_it_is(folder, name, corpus, prefix=prefix, decode={"beam": 2})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    texts = [f"{prefix} {pair.source}" for pair in pairs]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    found = network.generate(**inputs, num_beams=2, max_new_tokens=512)
    assert ours("hyp") == tokenizer.batch_decode(found, skip_special_tokens=True)


def test_t5_refuses_or_gets_the_letters_that_it_lacks(folder):
    targets = ["Pan Muñoz mieszka w São Paulo.", "Ten dom jest mały i żółty, jeśli pytasz."]
    sources = ["Mr. Muñoz lives in São Paulo.", "The house is small and yellow."]
    part = {
        "source": write_lines(folder / "s.en", sources),
        "target": write_lines(folder / "s.pl", targets),
    }
    corpus = {"format": "parallel-text", "splits": {"train": part, "dev": part}}
    t5 = {"family": "huggingface", "pretrained": {"hf": "google-t5/t5-small"}}
    with pytest.raises(UserError, match=r"lacks 5 characters .*: ã ñ ł ś ż"):
        run(folder, corpus, t5, ("train",))
    out, pipeline = run(folder, corpus, t5 | {"model": {"add_characters": True}}, ("prepare",))
    tokenizer = transformers.AutoTokenizer.from_pretrained(out(pipeline.prepared("characters")))
    assert tokenizer.batch_decode(tokenizer(targets).input_ids, skip_special_tokens=True) == targets


def test_distilbert(folder):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = [running_text(tree.words) for tree in first_items(folder, "sst", "test")]
    rows = [json.dumps({"text": text, "label": "POSITIVE"}) for text in texts]
    corpus = {"format": "labelled-sentences", "file": write_lines(folder / "sst.jsonl", rows)}
    ours = as_it_is(folder, name, corpus)
    theirs = transformers.pipeline("text-classification", name)(texts)
    assert ours("hyp") == [each["label"] for each in theirs]
    highest = [max(json.loads(line)["probabilities"].values()) for line in ours("jsonl")]
    assert highest == pytest.approx([each["score"] for each in theirs], abs=1e-4)


@torch.inference_mode()
def test_gpt2(folder):
    name, conversations = "distilbert/distilgpt2", first_items(folder, "chitchat", "dev")
    for conversation in conversations:  # The reference cannot read more than 1,024 tokens.
        conversation.turns = [turn[:100].strip() for turn in conversation.turns[:4]]
    texts = [conversation.transcript() for conversation in conversations]
    corpus = {"format": "transcript", "file": write_lines(folder / "chats.txt", texts)}
    ours = as_it_is(folder, name, corpus, decode={"max_length": 12})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForCausalLM.from_pretrained(name)
    bits, replies = [], []
    for text, conversation in zip(texts, conversations, strict=True):
        tokens = tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids
        bits.append(network(tokens, labels=tokens).loss * (tokens.shape[1] - 1) / math.log(2))
        asked = conversation.turns[: max(1, len(conversation.turns) // 2)]
        prompt = tokenizer.bos_token + "".join(f"> {turn}\n" for turn in asked) + ">"
        inputs = tokenizer(prompt, return_tensors="pt")
        found = network.generate(**inputs, max_new_tokens=12)[0, inputs.input_ids.shape[1] :]
        reply = tokenizer.decode(found, skip_special_tokens=True).partition("\n")[0]
        replies.append(" ".join(reply.split()))
    assert list(map(float, ours("bits"))) == pytest.approx(list(map(float, bits)), rel=1e-4)
    assert ours("hyp") == replies


SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smol():
    network = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return transformers.AutoTokenizer.from_pretrained(SMOL), network


def test_smollm_translates_as_its_own_template_and_search_do(folder):
    pairs = first_items(folder, "multi30k", "test")
    corpus = {
        "format": "parallel-text",
        "source": write_lines(folder / "few.en", [pair.source for pair in pairs]),
        "target": write_lines(folder / "few.de", [pair.target for pair in pairs]),
    }
    prompt = {"user": "Into German: {source}"}
    ours = as_it_is(folder, SMOL, corpus, prompt=prompt, decode={"max_length": 12})
    chats = [[turn("user", f"Into German: {pair.source}")] for pair in pairs]
    tokenizer, network = smol()
    assert ours("hyp") == [generated(tokenizer, network, chat, max_new_tokens=12) for chat in chats]


def test_smollm_gives_classes_the_likelihoods_of_a_plain_forward_pass(folder):
    texts = [running_text(tree.words) for tree in first_items(folder, "sst", "test")[:3]]
    names = ["very bad", "Good"]
    rows = [json.dumps({"text": text, "label": names[0]}) for text in texts]
    split = {"format": "labelled-sentences", "file": write_lines(folder / "few.jsonl", rows)}
    experiment = {"family": "huggingface", "pretrained": {"hf": SMOL}, "train": {"epochs": 0}}
    experiment |= {"prompt": {}, "classes": names}
    out, pipeline = run(folder, {"splits": {"test": split}}, experiment, ("package",))
    model = seqmill.load(out(pipeline.model)).model
    with torch.no_grad():
        ours = model.class_likelihoods([model.view.encode(Tree.from_input(t)) for t in texts])
    tokenizer, network = smol()
    for row, text in zip(ours, texts, strict=True):
        theirs = [likelihood(tokenizer, network, [turn("user", text)], name) for name in names]
        assert row.tolist() == pytest.approx(theirs, abs=1e-4)
