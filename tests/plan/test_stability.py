"""Stored results are found by their hash, so neither a hash nor a default may ever change.

A new setting or family adds lines to `pinned.json`. No line there is ever edited.
"""

import json
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python

from seqmill.corpora import FORMATS
from seqmill.families import RUNNABLE_FAMILIES
from seqmill.plan.corpora import CorpusKeys
from seqmill.plan.plan import Plan
from seqmill.settings import flattened

PINNED = json.loads((Path(__file__).parent / "pinned.json").read_bytes())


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
    assert defaults() == PINNED["defaults"]


@pytest.mark.parametrize("case", PINNED["plans"])
def test_hashes_never_change(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    Path("local.txt").write_bytes(b"a line\n")
    assert hashes(case["config"], tmp_path) == case["hashes"]
