"""The config's `steps`: what they are given, when they run again, and how they fail."""

import json
import re
import shutil

import pytest

from seqmill.engine.plan.config.source import read_value
from seqmill.engine.steps import STEPS
from seqmill.errors import UserError
from tests import cheap as cheap_steps
from tests.project import Project, block
from tests.sounds import sentences, write_manifest
from tests.tracking import runs_of

CLEAN = """
import sys
from pathlib import Path

from rules import LONGEST

source, target, out = map(Path, sys.argv[1:])
pairs = zip(*(path.read_text().splitlines() for path in (source, target)))
pairs = [pair for pair in pairs if len(pair[0].split()) <= LONGEST]
for name, lines in zip(("train.en", "train.de"), zip(*pairs)):
    (out / name).write_text("\\n".join(lines) + "\\n")
"""
AWKWARD = """a b 'c' "d" $(touch hacked) `touch hacked` $HOME \\ {out} *"""


@pytest.fixture
def cleaned(cheap):
    """A finished project whose training data comes from a script."""
    cheap.write("scripts/clean.py", CLEAN)
    cheap.write("scripts/rules.py", "LONGEST = 9\n")
    splits = cheap.config["corpora"]["tiny"]["splits"]
    command = ["python", "scripts/clean.py", "{inputs.source}", "{inputs.target}", "{out}"]
    cheap.config["steps"] = {"clean": {"command": command, "inputs": splits["train"]}}
    splits["train"] = {
        "source": {"step": "clean", "output": "train.en"},
        "target": {"step": "clean", "output": "train.de"},
    }
    assert "step" in cheap.run("base")
    return cheap


def run_step(project, **keys):
    project.config["steps"] = project.config.get("steps", {}) | {"mine": keys}
    project.run("mine")
    return project.read("results/steps/mine/result")


def test_only_an_edit_that_changes_the_data_retrains_and_undoing_it_restores_the_model(cleaned):
    first = cleaned.weights()
    cleaned.edit("scripts/clean.py", "import sys", "import sys  # A comment.")
    assert re.search(
        "train base .* only if its data turns out different", cleaned.command("status")
    )
    assert cleaned.run() == ["step"]
    assert "train base: only if its data turns out different: scripts/clean.py" in cleaned.output
    assert cleaned.weights() == first
    assert " finished in " in cleaned.read("results/experiments/base/train.log")

    cleaned.edit("scripts/rules.py", "9", "4")  # A module that the script imports.
    assert "train" in cleaned.run()
    assert cleaned.weights() != first

    cleaned.edit("scripts/rules.py", "4", "9")
    assert cleaned.run() == []
    assert cleaned.weights() == first


