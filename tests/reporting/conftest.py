import json

import pytest

from seqmill.store.locks import locked
from tests.project import Project
from tests.tiny import number_pairs, write_pairs

HOSTILE = ["<script>document.title = 'run'</script> one", "=1+1 two"]
REVISION = "=cmd|<script>alert(1)</script>\t[red]50% a_b"


@pytest.fixture(scope="session")
def compared_original(shared_folder):
    """A finished, tracked project with a baseline, a worse system over two seeds, and a twin."""
    folder = shared_folder / "compared"
    with locked(shared_folder / "compared.lock"):
        if not folder.exists():
            project = Project.create(folder)
            pairs = [(text, text) for text in HOSTILE] + number_pairs(22, seed=3)
            project.config["corpora"]["tiny"]["splits"]["test"] = write_pairs(folder, "test", pairs)
            project.base["train"]["epochs"] = 12
            project.config["experiments"] |= {
                "brief": {
                    "extends": "base",
                    "revision": REVISION,
                    "train": {"epochs": 1, "dropout_schedule": "0,0.3,0"},
                    "sweep": {"train.seed": [1, 2]},
                },
                "twin": {"extends": "base", "decode": {"batch_tokens": 500}},
            }
            project.config["tracking"] = {}
            project.run()
    return Project(folder, json.loads((folder / "config" / "config.yaml").read_bytes()))


@pytest.fixture
def compared(compared_original, tmp_path):
    return compared_original.copy_to(tmp_path / "project")
