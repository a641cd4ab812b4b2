"""Which of release 0.2.0's results with pretrained models are computed again."""

import json

import numpy as np
import pytest

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import with_ancestors
from seqmill.engine.store.old_formats.corrections import pretrained
from tests.huggingface.test_as_written import POLISH, labelled, parallel
from tests.sounds import RATE, spoken, write_manifest

pytestmark = pytest.mark.pretrained

AS_IT_IS = {"epochs": 0}
ONCE = {"epochs": 1, "max_updates": 1}


def suspects(lab, corpus, kind, train, **sections):
    """The steps that would run again, had release 0.2.0 stored this experiment."""
    if kind[0] in ("t5", "marian", "bart", "whisper"):
        sections["decode"] = {"max_length": 2}
    run = lab.run(corpus, lab.model(*kind), train=train, **sections)
    jobs = with_ancestors([run.pipeline.decoded["dev"]])
    folders = [JobFolder.at(lab.folder / "results", job.address) for job in jobs]
    checked = [each for each in folders if each.step in pretrained.CHECKS]
    return {each.step for each in checked if pretrained.CHECKS[each.step](each, each.spec())}


def test_whisper_is_decoded_again_only_if_it_learned_a_banned_token(lab):
    whisper, english = ("whisper", "2"), {"language": "en"}
    assert suspects(lab, "speech", whisper, AS_IT_IS, **english) == set()
    # Every label of this tokenizer starts with the space, which is banned there.
    assert suspects(lab, "speech", whisper, ONCE, **english) == {"decode"}
    part = write_manifest(lab.folder, "unlabelled", [""], [spoken("ab")])
    silent = {"format": "audio-manifest", "splits": {"dev": part, "train": part}}
    assert suspects(lab, silent, whisper, ONCE, **english) == set()


@pytest.mark.parametrize(
    ("kind", "pairs", "train", "expected"),
    [
        ("marian", [("one", "eins")], ONCE, set()),
        ("t5", [("one", "eins ?")], AS_IT_IS, set()),
        ("t5", [("one", "eins ?")], ONCE, {"decode"}),
        ("t5", POLISH, ONCE | {"allow_lost_characters": True}, {"decode"}),
        ("marian", POLISH, ONCE | {"allow_lost_characters": True}, {"decode"}),
        ("bart", [("one", "eins")], ONCE, {"decode"}),
        ("bart", [("<s>one</s>", "eins")], AS_IT_IS, {"encode"}),
    ],
)
def test_translation(lab, kind, pairs, train, expected):
    assert suspects(lab, parallel(lab, "old", pairs), (kind,), train) == expected


def test_what_depended_on_its_batch_is_decoded_again(lab):
    texts = labelled(lab, "old", [("text", "label"), ("one", 0)])
    assert suspects(lab, texts, ("classifier", "roberta"), AS_IT_IS) == set()
    assert suspects(lab, texts, ("classifier", "fnet"), AS_IT_IS) == {"decode"}
    assert suspects(lab, "speech", ("wav2vec2", "DCBA"), ONCE) == set()
    assert suspects(lab, "speech", ("wavlm",), ONCE) == {"decode"}
    assert suspects(lab, "chats", ("gpt2",), ONCE, decode={"max_length": 1}) == set()
    assert suspects(lab, "chats", ("chatty_gpt2",), AS_IT_IS, decode={"max_length": 1}) == {
        "decode"
    }


def test_a_clip_that_was_cut_at_pauses_is_decoded_again(lab):
    part = write_manifest(lab.folder, "long", ["ab"], [np.zeros(31 * RATE)])
    corpus = {"format": "audio-manifest", "splits": {"dev": part}}
    assert suspects(lab, corpus, ("wav2vec2", "DCBA"), AS_IT_IS) == {"decode"}


def test_only_adapters_that_got_no_gradient_are_trained_again(lab):
    wavlm = ("wav2vec2", "DCBA", "WavLM", "layer")
    assert suspects(lab, "speech", wavlm, ONCE, model={"lora": {}}) == {"train"}
    dense = {"lora": {"modules": ["output_dense"]}}
    assert suspects(lab, "speech", wavlm, ONCE, model=dense) == set()


def test_a_download_without_its_shards_is_fetched_again(tmp_path):
    folder = JobFolder(tmp_path)
    (model := folder.out / "lab--model@unknown").mkdir(parents=True)
    index = json.dumps({"weight_map": {"weight": "odd.safetensors"}})
    (model / "model.safetensors.index.json").write_text(index, encoding="utf-8")
    assert pretrained.CHECKS["download"](folder, None)
    (model / "odd.safetensors").touch()
    assert not pretrained.CHECKS["download"](folder, None)
