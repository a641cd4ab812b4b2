"""Two commands that share a job, and processes that share a training."""

import logging
from dataclasses import replace
from types import SimpleNamespace

import psutil

from seqmill.engine.runner.torchrun import interface_towards
from seqmill.engine.store.folder import invocation_lock
from seqmill.engine.store.locks import locked
from seqmill.snakemake.console import _explain_missing_marker


def test_a_job_that_one_command_has_done_and_another_still_lists_is_done(cheap):
    cheap.run()
    (job,) = cheap.jobs("train")
    waiting = f"Waiting at most 60 seconds for missing files:\n{job.done} (missing locally)"

    def shown():
        record = logging.makeLogRecord({"msg": waiting})
        return _explain_missing_marker(record) and record.msg

    assert shown() == waiting
    with locked(invocation_lock(cheap.results, "other")):
        job.place(job.spec(), "other")
        assert shown() == "train base | another command is running this job too"
        assert "forced" not in cheap.command("status", "--all")
        job.place(replace(job.spec(), forced_by="other"), "other")
        assert "forced" in cheap.command("status", "--all")


def test_gloo_listens_where_the_first_node_is_reached(monkeypatch):
    addresses = {"of-the-host-name": "127.0.1.1", "to-the-first-node": "127.0.0.1"}
    interfaces = {name: [SimpleNamespace(address=each)] for name, each in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    assert interface_towards("127.0.0.1") == "to-the-first-node"
