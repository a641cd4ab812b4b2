"""docs/own-family.md, run as it is written."""

import pytest
from ruamel.yaml import YAML

from seqmill.errors import UserError
from seqmill.families import find_family
from tests.project import block


def test_the_page_trains_scores_and_predicts(project, preloaded):
    module = project.folder / "memory.py"
    module.write_text(block("own-family.md", "python", 1), encoding="utf-8")
    project.config["corpora"] = {"interface": project.config["corpora"]["tiny"]}
    project.config["experiments"] = YAML(typ="safe").load(block("own-family.md", "yaml", 1))
    project.run("memory")
    assert project.scores("memory")["dev"]["chrf"]["value"] > 45  # A random target scores about 21.
    output = (project.results / "experiments/memory/dev.hyp").read_text(encoding="utf-8")
    assert project.seqmill("predict", "memory", "data/dev.en") == output


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:Family", "No module named 'nowhere'.*must be installed"),
        ("json:loads", "not a subclass of `seqmill.extend.Family`"),
        ("seqmill.extend:Family", "must set item, settings, encoder"),
    ],
)
def test_a_wrong_reference_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        find_family(name)
