"""What passes between a cascade's recogniser and its translator, and what comes out of the two."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seqmill.data.alterations import ALTERED_FILE
from seqmill.data.corpora.format import Format
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.files.atomic import write_text
from seqmill.scoring.decoded import read_outputs
from seqmill.settings import Settings


class _Transcripts(Format):
    item = Pair

    decoded: Path

    def read(self, skipped: Counter[str]) -> Iterator[Pair]:
        return map(Pair.from_input, read_outputs(self.decoded))


def transcripts_as_sources(settings: Settings, inputs: Mapping[str, Any], out: Path) -> None:
    """Write a parsed split with a source for each utterance, even if no word was recognised."""
    from seqmill.data.corpora.splits import write_split

    write_split([_Transcripts(decoded=inputs["recognised"])], out, filtered=False)


def gather_outputs(settings: Settings, inputs: Mapping[str, Any], out: Path) -> None:
    """The translator's files, the transcripts behind them, and what either model had to alter."""
    shutil.copytree(inputs["translated"], out, dirs_exist_ok=True, copy_function=shutil.copyfile)
    shutil.copyfile(inputs["recognised"] / "hyp", out / "transcripts")
    paths = (inputs[stage] / ALTERED_FILE for stage in ("recognised", "translated"))
    lines = {
        line for path in paths if path.exists() for line in path.read_text("utf-8").splitlines()
    }
    if ordered := sorted(lines, key=lambda line: (int(line.split()[0]), line)):
        write_text(out / ALTERED_FILE, "".join(line + "\n" for line in ordered))
