"""Steps that take no time, for tests of what runs and what is kept.

Planning, the runner and the store are the real ones. Only the arithmetic is replaced: each result
is a digest of the job's settings and of the data that it read, so a stale one shows.
"""

import hashlib
import json
import secrets
import sys

from seqmill.engine.steps import STEPS
from seqmill.own_code import import_own
from tests.project import Project
from tests.tiny import number_pairs, write_pairs

READ = ("items.jsonl", "content", "model.safetensors", "hyp")


def digest_of(context):
    digest = hashlib.sha256(json.dumps(context.spec.settings, sort_keys=True).encode())
    for role, folder in sorted(context.inputs.items()):
        for path in (
            folder / name for name in READ if role != "parsed.train" or context.spec.step == "bpe"
        ):
            digest.update(path.read_bytes() if path.exists() else b"")
    if context.spec.step == "train":  # In place of a layer or a loss, a function says what it does.
        model = context.settings["sections"].get("model", {})
        for part in (*model.get("replace", {}).values(), *model.get("losses", {}).values()):
            digest.update(repr(import_own(part["by"])(**part.get("params", {}))).encode())
    return digest.hexdigest()


def write_content(context):
    (context.out / "content").write_text(digest_of(context), encoding="utf-8")


def train(context):
    (context.out / "model.safetensors").write_text(digest_of(context), encoding="utf-8")
    (context.out / "checkpoint.safetensors").write_text(3 * digest_of(context), encoding="utf-8")
    # As a real training's times do, this makes each one's digest differ.
    summary = {"seconds": 7200, "noise": secrets.token_hex(4)}
    (context.out / "training.json").write_text(json.dumps(summary), encoding="utf-8")


def decode(context):
    (context.out / "hyp").write_text(digest_of(context) + "\n", encoding="utf-8")


def score(context):
    value = int(digest_of(context)[:4], 16) / 1000
    scores = {"bleu": {"value": value}, "overlap": {"value": 0, "items": 1}}
    assert (context.inputs["parsed.train"] / "keys.u64").is_file()
    (context.out / "scores.json").write_text(json.dumps(scores), encoding="utf-8")
    (context.out / "resamples.json").write_text("{}", encoding="utf-8")


def use_cheap_steps(monkeypatch):
    runs = {"bpe": write_content, "encode": write_content, "train": train, "decode": decode}
    for name, run in (runs | {"score": score}).items():
        monkeypatch.setitem(vars(STEPS[name]), "run", run)
    monkeypatch.setattr("seqmill.snakemake.invocation.freeze_package", lambda results: "")
    monkeypatch.setattr(
        "seqmill.engine.store.code.fingerprints.RememberedSources.save", lambda self: None
    )
    # Python takes bytecode for current if an edit keeps the size and falls in the same second.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("seqmill.snakemake.invocation.git_commit", lambda: None)
    monkeypatch.setattr("seqmill.snakemake.command.update_report", lambda *arguments: None)


def cheap_project(folder):
    splits = {
        name: write_pairs(folder, name, number_pairs(4, seed))
        for seed, name in enumerate(("train", "dev"))
    }
    config = {
        "corpora": {"tiny": {"format": "parallel-text", "splits": splits}},
        "experiments": {"base": {"family": "transformer", "corpus": "tiny", "train": {}}},
        "tracking": {"enabled": False},
    }
    return Project(folder, config)
