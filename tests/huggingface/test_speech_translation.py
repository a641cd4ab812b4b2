"""Whisper's task `translate`, on a tiny random model."""

import shutil

import pytest

import seqmill
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json
from tests.speech_translation.tiny import transcripts, translated, write_translated_speech

pytestmark = pytest.mark.pretrained

TEXTS = transcripts(3, seed=2)
AS_IT_IS = {"task": "translation", "train": {"epochs": 0}}


@pytest.fixture(scope="module")
def corpus(lab):
    """It has no transcripts, and is tested on what it is trained on."""
    part = write_translated_speech(lab.folder, "translated", TEXTS)
    splits = {"train": part, "dev": part}
    return {"format": "audio-manifest", "transcribed": False, "splits": splits}


@pytest.mark.parametrize("language", [None, "de"])
def test_as_it_is_it_is_asked_to_translate(lab, corpus, language):
    sections = {"language": language, "decode": {"beam": 1, "max_length": 2}}
    trained = seqmill.load(lab.run(corpus, lab.model("whisper", "2"), **AS_IT_IS, **sections).model)
    read = []
    trained.model.network.model.decoder.embed_tokens.register_forward_pre_hook(
        lambda _, ids: read.extend(trained.model.tokenizer.convert_ids_to_tokens(ids[0][0]))
    )
    trained.predict([lab.folder / "data/audio/translated-0.wav"], max_length=2)
    assert "<|translate|>" in read and "<|transcribe|>" not in read


def test_fine_tuned_it_learns_the_translations_after_the_token_translate(lab, corpus):
    train = {"epochs": 60, "max_seqs": 3, "learning_rate": 0.01, "keep": "last"}
    sections = {"task": "translation", "language": "de", "train": train}
    run = lab.run(corpus, lab.model("whisper", "2"), ("score",), **sections)
    assert run.lines("hyp") == list(map(translated, TEXTS))
    assert run.scores()["chrf"]["value"] == 100
    model = seqmill.load(run.model).model
    assert model.tokenizer.convert_ids_to_tokens(model._prompt[1:3]) == ["<|de|>", "<|translate|>"]


def test_other_recognisers_are_refused(lab, corpus, tmp_path):
    with pytest.raises(UserError, match="for speech translation, which needs a multilingual Whisp"):
        lab.run(corpus, lab.model("wav2vec2", "abcd"), **AS_IT_IS)
    english = shutil.copytree(lab.model("whisper", "2"), tmp_path / "english")
    config = english / "generation_config.json"
    write_json(config, read_json(config) | {"is_multilingual": False})
    with pytest.raises(UserError, match="knows English only, so it cannot translate"):
        lab.run(corpus, str(english), **AS_IT_IS)
