"""Where seqmill's workflow files are. Users' Snakefiles call `snakefile`, so keep its name."""

from pathlib import Path


def project_files() -> Path:
    """The folder that holds seqmill's own Snakefile, profiles and configs."""
    package = Path(__file__).resolve().parent
    within = package / "workflow-files"  # In a wheel, and in the copy that a job runs from.
    return within if within.is_dir() else package.parent.parent


def snakefile() -> str:
    return str(project_files() / "Snakefile")
