"""The manual: its links lead somewhere, and its tutorial works as it is written."""

import os
import re
import subprocess

import pytest

from seqmill.files.atomic import read_json
from tests.project import CHECKOUT, PROGRAMS
from tools.families import families_page

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_TO_WRITE = re.compile(r"(Save|Append)\s+this\s+(?:as|to)\s+`([^`]+)`:\s*$")


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each link that stays within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name} -> {path.name}#{anchor}"
        for page in (CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"))
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links_of(CHECKOUT / "README.md")}
    assert {page.resolve() for page in CHECKOUT.glob("docs/*.md")} <= linked


def test_the_modules_that_the_developers_page_names_exist():
    named = re.findall(r"`([\w/]+(?:\.py|/))`", prose_of(CHECKOUT / "docs" / "development.md"))
    folders = (CHECKOUT, CHECKOUT / "lib" / "seqmill")
    missing = {name for name in named if not any((each / name).exists() for each in folders)}
    assert named and not missing - {"results/experiments/", "results/steps/"}  # A run makes these.


def test_the_table_of_families_is_current():
    page = (CHECKOUT / "docs" / "families.md").read_text(encoding="utf-8")
    assert page == families_page(), "run `make reference`"


def tutorial_as_script(text):
    """One bash script that writes the page's files and runs its commands, in order."""
    script = ["set -e -o pipefail"]
    for block in CODE_BLOCK.finditer(text):
        language, code = block.groups()
        if language == "sh":
            script.append(code)
        elif language:  # A block without a language shows output.
            verb, name = FILE_TO_WRITE.search(text[: block.start()]).groups()
            script.append(f"cat {'>' if verb == 'Save' else '>>'} {name} <<'END'\n{code}END")
    return "\n".join(script)


def words_of(output):
    """Without numbers, which depend on the processor's rounding."""
    return set(re.findall(r"[^\W\d]{2,}", output))


@pytest.mark.tutorial
def test_the_tutorial_works_as_written(tmp_path):
    text = (CHECKOUT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    environment = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "PYTHONPATH": str(CHECKOUT / "lib")}
    done = subprocess.run(
        ["bash", "-c", tutorial_as_script(text)],
        cwd=tmp_path,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=1800,
    )
    print(done.stdout)
    assert done.returncode == 0
    shown = "".join(code for language, code in CODE_BLOCK.findall(text) if not language)
    assert words_of(shown) <= words_of(done.stdout)

    project = tmp_path / "my-project"
    assert len(list(project.glob("results/store/train/*"))) == 9
    assert len(list(project.glob("results/store/bpe/*"))) == 2
    bleu = {
        path.parent.name: read_json(path)["splits"]["test"]["bleu"]
        for path in project.glob("results/experiments/*/scores.json")
    }
    assert bleu["cleaned"]["low"] > bleu["base"]["high"]
    assert re.search(r"^cleaned +3 (.*†){4}", done.stdout, re.MULTILINE)
    weights = (project / "results/experiments/rms-norm/model/model.safetensors").read_bytes()
    assert b"encoder.norm.gain" in weights
    table = (project / "table.tex").read_text(encoding="utf-8")
    assert all(word in table for word in (r"\begin{tabular}", "BLEU", "chrF", "rms-norm"))
