"""Every way in which the user's code can depend on a file that no config names.

In each case a file holds the word `old`, which gets into the result, and is then edited.
"""

import json
import os
import shutil
from dataclasses import replace

import pytest

from seqmill.engine.scripts.tracing import tracer
from seqmill.engine.steps import STEPS
from seqmill.engine.store.record import write_record
from seqmill.errors import UserError
from tests import cheap as cheap_steps

MODULE = "WORD = 'old'"
IN_PYTHON = {
    "a file that it opens": ("open('lists/word').read()", "lists/word", "old"),
    "a hidden file": ("open('.word').read()", ".word", "old"),
    "a computed name": ("open('wo' + 'rd').read()", "word", "old"),
    "an absolute path": ("open(os.environ['LAB'] + '/word').read()", "../lab/word", "old"),
    "a link": ("open('link').read()", "../lab/word", "old"),
    "a pattern": ("[open(each).read() for each in glob.glob('*/*.lst')]", "lists/a.lst", "old"),
    "a file opened for update": ("open('lists/word', 'r+').read()", "lists/word", "old"),
    "sys.path": ("sys.path.append('lib') or __import__('helper').WORD", "lib/helper.py", MODULE),
    "a library of the lab": (
        "sys.path.append(os.environ['LAB']) or __import__('helper').WORD",
        "../lab/helper.py",
        MODULE,
    ),
    "runpy": ("runpy.run_path('lib/' + 'helper.py')['WORD']", "lib/helper.py", MODULE),
    "a file that may be missing": ("os.path.exists('word') and open('word').read()", "word", "old"),
    "the script of another program": ("subprocess.check_output(['sh', 'show.sh'])", "word", "old"),
    "another program": ("subprocess.check_output(['cat', 'wo' + 'rd'])", "word", "old"),
}
IN_A_SHELL = {
    "a sourced file": (". lib/words.sh; echo $WORD", "lib/words.sh", "WORD=old"),
    "a redirection": ("cat < lists/word", "lists/word", "old"),
    "another folder": ("cd lists; cat word", "lists/word", "old"),
    "a shell pattern": ("cat lists/*.lst", "lists/a.lst", "old"),
    "a script of the script": ("sh lib/inner.sh", "lib/inner.sh", "echo old"),
    "beside its own files": (
        "mkdir -p lists; touch lists/.done; cat lists/word",
        "lists/word",
        "old",
    ),
    "a link that it makes": ("ln -s $PWD/word $LAB.a; cat $LAB.a; rm $LAB.a", "word", "old"),
    "an awk program": ("awk -f lib/word.awk", "lib/word.awk", 'BEGIN {print "old"}'),
    "a file that a list names": ("cat $(cat listing)", "lists/word", "old"),
    "an absolute path": ("cat $LAB/word", "../lab/word", "old"),
}
IMPORTS = "import glob, os, runpy, subprocess, sys\n"
traced = pytest.mark.skipif(not tracer(), reason="strace is missing or may not trace here")


