"""Configs in several files and on the command line, and the limits on their size."""

from pathlib import Path

import pytest

from seqmill.engine.plan.config.source import ConfigSource, read_config
from seqmill.errors import UserError
from seqmill.settings import merged


def test_a_file_changes_those_that_it_includes(cheap):
    cheap.write("lab/data.yaml", "corpora: {a: {file: {url: 'http://localhost/a'}, repeat: 2}}")
    cheap.write("lab/all.yaml", "include: data.yaml\nexperiments: {base: {corpus: a, family: x}}")
    cheap.write(
        "mine.yaml",
        "include: [lab/all.yaml]\ncorpora: {a: {file: {path: b}}}\n"
        "experiments: {base: {corpus: b}}",
    )
    assert read_config(cheap.folder / "mine.yaml") == {
        "corpora": {"a": {"file": {"path": "b"}, "repeat": 2}},
        "experiments": {"base": {"corpus": "b", "family": "x"}},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("include: a.yaml", "goes in a circle: a.yaml -> a.yaml"),
        ("include: b.yaml", "there is no file b.yaml"),
        ("include: ~no-such-user/b.yaml", "there is no file ~no-such-user/b.yaml"),
        ("include: {a: b}", "must be the path of a config file"),
        ("a: " + "[" * 2000, "nested more than 50 levels"),
        ("a:\n" + "".join(" " * n + "a:\n" for n in range(1, 900)), "nested more than 50 levels"),
        ("a: &a [*a]", "nested more than 50 levels"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(10)),
            "over 1,000,000 values",
        ),
    ],
    ids=["circle", "missing", "no home", "section", "brackets", "indents", "own alias", "aliases"],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=message):
        ConfigSource([Path("a.yaml")]).read()


@pytest.mark.parametrize("name", ["experiment", "path", "url", "step", "corpus"])
def test_merging_keeps_experiments_whatever_they_are_called(name):
    first, second = ({"experiments": {each: {"corpus": "a"}}} for each in ("base", name))
    assert list(merged(first, second)["experiments"]) == ["base", name]
    assert list(merged(second, first)["experiments"]) == [name, "base"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {
                "sweep": {
                    key: list(range(1, 101))
                    for key in ("train.seed", "train.epochs", "decode.beam")
                }
            },
            "1,000,000 combinations, and the limit is 10,000",
        ),
        ({"train": {"seed": 2**70}}, r"base.train: `seed` is too large"),
    ],
)
def test_what_could_never_run_is_refused_in_planning(cheap, changes, message):
    cheap.base.update(changes)
    with pytest.raises(UserError, match=message):
        cheap.run()


def test_status_takes_a_config_as_snakemake_does(done):
    done.write("more.yaml", "experiments: {other: {extends: base, train: {seed: 2}}}")
    files = ("--configfile", "config/config.yaml", "more.yaml")
    assert done.command("status", *files, "other").startswith("other: 5 done, 4 to do")
    values = ("--config", "experiments={other: {train: {seed: 1}}}", "tracking={enabled: false}")
    assert done.command("status", "other", *files, *values) == "other: 9 done\n"
    with pytest.raises(UserError, match="takes a top-level key and a value"):
        done.command("status", "--config", "experiments.base.train.seed=2")
