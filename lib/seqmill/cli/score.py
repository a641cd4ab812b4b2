"""`seqmill score`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from seqmill.cli.notes import notes_on_stderr
from seqmill.data.corpora.speech.tables import read_table
from seqmill.data.text.whisper_normalizers import NormalizerName, ScoreNormalization
from seqmill.errors import UserError
from seqmill.files.atomic import write_text
from seqmill.scoring.bootstrap import take_resamples
from seqmill.scoring.conventions import check_numbers, normalized
from seqmill.scoring.error_rates import fewest_edits, require_reference_words, sclite_edits
from seqmill.scoring.recognition import score_transcripts
from seqmill.scoring.sclite import needs_sclite, score_by_sclite, score_markup
from seqmill.scoring.settings import Tokenizer
from seqmill.scoring.transcripts import Layout, Mode, Transcripts, guess_layout, read_transcripts
from seqmill.scoring.translation import score_translations
from seqmill.tasks.task import Scores


def score(
    hypotheses: Annotated[Path, typer.Argument(help="The output of any system.")],
    references: Annotated[
        list[Path], typer.Argument(help="The references. Translation may have several files.")
    ],
    task: Annotated[
        Literal["translation", "speech"] | None,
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
    ] = "strict",
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Ignore case.")] = False,
    strip_punctuation: Annotated[
        bool, typer.Option("--strip-punctuation", help="Ignore punctuation in WER and CER.")
    ] = False,
    normalizer: Annotated[
        NormalizerName | None,
        typer.Option(
            help="One of Whisper's text normalizers, applied to both sides for WER and CER."
        ),
    ] = None,
    tokenize: Annotated[
        Tokenizer, typer.Option(help="sacreBLEU's tokenizer for BLEU. `auto` goes by the language.")
    ] = "auto",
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
    layout = layout or guess_layout(hypotheses, references[0], encoding)
    if len(references) > 1:
        if task == "speech" or layout != "lines":
            raise UserError("several references can be used only for translations in plain lines")
        task = "translation"
    if glm and layout != "ctm":
        raise UserError("`--glm` is for CTM against STM")
    has_own_rules = strip_punctuation or normalizer or utt2spk or mode != "strict"
    if layout == "ctm" and (has_own_rules or task == "translation"):
        raise UserError(
            "sclite scores CTM against STM by its own rules, without `--strip-punctuation`, "
            "`--normalizer`, `--utt2spk`, `--mode` or `--task translation`"
        )
    normalization = ScoreNormalization(
        case="lower" if lowercase else "keep",
        strip_punctuation=strip_punctuation,
        language=language,
        normalizer=normalizer,
    )
    scores: Scores = {}
    reports: dict[str, str] = {}
    with notes_on_stderr():
        if layout == "ctm":
            scores, reports = score_by_sclite(
                hypotheses, references[0], glm, encoding, lowercase=lowercase, language=language
            )
        else:
            texts = read_transcripts(hypotheses, references, layout, mode, encoding)
            if task == "translation" or (task is None and layout == "lines"):
                scores = score_translations(
                    texts.hypotheses,
                    texts.references,
                    tokenize=tokenize,
                    lowercase=lowercase,
                    more_references=texts.more_references,
                    language=language,
                )
            if task != "translation":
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
    strips = normalization.strip_punctuation or normalization.normalizer
    if layout == "trn" and needs_sclite(texts, punctuation_counts=not strips):
        if strips:
            option = "`--normalizer`" if normalization.normalizer else "`--strip-punctuation`"
            raise UserError(f"{option} would undo the alternatives `{{ a / b }}` of this TRN")
        return score_markup(texts, speakers, normalization)
    texts = normalized(texts, normalization)
    check_numbers(texts, normalization)
    align = sclite_edits if layout == "trn" else fewest_edits
    return score_transcripts(texts, speakers, align)


def _write(reports: dict[str, str], folder: Path) -> None:
    try:
        for name, text in reports.items():
            write_text(folder / name, text)
    except OSError as error:
        raise UserError(
            f"cannot write to {folder}: {error.strerror}. Name another `--out`."
        ) from None
