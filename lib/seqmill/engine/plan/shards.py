"""Splitting a job into shards. Each shard is a job, and the original job then only merges them."""

from dataclasses import replace

from seqmill.engine.steps import STEPS
from seqmill.engine.store.job import Job


def shards_of(job: Job, asked: int | None) -> list[Job]:
    """The job's shards. They are not among its inputs, so their number does not change its hash."""
    count = int(min(asked or 1, STEPS[job.step].most_shards(job)))
    # Unhashed settings such as `decode.batch_tokens` do not change the merged result, but they do
    # change what each shard holds.
    settings = {**job.settings, "shard_settings": job.options.get("unhashed")}
    return [
        replace(
            job,
            settings={**settings, "shard": [number, count]},
            label=f"{job.label} {number + 1}/{count}",
            options={**job.options, "shard_of": job.address},
        )
        for number in range(count if count > 1 else 0)
    ]
