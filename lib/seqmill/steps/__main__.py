"""What each Snakemake rule runs: `python -m seqmill.steps <job's done marker> <threads>`."""

import os
import sys
from pathlib import Path

from seqmill.startup import spare_the_collector
from seqmill.steps.runner import run_job
from seqmill.store.folder import INVOCATION_VARIABLE, JobFolder

spare_the_collector()
marker, threads = sys.argv[1:]
folder = JobFolder(Path(marker).parent)
sys.exit(0 if run_job(folder, os.environ.get(INVOCATION_VARIABLE), int(threads)) else 1)
