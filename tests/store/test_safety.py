"""No slip or damage costs a finished training, and no damaged result is served."""

import errno
import os
import random
import shutil
import tempfile
import traceback
from pathlib import Path

import pytest

import seqmill
from seqmill.cli.models import find_model
from seqmill.engine.steps import STEPS
from seqmill.engine.store.record import RECORD_FILES
from seqmill.errors import UserError, explain
from tests.cheap import cheap_project
from tests.project import Project
from tests.sounds import sentences, write_manifest
from tests.store.damage import flip_bit
from tests.tracking import runs_of


def only(project, step):
    [job] = project.jobs(step)
    return job


def change_training_data(project):
    project.write("data/train.en", "x" + project.read("data/train.en"))


# A power cut.


def test_a_result_and_its_record_reach_the_disk_before_its_work_is_deleted(cheap, monkeypatch):
    flushed, at_deletion, delete = set(), {}, shutil.rmtree

    def note_flush(descriptor):
        flushed.add(os.fstat(descriptor).st_ino)

    def note_deletion(path, **options):
        if path.name == "work" and path.parts[-3] == "train":
            needed = [
                path.parent,
                path.parent / "record.json",
                *(path.parent / "out").glob("**/*"),
                path.parent / "out",
            ]
            at_deletion.update({each.name: each.stat().st_ino in flushed for each in needed})
        delete(path, **options)

    monkeypatch.setattr(os, "fsync", note_flush)
    monkeypatch.setattr(shutil, "rmtree", note_deletion)
    cheap.run()
    assert "model.safetensors" in at_deletion and all(at_deletion.values())


@pytest.mark.parametrize("lost", [RECORD_FILES[:1], RECORD_FILES], ids=["record", "both copies"])
def test_a_truncated_record_retrains_nothing(done, lost):
    weights = done.weights()
    for name in lost:
        (only(done, "train").path / name).write_bytes(b"")
    assert done.run() == []
    assert "trainings to run" not in done.output
    assert done.weights() == weights and only(done, "train").record()


# gc.


def test_gc_keeps_the_only_model_after_an_edit(done, monkeypatch):
    change_training_data(done)
    assert "need every job" in done.command("gc", "--delete")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setitem(vars(STEPS["train"]), "run", lambda task: 1 / 0)
        done.run()  # A run whose training does not finish does not let the old model go either.
    assert "These trainings" not in done.command("gc", "--delete")

    listed = done.command("gc", "--forget-last-run")
    assert " s): the config now differs: data/train.en has changed" in listed
    done.run()
    assert "These trainings" in done.command("gc", "--delete")
    assert len(done.jobs("train")) == 1


def test_gc_asks_on_a_terminal(done, monkeypatch):
    monkeypatch.setattr("seqmill.cli.gc._is_on_a_terminal", lambda: True)
    change_training_data(done)
    flags = ("--delete", "--forget-last-run")
    assert "Delete all this?" in done.command("gc", *flags, stdin="n\n", fails=True)
    assert done.jobs("train")
    done.command("gc", *flags, stdin="y\n")
    assert not done.jobs("train")


def test_gc_does_not_judge_an_archived_store_by_todays_config(done):
    done.results.rename(done.folder / "archive")
    change_training_data(done)
    done.env["SEQMILL_RESULTS"] = "archive"
    assert "need every job" in done.command("gc", "--delete", "--forget-last-run")


def test_gc_in_a_copy_leaves_the_originals_scratch_alone(cheap, tmp_path):
    cheap.env["SEQMILL_SCRATCH"] = str(tmp_path / "scratch")
    cheap.run()
    before, copy = set(tmp_path.glob("scratch/**/*")), cheap.copy_to(tmp_path / "copy")
    copy.env = cheap.env
    change_training_data(copy)
    assert "Deleted 8 jobs" in copy.command("gc", "--delete", "--forget-last-run")
    assert set(tmp_path.glob("scratch/**/*")) == before


def test_optimizer_states_can_be_dropped_unless_a_training_is_to_continue_them(done):
    state = only(done, "train").out / "checkpoint.safetensors"
    done.config["experiments"]["longer"] = {"train": {"continue_from": "base", "epochs": 20}}
    done.command("gc", "--optimizer-states", "--delete")
    assert state.exists()
    del done.config["experiments"]["longer"]
    assert "finished trainings: 1 (" in done.command("gc", "--optimizer-states", "--delete")
    assert not state.exists() and done.run() == []
    done.command("verify")


