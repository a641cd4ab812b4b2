"""Hash the audio of a large corpus, so that planning can address jobs by its content."""

import logging

from seqmill.engine.step import Step, Task
from seqmill.engine.store.digests import sha256
from seqmill.engine.store.listings import IDENTITY_FILE, Listing
from seqmill.files.atomic import write_text

log = logging.getLogger(__name__)


class Digest(Step):
    """Planned by `plan/listings.py`, for a corpus that is too large to read during planning."""

    name = "digest"
    reusable = False

    def run(self, task: Task) -> None:
        log.info(f"reading {task.spec.options['bytes'] / 1e9:,.1f} GB")
        listing = Listing(**task.spec.files["list"]["listing"])
        write_text(task.out / IDENTITY_FILE, listing.identity(sha256))


STEP = Digest()
