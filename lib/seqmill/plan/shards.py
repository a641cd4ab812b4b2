"""A job in pieces. Each shard is a job of its own, and the whole job then only merges them."""

from dataclasses import replace

from seqmill.steps import STEPS
from seqmill.store.job import Job


def shards_of(job: Job, asked: int | None) -> list[Job]:
    """They are no inputs of the job, so their number is in no hash but their own."""
    count = int(min(asked or 1, STEPS[job.step].most_shards(job)))
    # Settings such as `decode.batch_tokens` leave the whole result alone, but not its division.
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