def test_a_corpus_saved_again_with_crlf_retrains_nothing(finished):
    weights, scores = finished.weights(), finished.scores()
    finished.config["tracking"] = {}
    finished.run()
    for path in finished.folder.glob("data/*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert finished.run() == ["parse", "parse"]
    assert (finished.weights(), finished.scores()) == (weights, scores)
    assert [run.info.status for run in runs_of(finished)] == ["FINISHED"]

    finished.command(
        "gc", "--delete"
    )  # What was reused does not hang on the jobs that it came from.
    assert len(finished.jobs()) == 9 and finished.run() == []
    assert finished.weights() == weights


def test_an_interrupted_training_goes_on_after_an_edit_that_leaves_its_data_alone(
    cleaned, monkeypatch
):
    found = []

    def train(task):
        found.append((task.work / "checkpoint").exists())
        (task.work / "checkpoint").touch()
        raise UserError("stopped")

    monkeypatch.setitem(vars(STEPS["train"]), "run", train)
    cleaned.base["train"]["seed"] = 2
    for edit in ("9 ", "9 # A comment.", "4"):
        cleaned.write("scripts/rules.py", f"LONGEST = {edit}\n")
        with pytest.raises(UserError, match="stopped"):
            cleaned.run()
    assert found == [False, True, False]


def test_a_forced_step_runs_again_and_nothing_after_it_if_it_comes_out_the_same(cleaned):
    assert cleaned.run(force=["clean"]) == ["step"]
    assert cleaned.command("status", "clean") == "clean: 1 done\n"


@pytest.mark.parametrize(
    "command",
    [
        [
            "sh",
            "-c",
            'printf "%s|" "$1" > "$3"/result; cat "$2" >> "$3"/result',
            "sh",
            "{params.text}",
            "{inputs.file}",
            "{out}",
        ],
        "printf '%s|' {params.text} > {out}/result; cat {inputs.file} >> {out}/result",
        """printf %s "{params.text}|$(cat {inputs.file})" > "{out}/result\"""",
        "# It's quoted.\nprintf %s '{params.text}|' "
        "| awk '{print $0}' ORS= - '{inputs.file}' > {out}/result",
    ],
)
def test_file_names_and_params_stay_text(cheap, command):
    cheap.write(AWKWARD, "content")
    keys = {"inputs": {"file": AWKWARD}, "params": {"text": AWKWARD}}
    assert run_step(cheap, command=command, **keys) == f"{AWKWARD}|content"
    assert not (cheap.folder / "hacked").exists()


def test_a_placeholder_in_a_here_document_gets_no_quotes(cheap):
    command = (
        "cat > {out}/result <<END\nIt's {params.text}\nEND\nprintf %s {params.text} >> {out}/result"
    )
    assert (
        run_step(cheap, command=command, params={"text": AWKWARD}) == f"It's {AWKWARD}\n{AWKWARD}"
    )
    with pytest.raises(UserError, match="delimiter is quoted"):
        run_step(cheap, command=command.replace("<<END", "<<'END'"), params={"text": ""})


@pytest.mark.parametrize(
    "keys",
    [
        {"command": 'echo "$(cat lists/word)" > {out}/result'},
        {"command": "cd lists && cat word > {out}/result"},
        {"command": "cat {params.list} > {out}/result", "params": {"list": "lists/word"}},
        {"command": ["sh", "-c", "cat lists/word > $0/result", "{out}"]},
    ],
)
def test_any_file_that_a_step_names_is_hashed_and_may_be_moved_away(cheap, keys):
    for word in ("old\n", "new\n"):
        cheap.write("lists/word", word)
        assert run_step(cheap, **keys) == word
    shutil.rmtree(cheap.folder / "lists")
    assert run_step(cheap, **keys) == "new\n"


def test_a_plain_word_stays_a_word_although_a_file_has_its_name(cheap):
    cheap.write("test", "")
    assert run_step(cheap, command="echo test > {out}/result") == "test\n"


def test_a_file_that_is_put_into_a_result_is_not_read(cleaned):
    cleaned.write("results/steps/clean/notes", "mine")
    with pytest.raises(UserError, match="notes was not written by `step clean`"):
        run_step(
            cleaned, command="ls {inputs.all} > {out}/result", inputs={"all": {"step": "clean"}}
        )
    assert "notes was not written by its job" in cleaned.command("verify", fails=True)


def test_lists_become_several_words(cheap):
    keys = {
        "inputs": {"files": ["data/dev.en", "data/dev.de"]},
        "params": {"all": [1, True, "a b"]},
    }
    command = (
        "cat {inputs.files} | wc -l > {out}/result; "
        "printf '<%s>' {params.all} {{out}} >> {out}/result"
    )
    assert run_step(cheap, command=command, **keys) == "8\n<1><true><a b><{out}>"


def test_a_function_gets_paths_params_and_the_results_of_an_experiment(cheap):
    cheap.write("lab/helper.py", "MARK = 'old'")
    cheap.write(
        "lab/mine.py",
        "def join(inputs, params, out):\n"
        "    from lab.helper import MARK\n"
        "    read = [inputs['items'].read_text(), inputs['outputs'].read_text()]\n"
        "    found = [MARK, str(params), str((inputs['model'] / 'model.json').exists()), *read]\n"
        "    (out / 'result').write_text('\\n'.join(found))",
    )
    inputs = {
        "items": {"corpus": "tiny", "split": "dev"},
        "outputs": {"experiment": "base", "output": "dev.hyp"},
        "model": {"experiment": "base", "output": "model"},
    }
    keys = {"function": "lab.mine:join", "inputs": inputs, "params": {"a": {"b": None}}}
    mark, params, has_model, item, *rest = run_step(cheap, **keys).splitlines()
    assert (mark, params, has_model) == ("old", "{'a': {'b': None}}", "True")
    sides = [cheap.read(f"data/dev.{side}").splitlines()[0] for side in ("en", "de")]
    assert [json.loads(item)[side] for side in ("source", "target")] == sides
    assert rest[-1] + "\n" == cheap.read("results/experiments/base/dev.hyp")
    cheap.edit("lab/helper.py", "old", "new")
    assert run_step(cheap, **keys).startswith("new")


@pytest.mark.parametrize("keys", [{"command": "python mine.py {out}"}, {"function": "mine:write"}])
def test_a_step_that_waits_runs_its_code_as_it_was(cheap, monkeypatch, keys):
    code = "import sys, pathlib\ndef write(i, p, out): (out / 'result').write_text('old')\n"
    cheap.write("mine.py", code + "__name__ == 'mine' or write(0, 0, pathlib.Path(sys.argv[1]))")

    def train(task):
        cheap.edit("mine.py", "old", "new")
        cheap_steps.train(task)

    monkeypatch.setitem(vars(STEPS["train"]), "run", train)
    inputs = {"model": {"experiment": "base", "output": "model"}}
    assert run_step(cheap, inputs=inputs, **keys) == "old"
    assert run_step(cheap, inputs=inputs, **keys) == "new"


def test_a_link_to_an_input_becomes_a_copy(cheap):
    lines = run_step(
        cheap,
        command="ln -s {inputs.a} {out}/result; ln {inputs.a} {out}/hard",
        inputs={"a": "data/dev.en"},
    )
    cheap.write("data/dev.en", "changed")
    assert cheap.read("results/steps/mine/result") == cheap.read("results/steps/mine/hard") == lines
    assert (cheap.folder / "data/dev.en").stat().st_mode & 0o200


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"command": "touch {out}/half; seq 30 >&2; exit 3"},
            r"status 3. Its last lines were:\n +19\n(.*\n)+ +30$",
        ),
        ({"command": "false | cat > {out}/half"}, "status 1, and printed nothing"),
        ({"command": "true"}, "wrote no file"),
        ({"command": ["no-such-program"]}, "cannot run no-such-program: No such file"),
        (
            {"command": "echo {inputs.b}", "inputs": {"a": "data/dev.en"}},
            r"steps.mine: .*unknown placeholder `{inputs.b}`. Did you mean `{inputs.a}`",
        ),
        ({"command": ["echo", {"out": None}]}, "Put quotes around them"),
        ({"command": "true", "function": "a:b"}, "exactly one of `command` and `function`"),
        ({"function": "nowhere:run"}, "steps.mine: there is no module `nowhere`"),
        ({"function": "json:nothing"}, "the module `json` has no function `nothing`"),
        ({"command": "true", "code": ["gone.sh"]}, "there is no file gone.sh"),
        (
            {"command": "true", "inputs": {"a": {"step": "min"}}},
            "no step `min`. Did you mean `mine`",
        ),
        (
            {"command": "true", "inputs": {"a": {"step": "mine"}}},
            "its own output: the step mine -> the step mine",
        ),
        (
            {"command": "true", "inputs": {"a": {"corpus": "tiny", "split": "tst"}}},
            "has no split `tst`",
        ),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_result(cheap, keys, message):
    with pytest.raises(UserError, match=message):
        run_step(cheap, **keys)
    assert not list(cheap.results.glob("steps/*")) and not list(cheap.results.rglob("half"))


