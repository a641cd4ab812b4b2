"""`seqmill score`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from seqmill.corpora.speech.tables import read_table
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.scoring.transcripts import Layout, Mode, guess_layout, read_transcripts
from seqmill.text.normalization import Normalization


class Task(StrEnum):
    TRANSLATION = "translation"
    SPEECH = "speech"


class Tokenizer(StrEnum):
    MTEVAL = "13a"
    INTL = "intl"
    ZH = "zh"
    CHAR = "char"
    NONE = "none"


def score(
    hypotheses: Annotated[Path, typer.Argument(help="Any system's output.")],
    references: Annotated[Path, typer.Argument(help="What it should be.")],
    task: Annotated[
        Task | None, typer.Option(help="BLEU, chrF and TER, or WER and CER. Plain lines get all.")
    ] = None,
    layout: Annotated[
        Layout | None,
        typer.Option("--format", help="Plain lines, `id text`, `text (id)`, or CTM against STM."),
    ] = None,
    mode: Annotated[
        Mode, typer.Option(help="An id without a hypothesis is an error, skipped, or empty.")
    ] = Mode.STRICT,
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Ignore case.")] = False,
    strip_punctuation: Annotated[
        bool, typer.Option("--strip-punctuation", help="Ignore punctuation in WER and CER.")
    ] = False,
    tokenize: Annotated[Tokenizer, typer.Option(help="For BLEU.")] = Tokenizer.MTEVAL,
    utt2spk: Annotated[Path | None, typer.Option(help="Kaldi's list of speakers by id.")] = None,
    glm: Annotated[Path | None, typer.Option(help="NIST's spelling rules, for CTM.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of files that are not Unicode.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for alignments, confusions and speakers' rates.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Score any file of hypotheses against its references, with 95% intervals."""
    from seqmill.scoring.bootstrap import take_resamples
    from seqmill.scoring.recognition import score_transcripts
    from seqmill.scoring.sclite import score_by_sclite
    from seqmill.scoring.translation import score_translations

    layout = layout or guess_layout(hypotheses, references, encoding)
    if glm and layout != Layout.CTM:
        raise UserError("`--glm` is for CTM against STM")
    if layout == Layout.CTM and (
        strip_punctuation or utt2spk or mode != Mode.STRICT or task == Task.TRANSLATION
    ):
        raise UserError(
            "sclite scores CTM against STM by its own rules, without `--strip-punctuation`, "
            "`--utt2spk`, `--mode` or `--task translation`"
        )
    scores: dict[str, dict[str, Any]] = {}
    reports: dict[str, str] = {}
    if layout == Layout.CTM:
        scores, reports = score_by_sclite(hypotheses, references, glm, encoding)
    else:
        texts = read_transcripts(hypotheses, references, layout, mode, encoding)
        if task == Task.TRANSLATION or (task is None and layout == Layout.LINES):
            scores = score_translations(
                texts.hypotheses, texts.references, tokenize=tokenize.value, lowercase=lowercase
            )
        if task != Task.TRANSLATION:
            normalization = Normalization(
                case="lower" if lowercase else "keep", strip_punctuation=strip_punctuation
            )
            speakers = (
                {name: row.value for name, row in read_table(utt2spk).items()} if utt2spk else {}
            )
            rates, reports = score_transcripts(
                texts, [speakers.get(name, "") for name in texts.ids], normalization.apply
            )
            scores |= rates

    take_resamples(scores)
    if out:
        _write(reports | {"scores.json": json.dumps(scores, indent=1) + "\n"}, out)
    if as_json:
        print(json.dumps(scores, indent=1))
        return
    for name, found in scores.items():
        line = f"{name:<5}{found['value']:6.2f}  [{found['low']:.2f}, {found['high']:.2f}]"
        print(f"{line}  {found.get('signature', '')}".rstrip())
    print(reports.get("wer", ""), end="")


def _write(reports: dict[str, str], folder: Path) -> None:
    try:
        for name, text in reports.items():
            write_text(folder / name, text)
    except OSError as error:
        raise UserError(
            f"cannot write to {folder}: {error.strerror}. Name another `--out`."
        ) from None
