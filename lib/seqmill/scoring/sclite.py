"""CTM against STM, and TRN with markup, by the sclite of NIST's scoring toolkit."""

import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from seqmill.data.text.scripts import evident_language, is_segmented_otherwise, lacks_word_spaces
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.errors import UserError
from seqmill.files.lines import read_lines
from seqmill.scoring.conventions import in_one_case
from seqmill.scoring.error_rates import summarize
from seqmill.scoring.error_reports import kaldi_lines, speaker_table
from seqmill.scoring.transcripts import Transcripts

_SEGMENT = re.compile(
    r"^id: \((.*)-(\d+)\)$(?s:.*?)^Scores: \(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)$", re.MULTILINE
)
_ALTERNATIVES = re.compile(r"\{[^{}]*/[^{}]*\}")
# The null word, an optional word, and a fragment.
_FORGIVEN = re.compile(r"(?<!\S)(@|\([^\s()]+\)|-[^\s-]\S*|\S*[^\s-]-)(?!\S)")
_OPTIONS = ("-e", "utf-8", "-F", "-D", "-f", "0", "-o", "pralign", "stdout")
_KEYWORDS = {"IGNORE_TIME_SEGMENT_IN_SCORING", "<ALT_BEGIN>", "<ALT>", "<ALT_END>"}
_START_COLUMN = {"ctm": 2, "stm": 3}
_EXAMPLE = {"ctm": "recording 1 0.50 0.25 hello", "stm": "recording 1 speaker 0.0 2.5 hello there"}


Scored = tuple[dict[str, dict[str, Any]], dict[str, str]]
"""WER, and the text of each report by its file name."""


def score_by_sclite(
    ctm: Path,
    stm: Path,
    glm: Path | None = None,
    encoding: str | None = None,
    *,
    lowercase: bool = False,
    language: str | None = None,
) -> Scored:
    """As in NIST's evaluations, case is ignored, and fragments and optional words are forgiven.
    `glm` holds rules that map the spellings of both files."""
    heard, said = (list(read_lines(path, encoding)) for path in (ctm, stm))
    words = [" ".join(line.split()[4:5]) for line in heard if not line.startswith(";;")]
    sentences = [" ".join(line.split()[5:]) for line in said if not line.startswith(";;")]
    # sclite lowers only A to Z by itself. A GLM's rules need the other letters as they are.
    normalize = ScoreNormalization(
        case="keep" if glm and not lowercase else "lower",
        language=language or evident_language(sentences),
    ).apply
    with TemporaryDirectory() as name:
        folder = Path(name)
        for kind, path, lines, role in (("ctm", ctm, heard, "hyp"), ("stm", stm, said, "ref")):
            text = _in_order(lines, path, kind, normalize)
            if glm:
                (folder / "glm").write_text("\n".join(read_lines(glm, "latin-1")) + "\n", "utf-8")
                text = _run(folder, "csrfilt.sh", "-i", kind, "-t", role, "-dh", "glm", given=text)
            (folder / kind).write_text(text, "utf-8")
        files = ("-r", "stm", "stm", "-h", "ctm", "ctm")
        report = _run(folder, "sclite", *files, *_options(words, sentences))
    if not (segments := _SEGMENT.findall(report)):
        raise UserError(
            f"sclite found no segment to score in {stm}. Check that it is the reference."
        )
    return _scored(segments, [segment[0] for segment in segments], report)


def needs_sclite(transcripts: Transcripts, *, punctuation_counts: bool) -> bool:
    """Whether the text of TRN holds more than words: `{ a / b }`, `@`, `(uh)` or `frag-`."""
    text = "\n".join((*transcripts.references, *transcripts.hypotheses))
    if _ALTERNATIVES.search(text):
        return True
    if not punctuation_counts or not (found := _FORGIVEN.search(text)):
        return False
    if not _is_installed("sclite"):
        raise UserError(
            f"in TRN, `{found[0]}` is an optional word or a fragment, which only NIST's SCTK can "
            "score. Install it, for example with `apt install sctk`, or score plain words with "
            "`--strip-punctuation`."
        )
    return True


