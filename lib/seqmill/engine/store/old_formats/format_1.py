"""Stores of format 1, from release 0.1.0. Upgrading one only adds files."""

from dataclasses import replace
from pathlib import Path

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.index import add_to_index, stored_key
from seqmill.engine.store.integrity import KEPT_FILES, find_faults
from seqmill.engine.store.publishing import keep_files, make_read_only
from seqmill.engine.store.record import write_record
from seqmill.files.atomic import write_text


def upgrade_store(results: Path) -> None:
    """Index each finished job, copy its record, and make its files read-only."""
    stamp = results / "store" / "format-2"
    if stamp.exists():
        return
    for folder in JobFolder.all_in(results, "*"):
        record, attempt = folder.record(), folder.attempt()
        if attempt and (key := stored_key(folder, attempt["read"])):
            add_to_index(folder, key)
        if record is None or record.format > 1:
            continue
        record = replace(record, key=stored_key(folder, record.read))
        if record.key:
            add_to_index(folder, record.key)
        write_record(folder.path, record, copy_only=True)
        for path in (folder.out / name for name in record.wrote):
            if path.is_file() and not folder.out.is_symlink():  # Scratch may be another store's.
                make_read_only(path)
        if not find_faults(folder, record, KEPT_FILES.get(folder.step, ())):
            keep_files(folder, record)
    write_text(stamp, "")


def digest_seen_by_jobs(addresses: list[str], results: Path, key: str) -> str | None:
    """Format 1 has a file's digest only in the specs of a config's jobs, by absolute path."""
    for address in addresses:
        spec = JobFolder.at(results, address).last_spec()
        for file in spec.files.values() if spec else ():
            name = key.rpartition(" ")[0] if file.get("listing") else key
            if name and Path(file["path"]).parts[-len(Path(name).parts) :] == Path(name).parts:
                return file["digest"]
    return None
