"""What each Snakemake rule runs: `python -m seqmill.runner <job's done marker> <threads>`."""

import os
import sys
from pathlib import Path

from seqmill.runner.execution import run_job
from seqmill.startup import freeze_gc
from seqmill.store.folder import INVOCATION_VARIABLE, JobFolder

freeze_gc()
marker, threads = sys.argv[1:]
folder = JobFolder(Path(marker).parent)
sys.exit(0 if run_job(folder, os.environ.get(INVOCATION_VARIABLE), int(threads)) else 1)