def test_a_missing_output_and_a_circle_through_an_experiment_are_explained(cleaned):
    cleaned.config["corpora"]["tiny"]["splits"]["train"]["target"]["output"] = "train.deu"
    with pytest.raises(
        UserError, match=r"`step clean` wrote no `train.deu`. Did you mean `train.de`"
    ):
        cleaned.run()
    cleaned.config["steps"]["clean"]["inputs"]["target"] = {
        "experiment": "base",
        "output": "dev.hyp",
    }
    with pytest.raises(
        UserError, match=r"step clean -> the experiment base -> .*tiny.train -> the step clean"
    ):
        cleaned.run()


def test_a_step_has_its_own_resources_and_place(cheap):
    cheap.config["steps"] = {
        name: {"command": f"echo {name}", "resources": {"gpus": 1}} for name in ("here", "there")
    }
    cheap.config |= {"cluster": {"local_steps": ["here"]}, "resources": {"there": {"memory": "9G"}}}
    cheap.run("here", "there", executes=False, on_cluster=True)
    here, there = map(cheap.last.granted, cheap.last.plan.steps.values())
    assert not here["on_cluster"]
    assert (there["on_cluster"], there["gpus"], there["memory_mb"]) == (True, 1, 9 * 1024)


@pytest.mark.parametrize(
    "command",
    [
        "head -n 3 {inputs.items} > {out}/list.jsonl",
        """cp data/audio/train-0.wav {out}/a.wav
        printf '{"audio_filepath": "%s", "text": "a"}\\n' {out}/a.wav{,,} > {out}/list.jsonl""",
    ],
    ids=["of parsed items", "of its own audio"],
)
def test_a_step_may_write_an_audio_manifest(tmp_path, command):
    splits = {
        name: write_manifest(tmp_path, name, sentences(4, seed=1)) for name in ("train", "dev")
    }
    chosen = splits | {"train": {"manifest": {"step": "choose", "output": "list.jsonl"}}}
    corpora = {"all": splits, "chosen": chosen}
    config = {
        "corpora": {
            name: {"format": "audio-manifest", "splits": each} for name, each in corpora.items()
        },
        "steps": {
            "choose": {
                "command": command,
                "inputs": {"items": {"corpus": "all", "split": "train"}},
            },
            "count": {
                "command": "wc -l < {inputs.a} > {out}/n",
                "inputs": {"a": {"corpus": "chosen", "split": "train"}},
            },
        },
        "tracking": {"enabled": False},
    }
    project = Project(tmp_path, config)
    project.run("count")
    assert project.read("results/steps/count/n") == "3\n"
    config["steps"]["choose"]["command"] += " # The audio is the same, so nothing reads it again."
    assert project.run("count") == ["step"]