def test_a_training_without_its_optimizer_state_cannot_be_continued(finished):
    (only(finished, "train").out / "checkpoint.safetensors").unlink()
    finished.config["experiments"]["longer"] = {"train": {"continue_from": "base", "epochs": 5}}
    with pytest.raises(UserError, match=r"checkpoint\.safetensors was deleted.*Use `init_from`"):
        finished.run()


def test_mlflows_copy_restores_weights_and_goes_once_nobody_uses_it(finished):
    finished.config["tracking"], weights = {}, finished.weights()
    finished.run()
    for step in ("train", "package"):
        flip_bit(only(finished, step).out / "model.safetensors", 5000)
    assert finished.run() == ["package"]
    assert finished.weights() == weights

    def copies():  # The run's artifact and its logged model are one file with two names.
        paths = finished.results.glob("mlflow-artifacts/**/model.safetensors")
        return {path.stat().st_ino for path in paths}

    finished.command("gc", "--mlflow-models", "--delete")
    assert len(copies()) == 1
    finished.base["train"]["seed"] = 2
    finished.command("gc", "--mlflow-models", "--forget-last-run", "--delete")
    assert not copies() and len(runs_of(finished)) == 1


# Slips.


def test_finished_files_are_read_only_and_a_model_folder_has_its_own_weights(done):
    assert not any(
        path.stat().st_mode & 0o222
        for path in done.results.glob("store/*/*/out/*")
        if path.is_file()
    )
    weights = done.weights()
    flip_bit(done.results / "experiments/base/model/model.safetensors", 3)  # As root can.
    assert done.run() == ["package"]
    assert done.weights() == weights


def test_a_command_first_says_what_it_will_train_and_an_undone_edit_finds_the_model(done):
    weights, original = done.weights(), done.read("data/train.en")
    done.run(force=["train"], executes=False)
    assert "trainings to run:\n  train base: it is forced (last time: " in done.output
    change_training_data(done)
    done.run()
    announced = done.output.splitlines()[:2]
    assert "trainings to run" in announced[0] and "data/train.en has changed" in announced[1]

    done.write("data/train.en", original)
    with done.entered():
        assert (
            (find_model("base")[0] / "model.safetensors").read_bytes() == weights != done.weights()
        )


# Damage.


def test_damaged_weights_are_named_refused_and_restored(finished):
    weights, scores = finished.weights(), finished.scores()
    flip_bit(only(finished, "package").out / "model.safetensors", 9000)
    assert "model.safetensors is damaged" in finished.command("status")
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        seqmill.load(finished.results / "experiments/base/model")
    assert finished.run() == ["package"]

    flip_bit(only(finished, "train").out / "model.safetensors", 9000)
    assert finished.run() == []
    assert "model.safetensors is damaged" in finished.output and "restores its" in finished.output
    assert (finished.weights(), finished.scores()) == (weights, scores)
    assert "Nothing is damaged" in finished.command("verify")


def test_a_changed_digit_in_a_score_is_not_served(done):
    scores, path = done.scores(), only(done, "score").out / "scores.json"
    flip_bit(path, path.read_bytes().index(b".") + 1)
    assert done.command("status").startswith("base: 8 done, 1 to do")
    assert done.run() == ["score"] and done.scores() == scores


def test_verify_finds_damage_that_leaves_no_trace_and_commands_then_know(done, monkeypatch):
    monkeypatch.setattr("seqmill.engine.store.integrity.signature", lambda status: [status.st_size])
    done.run()
    flip_bit(only(done, "decode").out / "hyp", 2)
    assert done.run() == []
    assert "out/hyp is damaged (decode base dev)" in done.command("verify", fails=True)
    assert done.run() == ["decode"]


def test_a_run_with_nothing_to_do_reads_no_result(done, monkeypatch):
    monkeypatch.delattr("seqmill.engine.store.integrity.sha256")
    assert done.run() == []


def test_a_flipped_bit_in_a_record_is_harmless(done):
    path = only(done, "train").record_file
    whole, record = path.read_bytes(), only(done, "train").record()
    draw = random.Random(1)
    for place in draw.sample(range(len(whole)), 300):
        for bit in (1, 128):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            assert only(done, "train").record() == record


def test_a_store_of_a_later_release_is_refused(done):
    for name in RECORD_FILES:
        (only(done, "train").path / name).write_text('{"format": 99}', encoding="utf-8")
    with pytest.raises(UserError, match=r"has format 99.*Upgrade seqmill"):
        done.run()


