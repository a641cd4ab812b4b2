"""What a job that merges shards does with them: check their results, and delete those
afterwards."""

import shutil
from dataclasses import replace

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.integrity import is_whole
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.record import Record, delete_record
from seqmill.errors import UserError


def whole_job_of(shard: JobFolder, spec: JobSpec) -> tuple[JobFolder, JobSpec]:
    own_keys = ("shard", "shard_settings")
    settings = {key: value for key, value in spec.settings.items() if key not in own_keys}
    options = {key: value for key, value in spec.options.items() if key != "shard_of"}
    return shard.sibling(spec.options["shard_of"]), replace(
        spec, settings=settings, options=options
    )


def finished_shards(folder: JobFolder, spec: JobSpec, read: dict[str, str]) -> list[Record]:
    records = []
    for shard in map(folder.sibling, spec.shards):
        record = shard.record()
        if record is None or record.read != read or not is_whole(shard, record):
            raise UserError(f"its shard {shard.out} is missing or damaged. Run the pipeline again.")
        records.append(record)
    return records


def clear_shards(folder: JobFolder, spec: JobSpec) -> None:
    """Delete the shards' results. Their logs stay."""
    for shard in map(folder.sibling, spec.shards):
        delete_record(shard.path)
        if shard.out.is_symlink():
            shutil.rmtree(shard.out.resolve(), ignore_errors=True)
            shard.out.unlink()
        shutil.rmtree(shard.out, ignore_errors=True)
