"""Stored results are found by their hash, so no hash may change, nor a value that hashes leave out.

A new setting or family adds lines to `pinned.json`. After a `NewDefault`, the pinned configs get
the old value written in.
"""

import json
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python

from seqmill.data.corpora import FORMATS
from seqmill.engine.plan.config.corpora import CorpusKeys
from seqmill.engine.plan.plan import Plan
from seqmill.families import RUNNABLE_FAMILIES
from seqmill.settings import flattened

PINNED = json.loads((Path(__file__).parent / "pinned.json").read_bytes())
RENAMED = {
    "transformer.score.tokenize": ("13a", "auto"),
    "huggingface-translation.score.tokenize": ("13a", "auto"),
}
"""Defaults that behave and hash as they always did, under a new name. Up to release 0.2.0, `13a`
stood for choosing the tokenizer by the language."""


def defaults():
    classes = {name: family.settings for name, family in RUNNABLE_FAMILIES.items()}
    classes |= {**FORMATS, "corpus": CorpusKeys}
    return flattened(
        {
            name: {
                key: to_jsonable_python(field.default)
                for key, field in cls.model_fields.items()
                if not field.is_required()
            }
            for name, cls in classes.items()
        }
    )


def hashes(config, results):
    return sorted(job.address for job in Plan(config, results).graph.jobs.values())


def test_defaults_never_change():
    assert all(PINNED["defaults"][key] == old for key, (old, _) in RENAMED.items())
    assert defaults() == PINNED["defaults"] | {key: new for key, (_, new) in RENAMED.items()}


def test_the_tokenizer_auto_hashes_as_unset_and_13a_scores_again(cheap):
    cheap.run()
    cheap.base["score"] = {"tokenize": "auto"}
    assert cheap.run() == []
    cheap.base["score"] = {"tokenize": "13a"}
    assert set(cheap.run()) == {"score"}


@pytest.mark.parametrize("case", PINNED["plans"])
def test_hashes_never_change(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    Path("local.txt").write_bytes(b"a line\n")
    assert hashes(case["config"], tmp_path) == case["hashes"]
