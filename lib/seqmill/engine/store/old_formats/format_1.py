"""Upgrading a store of format 1. This only adds files. Later ones need none."""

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
