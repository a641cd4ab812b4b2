"""Converts the `outputs` of another system into the files that decoding would write."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqmill.files.atomic import write_text
from seqmill.settings import File, Settings


class OutputsJob(Settings):
    unhashed = frozenset({"split"})

    file: File
    split: str = ""


def take_outputs(settings: OutputsJob, inputs: Mapping[str, Any], out: Path) -> None:
    from seqmill.scoring.transcripts import outputs_in_order

    ids = [getattr(item, "id", None) for item in inputs["parsed.items"]]
    lines = outputs_in_order(settings.file.local, ids, settings.split)
    write_text(out / "hyp", "".join(line + "\n" for line in lines))