def test_a_project_copied_with_its_links_followed_goes_on(done, tmp_path):
    copy = Project(shutil.copytree(done.folder, tmp_path / "copy"), done.config)
    assert copy.run() == []
    assert (copy.results / "experiments/base/model").is_symlink()
    assert (copy.results / "copied/experiments/base/dev.hyp").is_file()


def test_a_damaged_mlflow_database_gets_advice(done):
    done.config["tracking"] = {}
    (done.results / "mlflow.db").write_bytes(b"SQLite format 3\0" + bytes(200))
    done.run()
    assert "mlflow.db is damaged. Move it away" in done.output
    with pytest.raises(UserError, match="Move it away"):
        done.command("ui")


def test_status_prints_to_an_output_that_is_not_utf8(done):
    done.base["train"]["epochs"], done.env["PYTHONIOENCODING"] = 3, "ascii"
    assert r"train.epochs: default \u2192 3" in done.seqmill("status")


def test_a_full_disk_at_the_start_names_the_path(cheap, monkeypatch):
    def fail(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(OSError) as refusal:
        cheap.run()
    assert explain(refusal.value).startswith("no space left to write results/store/")


# Missing raw data.


def test_finished_work_needs_no_raw_data(done):
    shutil.move(done.folder / "data/train.en", done.folder)
    assert done.command("status") == "base: 9 done\n"
    assert "there is no file data/train.en" in done.notices and "last seen there" in done.notices
    done.base["train"]["seed"] = 2
    assert "train" in done.run()  # Its encoded data is still there.
    done.config["corpora"]["tiny"]["filters"] = {"max_length": 3}
    with pytest.raises(
        UserError, match=r"`parse tiny.train` must run, but there is no file data/train.en"
    ):
        done.run()


def test_finished_work_needs_no_audio_unless_its_list_has_changed(tmp_path):
    splits = {
        name: write_manifest(tmp_path, name, sentences(2, seed=1)) for name in ("train", "dev")
    }
    step = {
        "command": "cp {inputs.a} {out}",
        "inputs": {"a": {"corpus": "sounds", "split": "train"}},
    }
    project = Project(
        tmp_path,
        {
            "corpora": {"sounds": {"format": "audio-manifest", "splits": splits}},
            "steps": {"copy": step},
            "tracking": {"enabled": False},
        },
    )
    project.run()
    shutil.rmtree(tmp_path / "data/audio")
    assert project.run() == [] and "last seen there" in project.output
    project.edit("data/train.jsonl", "train-0", "train-9")
    with pytest.raises(UserError, match="there is no file"):
        project.run()
    shutil.rmtree(tmp_path / "data")
    assert project.run() == []


# Several users.


def as_user(user, action):
    """Whether the action succeeds in a child process that is that user, with a private umask."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os.setgroups([LAB])
        os.setgid(user)
        os.setuid(user)
        os.umask(0o077)
        action()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


LAB = 54320


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_a_group_shares_a_store_whatever_the_umask_and_others_may_read_it(done, monkeypatch):
    # Other users may not be able to read the checkout, in which jobs look at their code.
    monkeypatch.setattr("seqmill.engine.store.code.fingerprints.fingerprints", lambda modules: {})
    monkeypatch.setattr("seqmill.snakemake.invocation.source_files", lambda modules: {})
    done.command("gc", "--delete", "--optimizer-states")  # Imports all that the users will need.
    done.command("status")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o777)
        (store := Path(scratch, "store")).mkdir()
        store.chmod(0o770)
        os.chown(store, 54321, LAB)

        def project_of(user):
            project = cheap_project(Path(scratch, f"home-{user}"))
            project.env["SEQMILL_RESULTS"] = str(store)
            return project

        def first():
            assert len(project_of(1).run()) == 9

        def second():
            project = project_of(2)
            assert project.run() == []
            assert "train" in project.run(force=["train"])
            project.base["decode"] = {"beam": 2}
            assert project.run() == ["decode", "score"]

        def reader():
            project = project_of(3)
            assert project.command("status") == "base: 9 done\n" and project.run() == []
            project.base["train"]["seed"] = 5
            with pytest.raises(UserError, match="must run, but you cannot write to"):
                project.run()

        assert as_user(54321, first) and as_user(54322, second)
        for path in (store, *store.rglob("*")):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & ~0o020)
        assert as_user(54323, reader)
