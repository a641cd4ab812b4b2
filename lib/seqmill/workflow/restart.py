"""Starting the `snakemake` command over, once a job has found what planning has to know."""

import os
import sys
from typing import NoReturn


class Restart:
    def __init__(self) -> None:
        self._environment = dict(os.environ)  # As it was before anything was set for jobs.

    def now(self) -> NoReturn:
        """Become the same command again, so that its exit status is this one's."""
        sys.stdout.flush()
        sys.stderr.flush()
        os.execve(sys.executable, sys.orig_argv, self._environment)