def score_markup(
    transcripts: Transcripts, speakers: Sequence[str], normalization: ScoreNormalization
) -> Scored:
    language = normalization.language or evident_language(transcripts.references)
    normalize = normalization.model_copy(update={"language": language}).apply
    heard, said = (list(map(normalize, side)) for side in transcripts.sides)
    heard, said = in_one_case(Transcripts([], heard, said), language).sides
    with TemporaryDirectory() as name:
        for role, texts in (("hyp", heard), ("ref", said)):
            lines = (f"{text} (line-{number})\n" for number, text in enumerate(texts))
            Path(name, role).write_text("".join(lines), "utf-8")
        files = ("-r", "ref", "trn", "-h", "hyp", "trn", "-i", "spu_id")
        report = _run(Path(name), "sclite", *files, "-s", *_options(heard, said))
    segments = _SEGMENT.findall(report)
    if len(segments) != len(transcripts.ids):
        raise UserError(
            f"sclite scored {len(segments):,} of {len(transcripts.ids):,} utterances. Check that "
            "each `{` of the transcripts has its `}`."
        )
    report = re.sub(
        r"(?m)^id: \(line-(\d+)\)$", lambda found: f"id: ({transcripts.ids[int(found[1])]})", report
    )
    speakers = [speakers[int(segment[1])] for segment in segments]
    return _scored(segments, speakers, report, transcripts.missing)


def _options(hypotheses: Sequence[str], references: Sequence[str]) -> tuple[str, ...]:
    """Where spaces do not show the words, each character outside ASCII counts as one."""
    by_character = lacks_word_spaces(references) or is_segmented_otherwise(hypotheses, references)
    return ("-c", "NOASCII", *_OPTIONS) if by_character else _OPTIONS


def _scored(
    segments: list[tuple[str, ...]], speakers: Sequence[str], report: str, missing: int = 0
) -> Scored:
    counts = np.array([segment[2:] for segment in segments], int)
    counts[:, 0] += counts[:, 1] + counts[:, 2]  # Correct + substituted + deleted = length.
    reports = {
        "wer": kaldi_lines(counts, missing),
        "speakers.tsv": speaker_table(counts, speakers),
        "aligned.txt": report,
    }
    return {"wer": summarize(counts)}, reports


def _in_order(lines: list[str], path: Path, kind: str, normalize: Callable[[str], str]) -> str:
    """sclite needs both files sorted by recording, channel and time."""
    column, comments, rows = _START_COLUMN[kind], [], []
    start = 0.0
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff")
        fields = line.split()
        if line.startswith(";;"):
            comments.append(line)
        elif fields:
            try:
                if fields[column] != "*":  # As in the lines that enclose alternatives.
                    start, _ = map(float, fields[column : column + 2])
                words = (
                    word if word in _KEYWORDS else normalize(word) or word for word in fields[4:]
                )
                text = " ".join((*fields[:4], *words))
                rows.append((fields[0].lower(), fields[1].lower(), start, number, text))
            except (ValueError, IndexError):
                raise UserError(
                    f"{path}, line {number}: found `{line[:80]}`. A line of {kind.upper()} is "
                    f"like `{_EXAMPLE[kind]}`."
                ) from None
    return "".join(f"{line}\n" for line in (*comments, *(row[-1] for row in sorted(rows))))


def _is_installed(program: str) -> bool:
    return bool(shutil.which(program) or shutil.which("sctk"))


def _run(folder: Path, program: str, *arguments: str, given: str = "") -> str:
    if not _is_installed(program):
        raise UserError(
            f"CTM, and TRN with alternatives, are scored by NIST's SCTK, and its {program} is not "
            "on the PATH. Install it, for example with `apt install sctk`."
        )
    command = [program] if shutil.which(program) else ["sctk", program]  # Debian's wrapper.
    done = subprocess.run(
        [*command, *arguments], input=given.encode(), capture_output=True, cwd=folder
    )
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).decode(errors="backslashreplace").split())
        raise UserError(f"{program} cannot score these files. It says: {said[-400:]}")
    return done.stdout.decode(errors="backslashreplace")
