"""`seqmill score`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from seqmill.cli.notes import notes_on_stderr
from seqmill.data.corpora.speech.tables import read_table
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.scoring.transcripts import (
    Layout,
    Mode,
    Transcripts,
    guess_layout,
    read_by_line,
    read_transcripts,
)

Scores = dict[str, dict[str, Any]]


class Task(StrEnum):
    TRANSLATION = "translation"
    SPEECH = "speech"


class Normalizer(StrEnum):
    ENGLISH = "whisper-english"
    BASIC = "whisper-basic"


class Tokenizer(StrEnum):
    AUTO = "auto"
    MTEVAL = "13a"
    INTL = "intl"
    ZH = "zh"
    JA = "ja-mecab"
    KO = "ko-mecab"
    CHAR = "char"
    NONE = "none"


def score(
    hypotheses: Annotated[Path, typer.Argument(help="The output of any system.")],
    references: Annotated[
        list[Path], typer.Argument(help="The references. Translation may have several files.")
    ],
    task: Annotated[
        Task | None,
        typer.Option(
            help="`translation` for BLEU, chrF and TER, `speech` for WER and CER. By default, "
            "plain lines get both."
        ),
    ] = None,
    layout: Annotated[
        Layout | None,
        typer.Option(
            "--format",
            help="The files' layout: plain lines, Kaldi's `id text`, TRN's `text (id)`, or CTM "
            "against STM. By default, it is detected.",
        ),
    ] = None,
    mode: Annotated[
        Mode,
        typer.Option(
            help="What to do with an id that has no hypothesis: fail, skip it, or score it as "
            "empty."
        ),
    ] = Mode.STRICT,
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Ignore case.")] = False,
    strip_punctuation: Annotated[
        bool, typer.Option("--strip-punctuation", help="Ignore punctuation in WER and CER.")
    ] = False,
    normalizer: Annotated[
        Normalizer | None,
        typer.Option(
            help="One of Whisper's text normalizers, applied to both sides for WER and CER."
        ),
    ] = None,
    tokenize: Annotated[
        Tokenizer, typer.Option(help="sacreBLEU's tokenizer for BLEU. `auto` goes by the language.")
    ] = Tokenizer.AUTO,
    language: Annotated[
        str | None,
        typer.Option(help="The references' language code. By default, guessed from their script."),
    ] = None,
    utt2spk: Annotated[
        Path | None, typer.Option(help="Kaldi's utt2spk, for error rates by speaker.")
    ] = None,
    glm: Annotated[
        Path | None, typer.Option(help="NIST's GLM file of spelling rules, for CTM.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The encoding of files that are not Unicode.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A folder in which to write alignments, confusions and error rates by speaker."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Score any file of hypotheses against its references, with 95% confidence intervals."""
    from seqmill.scoring.bootstrap import take_resamples
    from seqmill.scoring.error_rates import require_reference_words
    from seqmill.scoring.sclite import score_by_sclite
    from seqmill.scoring.translation import score_translations

    layout = layout or guess_layout(hypotheses, references[0], encoding)
    if len(references) > 1:
        if task == Task.SPEECH or layout != Layout.LINES:
            raise UserError("several references can be used only for translations in plain lines")
        task = Task.TRANSLATION
    if glm and layout != Layout.CTM:
        raise UserError("`--glm` is for CTM against STM")
    if layout == Layout.CTM and (
        strip_punctuation
        or normalizer
        or utt2spk
        or mode != Mode.STRICT
        or task == Task.TRANSLATION
    ):
        raise UserError(
            "sclite scores CTM against STM by its own rules, without `--strip-punctuation`, "
            "`--normalizer`, `--utt2spk`, `--mode` or `--task translation`"
        )
    normalization = ScoreNormalization(
        case="lower" if lowercase else "keep",
        strip_punctuation=strip_punctuation,
        language=language,
        normalizer=normalizer.value if normalizer else None,
    )
    scores: Scores = {}
    reports: dict[str, str] = {}
    with notes_on_stderr():
        if layout == Layout.CTM:
            scores, reports = score_by_sclite(
                hypotheses, references[0], glm, encoding, lowercase=lowercase, language=language
            )
        else:
            more = None
            if len(references) > 1:
                heard, said, *others = read_by_line([hypotheses, *references], encoding)
                texts, more = Transcripts([], heard, said), list(zip(*others, strict=True))
            else:
                texts = read_transcripts(hypotheses, references[0], layout, mode, encoding)
            if task == Task.TRANSLATION or (task is None and layout == Layout.LINES):
                scores = score_translations(
                    texts.hypotheses,
                    texts.references,
                    tokenize=tokenize.value,
                    lowercase=lowercase,
                    more_references=more,
                    language=language,
                )
            if task != Task.TRANSLATION:
                rows = read_table(utt2spk, encoding) if utt2spk else {}
                speakers = [rows[name].value if name in rows else "" for name in texts.ids]
                try:
                    rates, reports = _error_rates(texts, speakers, layout, normalization)
                    scores |= rates
                except UserError as error:
                    if not scores:
                        raise
                    # Without `--task` these may well be translations, whose scores are right.
                    print(f"seqmill: there is no WER, because {error}", file=sys.stderr)
    if "wer" in scores:
        require_reference_words(scores)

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


def _error_rates(
    texts: Transcripts, speakers: list[str], layout: Layout, normalization: ScoreNormalization
) -> tuple[Scores, dict[str, str]]:
    from seqmill.scoring.conventions import check_numbers, normalized
    from seqmill.scoring.error_rates import fewest_edits, sclite_edits
    from seqmill.scoring.recognition import score_transcripts
    from seqmill.scoring.sclite import needs_sclite, score_markup

    strips = normalization.strip_punctuation or normalization.normalizer
    if layout == Layout.TRN and needs_sclite(texts, punctuation_counts=not strips):
        if strips:
            option = "`--normalizer`" if normalization.normalizer else "`--strip-punctuation`"
            raise UserError(f"{option} would undo the alternatives `{{ a / b }}` of this TRN")
        return score_markup(texts, speakers, normalization)
    texts = normalized(texts, normalization)
    check_numbers(texts, normalization)
    align = sclite_edits if layout == Layout.TRN else fewest_edits
    return score_transcripts(texts, speakers, align)


def _write(reports: dict[str, str], folder: Path) -> None:
    try:
        for name, text in reports.items():
            write_text(folder / name, text)
    except OSError as error:
        raise UserError(
            f"cannot write to {folder}: {error.strerror}. Name another `--out`."
        ) from None
