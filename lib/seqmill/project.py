"""The files of a project. A project's Snakefile names `snakefile`, so that cannot move."""

from importlib.metadata import distribution
from pathlib import Path


def project_files() -> Path:
    """The folder that holds seqmill's own Snakefile, profiles and configs."""
    package = Path(__file__).resolve().parent
    for folder in (package / "workflow-files", package.parent.parent):  # A wheel, or a checkout.
        if (folder / "workflow" / "rules").is_dir():
            return folder
    # A cluster job runs a frozen copy of a checkout's code, which has neither.
    return Path(str(distribution("seqmill").locate_file("seqmill/workflow-files")))


def snakefile() -> str:
    return str(project_files() / "Snakefile")
