"""Reading what a model has decoded."""

from pathlib import Path


def read_outputs(decoded: Path) -> list[str]:
    """The lines of `hyp`. A model may write any character, so they are not checked."""
    return (decoded / "hyp").read_bytes().decode().split("\n")[:-1]
