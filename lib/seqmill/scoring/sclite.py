"""CTM against STM, by the sclite of NIST's scoring toolkit."""

import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from seqmill.errors import UserError
from seqmill.files.lines import read_lines
from seqmill.scoring.error_rates import summarize
from seqmill.scoring.error_reports import kaldi_lines, speaker_table

_SEGMENT = re.compile(
    r"^id: \((.*)-\d+\)$(?s:.*?)^Scores: \(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)$", re.MULTILINE
)
_START_COLUMN = {"ctm": 2, "stm": 3}
_EXAMPLE = {"ctm": "recording 1 0.50 0.25 hello", "stm": "recording 1 speaker 0.0 2.5 hello there"}


def score_by_sclite(
    ctm: Path, stm: Path, glm: Path | None = None, encoding: str | None = None
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """WER, and the text of each report by its file name.

    As in NIST's evaluations, case is ignored, and fragments and optional words are forgiven. `glm`
    holds rules that map the spellings of both files.
    """
    with TemporaryDirectory() as name:
        folder = Path(name)
        for kind, path, role in (("ctm", ctm, "hyp"), ("stm", stm, "ref")):
            text = _in_order(path, kind, encoding)
            if glm:
                (folder / "glm").write_text("\n".join(read_lines(glm, "latin-1")) + "\n", "utf-8")
                text = _run(folder, "csrfilt.sh", "-i", kind, "-t", role, "-dh", "glm", given=text)
            (folder / kind).write_text(text, "utf-8")
        files = ("-r", "stm", "stm", "-h", "ctm", "ctm", "-e", "utf-8")
        report = _run(folder, "sclite", *files, "-F", "-D", "-f", "0", "-o", "pralign", "stdout")
    if not (segments := _SEGMENT.findall(report)):
        raise UserError(
            f"sclite found no segment to score in {stm}. Check that it is the reference."
        )
    counts = np.array([segment[1:] for segment in segments], int)
    counts[:, 0] += counts[:, 1] + counts[:, 2]  # From correct words to all of the reference.
    reports = {
        "wer": kaldi_lines(counts),
        "speakers.tsv": speaker_table(counts, [segment[0] for segment in segments]),
        "aligned.txt": report,
    }
    return {"wer": summarize(counts)}, reports


def _in_order(path: Path, kind: str, encoding: str | None) -> str:
    """sclite needs both files sorted by recording, channel and time."""
    column, comments, rows = _START_COLUMN[kind], [], []
    start = 0.0
    for number, line in enumerate(read_lines(path, encoding), 1):
        fields = line.split()
        if line.startswith(";;"):
            comments.append(line)
        elif fields:
            try:
                if fields[column] != "*":  # As in the lines that enclose alternatives.
                    start, _ = map(float, fields[column : column + 2])
                rows.append((fields[0].lower(), fields[1].lower(), start, number, " ".join(fields)))
            except (ValueError, IndexError):
                raise UserError(
                    f"{path}, line {number}: found `{line[:80]}`. A line of {kind.upper()} is "
                    f"like `{_EXAMPLE[kind]}`."
                ) from None
    return "".join(f"{line}\n" for line in (*comments, *(row[-1] for row in sorted(rows))))


def _run(folder: Path, program: str, *arguments: str, given: str = "") -> str:
    if not (shutil.which(program) or shutil.which("sctk")):
        raise UserError(
            f"CTM is scored by NIST's SCTK, and its {program} is not on the PATH. Install it, for "
            "example with `apt install sctk`."
        )
    command = [program] if shutil.which(program) else ["sctk", program]  # Debian's wrapper.
    done = subprocess.run(
        [*command, *arguments], input=given.encode(), capture_output=True, cwd=folder
    )
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).decode(errors="backslashreplace").split())
        raise UserError(f"{program} cannot score these files. It says: {said[-400:]}")
    return done.stdout.decode(errors="backslashreplace")