@pytest.fixture
def lab(cheap, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # No power is cut here.
    cheap.env["LAB"] = str(cheap.folder.parent / "lab")
    cheap.write("listing", "lists/word")
    cheap.write("show.sh", "cat word")
    (cheap.folder / "link").symlink_to("../lab/word")
    return cheap


@pytest.fixture
def untraced(monkeypatch):
    monkeypatch.setattr("seqmill.engine.scripts.watched.tracer", lambda: None)


def as_step(project, code, language="python", **keys):
    name = {"python": "mine.py", "sh": "mine.sh"}[language]
    project.write(name, f"{IMPORTS}print({code})" if language == "python" else f"set -e\n{code}")
    project.config["steps"] = {"mine": {"command": f"{language} {name} > {{out}}/result", **keys}}


def step_result(project):
    project.run("mine")
    return project.read("results/steps/mine/result")


def as_layer(project, code, **params):
    project.write("mine.py", f"{IMPORTS}def Layer(**params): return {code}")
    project.base["model"] = {"losses": {"new": {"by": "mine:Layer", "params": params}}}


STEP_CASES = {
    **{name: ("python", *case) for name, case in IN_PYTHON.items()},
    **{f"sh: {name}": ("sh", *case) for name, case in IN_A_SHELL.items()},
}


@traced
@pytest.mark.parametrize("case", STEP_CASES)
def test_a_step_runs_again_and_its_old_result_is_kept(lab, case):
    language, code, path, text = STEP_CASES[case]
    as_step(lab, code, language)
    for word in ("old", "new"):
        lab.write(path, text.replace("old", word))
        assert word in step_result(lab)
    lab.write(path, text)
    lab.write("notes.md", "No step reads this.")
    assert lab.run("mine") == [] and "old" in lab.read("results/steps/mine/result")


@pytest.mark.parametrize("case", [k for k, case in STEP_CASES.items() if ".." not in case[2]])
def test_without_strace_it_runs_again_or_fails_and_names_the_file(lab, untraced, case):
    language, code, path, text = STEP_CASES[case]
    as_step(lab, code, language, inputs={"listing": "listing"})
    lab.write(path, text)
    try:
        lab.run("mine")
    except UserError as error:
        assert f"List {path} in its `inputs` or `code`" in str(error)
        lab.config["steps"]["mine"]["inputs"]["it"] = path
    for word in ("old", "new"):
        lab.write(path, text.replace("old", word))
        assert word in step_result(lab)


def test_without_strace_other_files_that_it_writes_reach_the_project(lab, untraced):
    lab.write("logs/earlier", "")
    as_step(lab, "echo noted > logs/step; echo done", "sh")
    assert (step_result(lab), lab.read("logs/step")) == ("done\n", "noted\n")


@pytest.mark.parametrize("case", IN_PYTHON)
def test_a_training_runs_again(lab, case):
    code, path, text = IN_PYTHON[case]
    as_layer(lab, code)
    lab.write(path, text)
    lab.run()
    first = lab.weights()
    lab.write(path, text.replace("old", "new"))
    assert "train" in lab.run() and lab.weights() != first
    assert f"{path.rpartition('/')[2]} has changed" in lab.output or "link has" in lab.output


@pytest.mark.parametrize("use", [pytest.param(as_step, marks=traced), as_layer])
@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("sorted(os.listdir('lists'))", "lists/second"),
        ("[open(each).read() for each in sorted(glob.glob('*.lst'))]", "second.lst"),
        ("os.path.exists('extra.txt')", "extra.txt"),
        ("glob.glob('*.new')", "first.new"),
        ("open('lists/.done', 'w').close() or len(glob.glob('lists/*'))", "lists/second"),
    ],
    ids=[
        "in a listed folder",
        "beside the Snakefile",
        "looked for",
        "first match",
        "beside its own",
    ],
)
def test_a_file_that_appears_or_goes_is_noticed(lab, use, code, path):
    for name in ("lists/first", "first.lst"):
        lab.write(name, "")
    use(lab, code)
    lab.run()
    lab.write(path, "")
    assert {"step", "train"} & set(lab.run())
    lab.command("gc", "--delete")
    (lab.folder / path).unlink()
    assert {"step", "train"} & set(lab.run())


@pytest.mark.parametrize("use", [pytest.param(as_step, marks=traced), as_layer])
def test_what_it_writes_itself_is_no_input(lab, use):
    use(lab, "open('notes.log', 'a').write('x') and len(open('notes.log').read()) > 0")
    lab.run()
    lab.write("notes.log", "edited")
    assert lab.run() == []


