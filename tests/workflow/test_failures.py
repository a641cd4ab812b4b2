"""What a user sees of a mistake."""

import subprocess
import sys

from tests.brake import Brake


def assert_plain(output):
    for noise in ("Traceback", "Exception", "CalledProcessError"):
        assert noise not in output


def test_a_config_mistake_stops_all_before_any_job(project):
    project.base["train"]["epocs"] = 3
    output = project.snakemake(fails=True)
    assert "experiments.base.train.epocs: unknown key. Did you mean `epochs`?" in output
    assert_plain(output)
    assert not project.results.exists()


def test_a_target_after_dash_r_is_not_taken_for_a_step(finished):
    output = finished.snakemake("-R", "decode", "base", fails=True)
    assert "as in `snakemake base -R decode`" in output


def test_a_failed_job_shows_its_cause_and_its_log(finished):
    finished.base["bpe"]["size"] = 8000
    output = finished.snakemake(fails=True)
    assert "`bpe base` failed: `bpe.size` is 8000, but this training data gives at most" in output
    assert_plain(output)
    log = finished.folder / output.split("Its log is ")[1].splitlines()[0]
    assert "`bpe.size` is 8000" in log.read_text(encoding="utf-8")
    assert not (finished.results / "experiments/base").exists(), "it is no longer this config's"


def test_asking_for_a_gpu_where_there_is_none_is_an_error(finished):
    finished.base.update(revision="gpu", resources={"train": {"gpus": 1}})
    output = finished.snakemake(fails=True)
    assert "asks for 1 GPU(s), but this machine has 0" in output
    assert_plain(output)


def test_a_missing_library_is_named_before_the_job_starts(finished):
    (finished.folder / "lib/sacrebleu.py").write_text("import absent_library", encoding="utf-8")
    output = finished.snakemake("all", "-R", "score", fails=True)
    assert "a library that this job needs does not load" in output
    assert "absent_library" in output
    assert_plain(output)


def test_edits_do_not_reach_a_run_that_has_started(finished):
    brake = Brake(finished)
    finished.base["revision"] = "new"
    brake.set(3)
    run = finished.start("snakemake", "--cores", 1, "all")
    brake.wait(run)
    for name in ("config/config.yaml", "lib/seqmill/families/transformer/beam.py"):
        (finished.folder / name).write_text("[ broken", encoding="utf-8")
    brake.release()
    assert "score base dev" in finished.finish(run)


def test_a_job_refuses_a_file_that_changed_after_planning(finished):
    finished.snakemake("all", "-R", "parse")
    with (finished.folder / "data/dev.en").open("a", encoding="utf-8") as file:
        file.write("one more line\n")
    (job,) = [job for job in finished.jobs("parse") if job.spec().label == "parse tiny.dev"]
    assert "This job is finished" in finished.seqmill("run", job.path)
    assert "dev.en has changed since" in finished.seqmill("run", job.path, "--force", fails=True)


def test_planning_and_the_command_line_load_no_heavy_library():
    code = "import sys, seqmill.cli, seqmill.workflow.session; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "mlflow"} & set(loaded)