def test_a_format_of_ones_own_is_read_again_when_its_code_changes(cheap):
    cheap.write("subtitles.py", block("steps.md", "python", 2))
    cheap.write("films.txt", "1\nGood morning.\nGuten Morgen.\n\n2\n[music]\n\n3\nYes.\nJa.\n")
    cheap.config["corpora"]["tiny"]["splits"]["train"] = {
        "format": "subtitles:Subtitles",
        "file": "films.txt",
    }
    cheap.run()
    assert "read 2, skipped 1 (not two lines: 1)" in cheap.output
    cheap.edit("subtitles.py", "not two lines", "incomplete")
    assert "parse" in (computed := cheap.run()) and "train" not in computed

    cheap.config["corpora"]["tiny"]["splits"]["train"]["format"] = "subtitles:extend.Pair"
    with pytest.raises(
        UserError, match=r"tiny.format: .* is not a subclass of `seqmill.extend.Format`"
    ):
        cheap.run()


def test_the_page_runs_as_it_is_written(project):
    project.write("clean.py", block("steps.md", "python", 0))
    project.write("analysis.py", block("steps.md", "python", 1))
    written = read_value(block("steps.md", "yaml"))
    written["experiments"]["base"] = project.base | written["experiments"]["base"]
    project.config |= written
    project.run("lengths")
    words = len(project.read("results/experiments/base/dev.hyp").split())
    assert (
        project.read("results/steps/lengths/ratio.txt")
        == f"{words / len(project.read('data/dev.de').split()):.3f}\n"
    )