@pytest.mark.parametrize("way", [pytest.param("traced", marks=traced), "untraced"])
def test_a_folder_in_params_counts(lab, request, way):
    if way == "untraced":
        request.getfixturevalue("untraced")
    step = {"command": "cat {params.lists}/* > {out}/result", "params": {"lists": "lists"}}
    lab.config["steps"] = {"mine": step}
    for word in ("old", "new"):
        lab.write("lists/word", word)
        assert step_result(lab) == word


@traced
def test_a_hidden_file_inside_an_input_counts_and_may_move_with_it(lab):
    step = {"command": "cat {inputs.a}/.word {inputs.a}/* > {out}/result", "inputs": {"a": "lists"}}
    lab.config["steps"] = {"mine": step}
    lab.write("lists/plain", "")
    for word in ("old", "new"):
        lab.write("lists/.word", word)
        assert step_result(lab) == word
    (lab.folder / "lists").rename(lab.folder / "moved")
    step["inputs"]["a"] = "moved"
    assert lab.run("mine") == []
    shutil.rmtree(lab.folder / "moved")
    assert lab.run("mine") == []


@traced
@pytest.mark.parametrize(
    "command", ["tool > {out}/result", "ln -s $LAB/tool {out}/result", "ln $LAB/tool {out}/result"]
)
def test_a_program_on_the_path_and_a_linked_file_count(lab, command):
    lab.env["PATH"] = lab.env["LAB"] + os.pathsep + os.environ["PATH"]
    lab.config["steps"] = {"mine": {"command": command}}
    for word in ("old", "new"):
        lab.write("../lab/tool", f"#!/bin/sh\necho {word}")
        (lab.folder / "../lab/tool").chmod(0o755)
        assert word in step_result(lab)


@traced
def test_each_shard_is_watched(lab):
    keys = {"inputs": {"a": "data/dev.en"}, "by_line": ["a"], "resources": {"shards": 2}}
    as_step(lab, "cat lists/word", "sh", **keys)
    for word in ("old\n", "new\n"):
        lab.write("lists/word", word)
        assert step_result(lab) == 2 * word


@traced
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("cat results/experiments/base/dev.hyp", "reads results/experiments/base/dev.hyp, which"),
        ("cat results/store/decode/*/out/hyp", "reads the result of `decode base dev`"),
        ("test -f $(dirname $0)/listing || true", "looks for listing beside its script"),
        ("cat $(dirname $0)/data/../listing", "(?s)status 1.*looks for listing beside its script"),
    ],
)
def test_what_cannot_be_tracked_is_refused(lab, code, message):
    lab.run("base")
    as_step(lab, code, "sh")
    with pytest.raises(UserError, match=message):
        lab.run("mine")


@traced
def test_a_step_with_a_setuid_program_runs_untraced(lab):
    lab.write("../lab/launch", "#!/bin/sh\ngrep -q 'TracerPid:.0' /proc/self/status && echo done")
    (lab.folder / "../lab/launch").chmod(0o4755)
    as_step(lab, "$LAB/launch", "sh")
    assert step_result(lab) == "done\n"


def test_a_file_that_its_module_only_writes_elsewhere_is_no_input(lab):
    as_layer(lab, "1\nif __name__ == '__main__': open('plot.png', 'w')")
    lab.run()
    lab.write("plot.png", "")
    assert lab.run() == []


def test_a_cache_that_one_seed_writes_for_the_next_may_be_deleted(lab):
    as_layer(
        lab, "(os.path.exists('cache') or open('cache', 'w').write('a')) and open('cache').read()"
    )
    lab.base["seeds"] = 2
    assert lab.run().count("train") == 2
    (lab.folder / "cache").unlink()
    assert lab.run() == []


@pytest.mark.parametrize("way", [pytest.param("traced", marks=traced), "untraced"])
def test_a_step_may_name_its_own_log_and_a_new_note_is_no_input(lab, request, way):
    if way == "untraced":
        request.getfixturevalue("untraced")
    lab.write("word.txt", "old")
    lab.write("mine.py", "import sys\nprint(open('word.txt').read(), file=open(sys.argv[1], 'a'))")
    command = "python -m mine run.log; touch {out}/result"
    lab.config["steps"] = {"mine": {"command": command}}
    lab.run("mine")
    lab.write("notes.txt", "")
    assert lab.run("mine") == [] and lab.run("mine", force=["mine"]) == ["step"]
    assert lab.read("run.log") == "old\nold\n"


