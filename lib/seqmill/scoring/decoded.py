"""Reading what a model has decoded."""

from collections.abc import Sequence
from pathlib import Path

from seqmill.errors import UserError
from seqmill.wording import counted


def read_outputs(decoded: Path) -> list[str]:
    """The lines of `hyp`. A model may write any character, so they are not checked."""
    return (decoded / "hyp").read_bytes().decode().split("\n")[:-1]


def check_one_for_each(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    if len(hypotheses) != len(references) or not references:
        raise UserError(
            f"found {counted(len(hypotheses), 'hypothesis', 'hypotheses')} for "
            f"{counted(len(references), 'reference')}. Each reference needs exactly one, on the "
            "same line."
        )
