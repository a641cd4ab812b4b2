"""The mirror never gives one address the file of another."""

from dataclasses import replace

import pytest

from seqmill.engine.store.record import write_record
from seqmill.errors import UserError
from seqmill.files.mirror import find_folder_in_mirror

TABLES = {"train": b"one\teins\n", "dev": b"two\tzwei\n"}


def two_addresses(project, server, ending):
    """A corpus whose splits are at `/<split>/<ending>`."""
    server.files = {f"/{name}/{ending}": content for name, content in TABLES.items()}
    splits = {name: {"file": f"{server.url}/{name}/{ending}"} for name in TABLES}
    project.config["corpora"]["tiny"] = {"format": "tsv", "splits": splits}
    project.env["SEQMILL_MIRROR"] = "mirror"


def downloaded(project):
    return {
        job.spec().settings["url"].split("/")[3]: (job.out / "data.tsv").read_bytes()
        for job in project.jobs("download")
    }


@pytest.mark.parametrize(
    ("ending", "place", "requests"),
    [("data.tsv", "train/data.tsv", 1), ("de/data.tsv", "de/data.tsv", 2)],
)
def test_each_address_gets_its_own_file(cheap, server, ending, place, requests):
    two_addresses(cheap, server, ending)
    cheap.write(f"mirror/{place}", TABLES["train"].decode())
    cheap.run()
    assert downloaded(cheap) == TABLES and len(server.ranges) == requests


def test_a_file_that_an_old_release_took_for_two_addresses_is_fetched_again(cheap, server):
    two_addresses(cheap, server, "data.tsv")
    cheap.write("mirror/train/data.tsv", TABLES["train"].decode())
    server.files["/dev/data.tsv"] = TABLES["train"]
    cheap.run()
    for job in cheap.jobs("download"):
        write_record(job.path, replace(job.record(), corrections=1, attempt=job.address))
        job.log.write_text(
            "Copying /mirror/train/data.tsv from the mirror\n finished in 1 s\n", "utf-8"
        )
    server.files["/dev/data.tsv"] = TABLES["dev"]
    assert cheap.run().count("download") == 1 and downloaded(cheap) == TABLES
    assert cheap.run() == []


def test_a_repository_is_not_taken_for_another(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQMILL_MIRROR", str(tmp_path))
    for folder in ("somebody/bert", "datasets/lab/news", "a/lab/model", "b/lab/model"):
        (tmp_path / folder).mkdir(parents=True)
    assert find_folder_in_mirror("bert") is find_folder_in_mirror("lab/news") is None
    assert find_folder_in_mirror("datasets/lab/news") == tmp_path / "datasets/lab/news"
    with pytest.raises(UserError, match="2 folders that could be lab/model"):
        find_folder_in_mirror("lab/model")