@pytest.mark.parametrize("use", [as_step, as_layer])
@pytest.mark.parametrize("case", ["a file that it opens", "a helper"])
def test_a_result_that_was_not_watched_notices_edits_after_the_upgrade(lab, use, case):
    code, path, text = IN_PYTHON.get(case) or ("helper.WORD", "lib/helper.py", MODULE)
    use(lab, code)
    lab.edit("mine.py", IMPORTS, IMPORTS + "sys.path.append('lib')\nimport helper\n")
    lab.write("lib/helper.py", MODULE)
    lab.write(path, text)
    lab.run()
    for job in lab.jobs():
        write_record(job.path, replace(job.record(), release="0.2.0", opened={}))
        job.provenance_file.unlink(missing_ok=True)
    assert lab.run() == []
    lab.write(path, text.replace("old", "new"))
    assert {"step", "train"} & set(lab.run())


def test_a_file_that_is_edited_while_the_job_waits_is_refused(lab, monkeypatch):
    def encode(task):
        lab.write("word", "new")
        cheap_steps.write_content(task)

    monkeypatch.setitem(vars(STEPS["encode"]), "run", encode)
    lab.write("word", "old")
    as_layer(lab, "open('word').read()")
    with pytest.raises(UserError, match="word, which it reads, has changed since this job was"):
        lab.run()


@pytest.mark.parametrize("named", [{}, {"file": "prior.safetensors"}], ids=["code", "params"])
def test_a_file_that_a_compiled_library_reads_counts(lab, named):
    import numpy as np
    from safetensors.numpy import save_file

    path = "params['file']" if named else "'prior.safetensors'"
    as_layer(lab, f"__import__('safetensors.numpy').numpy.load_file({path})", **named)
    for size in (1, 2):
        save_file({"prior": np.ones(size)}, lab.folder / "prior.safetensors")
        assert "train" in lab.run()


def test_a_teacher_in_params_is_an_input(lab):
    teacher = {"experiment": "teacher", "output": "model"}
    lab.config["experiments"]["teacher"] = json.loads(json.dumps(lab.base))
    code = "open(params['all']['teachers'][0] + '/model.safetensors').read()"
    as_layer(lab, code, all={"teachers": [teacher]})
    assert lab.run("base").count("train") == 2
    first = lab.weights()
    lab.config["experiments"]["teacher"]["train"]["seed"] = 2
    assert lab.run("base").count("train") == 2 and lab.weights() != first


def test_an_output_in_a_steps_params_is_an_input(lab):
    params = {"outputs": {"experiment": "base", "output": "dev.hyp"}}
    lab.config["steps"] = {
        "mine": {"command": "cp {params.outputs} {out}/result", "params": params}
    }
    assert step_result(lab) == lab.read("results/experiments/base/dev.hyp")


def test_a_format_is_read_again_when_a_file_that_its_list_names_changes(lab):
    lab.write(
        "mine.py",
        "from seqmill import extend\n"
        "class Listed(extend.Format):\n"
        "    item = extend.Pair\n"
        "    file: extend.File\n"
        "    def read(self, skipped):\n"
        "        word = open(self.file.local.read_text()).read()\n"
        "        yield from (extend.Pair(f'{word} {n}', str(n)) for n in range(40))\n",
    )
    split = {"train": 0.5, "dev": 0.5}
    lab.config["corpora"]["tiny"] = {"format": "mine:Listed", "file": "listing", "split": split}
    for word in ("old", "new"):
        lab.write("lists/word", word)
        assert lab.run().count("parse") == 2
