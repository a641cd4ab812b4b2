"""Hash the audio of a large corpus, so that planning can address jobs by its content."""

import logging

from seqmill.engine.steps.step import Step
from seqmill.engine.store.context import JobContext
from seqmill.engine.store.digests import sha256
from seqmill.engine.store.listings import IDENTITY_FILE, Listing
from seqmill.files.atomic import write_text

log = logging.getLogger(__name__)


class Digest(Step):
    """Planned by `plan/jobs/listings.py`, for a corpus that is too large for planning to read."""

    name = "digest"
    reusable = False

    def run(self, job: JobContext) -> None:
        log.info(f"reading {job.spec.options['bytes'] / 1e9:,.1f} GB")
        listing = Listing(**job.spec.files["list"]["listing"])
        write_text(job.out / IDENTITY_FILE, listing.identity(sha256))


STEP = Digest()
