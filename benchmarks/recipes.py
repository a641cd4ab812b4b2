"""What a benchmark needs of a recipe's experiment, which is run as far as that."""

import subprocess
import sys
from pathlib import Path

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import JobFolder, results_folder


class RecipeRun:
    def __init__(self, recipe: str, experiment: str) -> None:
        self._config = Path(f"config/recipes/{recipe}.yaml")
        self.pipeline = Plan.read([self._config], results_folder()).pipelines[experiment]

    def out(self, name: str) -> Path:
        """The result of a job, such as `encoded.train` or `model`."""
        job = self.pipeline.model if name == "model" else self.pipeline.job(name)
        folder = JobFolder.at(results_folder(), job.address)
        if not folder.done.exists():
            command = [sys.executable, "-m", "snakemake", "--cores=all", str(folder.done)]
            subprocess.run([*command, f"--configfile={self._config}"], check=True)
        return folder.out
