"""`seqmill align`: the times at which the words of a text are said in a recording."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqmill.data.audio.pauses import Cutting
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.scripts import lacks_word_spaces, split_unspaced
from seqmill.data.text.units import SPACE, Units
from seqmill.engine.trained.model import TrainedModel
from seqmill.engine.trained.recordings import transcribe
from seqmill.errors import UserError
from seqmill.files.lines import one_line, read_lines
from seqmill.models.ensemble import members_of
from seqmill.scoring.nist import TimedWord, ctm_lines
from seqmill.search.ctc.forced import Frames, align_labels
from seqmill.search.search import Search
from seqmill.tasks.recognition import Recognition
from seqmill.wording import counted

BATCH_FRAMES = 8000
PAUSE_IN_A_WORD = -10.0
"""Its log probability, against 0 for a pause between words."""


class _Word(NamedTuple):
    text: str
    """As the user wrote it."""
    first: int
    end: int
    """Its labels are these of the whole text's."""


class _FrameScores(Search):
    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> Any:
        return self.model.frame_scores(examples)


def aligned_ctm(trained: TrainedModel, audio: Path, text: Path, encoding: str | None) -> str:
    normalization = getattr(trained.folder.settings(), "text", Normalization())
    units = _ctc_units(trained)
    words, labels = _spelled(text, encoding, units, normalization)
    found = align_labels(np.array(labels), _frames_of(trained, units, audio))
    if found is None:
        raise UserError(
            f"the {counted(len(words), 'word')} of {text} cannot all be said in {audio}: the text "
            "is too long for the audio. Remove what is not spoken, and check that the two belong "
            "together."
        )
    timed = []
    for word in words:
        starts, ends, scores = found[word.first : word.end].T
        timed.append(TimedWord(word.text, starts[0], ends[-1], float(np.exp(scores.mean()))))
    # With a duration of 1, shares of the utterance are seconds.
    return ctm_lines(Utterance(str(audio), recording=audio.stem, duration_s=1), timed)


def _ctc_units(trained: TrainedModel) -> Units:
    model, family = members_of(trained.model)[0], trained.folder.family
    is_recognizer = issubclass(family.task, Recognition)
    if is_recognizer and "ctc" not in getattr(model, "heads", ["ctc"]):
        raise UserError("aligning needs CTC, and this model's `model.decoders` has no `ctc`")
    if not (is_recognizer and hasattr(model, "frame_scores") and hasattr(model, "units")):
        raise UserError(
            f"aligning needs a speech recogniser with CTC, and this `{family.name}` model is none. "
            "Use a `deepspeech2`, a `conformer` with a `ctc` head, or wav2vec2."
        )
    family.match_members(trained.model)
    return model.units


def _frames_of(trained: TrainedModel, units: Units, audio: Path) -> Iterator[Frames]:
    """No model writes a space at the end of a piece, so one frame stands for the pause there."""
    pause = np.array(
        [[*(0 if name == SPACE else -np.inf for name in units.names), PAUSE_IN_A_WORD]], np.float32
    )
    scorer = _FrameScores(trained.model, BATCH_FRAMES)
    for piece, emissions in transcribe(trained, scorer, [str(audio)], Cutting()):
        start_s, duration_s = piece.utterance.start_s, piece.utterance.duration_s
        if not duration_s:
            raise UserError(f"{audio} holds no sound, so its words have no times")
        assert isinstance(emissions, np.ndarray)
        if np.isnan(emissions).any():
            raise UserError("the model's probabilities are not finite, so its training diverged")
        edges = np.linspace(start_s, start_s + duration_s, len(emissions) + 1)
        yield emissions, np.column_stack([edges[:-1], edges[1:]])
        if not piece.is_last:
            yield pause, np.full((1, 2), edges[-1])


def _spelled(
    path: Path, encoding: str | None, units: Units, normalization: Normalization
) -> tuple[list[_Word], list[int]]:
    """The words that are said, which a dash is not, and the labels of them all."""
    lines = list(map(one_line, read_lines(path, encoding)))
    cut = split_unspaced if lacks_word_spaces(lines) else str.split
    space = [units.names.index(SPACE)] if SPACE in units.names else []
    words, labels = list[_Word](), list[int]()
    for number, line in enumerate(lines, 1):
        for place, word in (each for spaced in line.split() for each in enumerate(cut(spaced))):
            own = _spelling(word, units, normalization)
            if own is None:
                raise UserError(
                    f"{path}, line {number}: the model cannot spell `{word}`, as it lacks "
                    f"{_lacking(word, units, normalization)}. Write the word as it is said, in "
                    "the model's letters."
                )
            if not own:
                continue
            if labels and not place and not units.names[own[0]].startswith(SPACE):
                labels += space
            # A bare space is no part of the word's time.
            first = len(labels) + (own[:1] == space and len(own) > 1)
            labels += own
            words.append(_Word(word, first, len(labels)))
    if not words:
        raise UserError(f"{path} holds no words")
    return words, labels


def _forms(word: str, normalization: Normalization) -> Iterator[str]:
    """As the model's training text was normalised, and then in another case, without punctuation
    and without apostrophes."""
    for strips, apostrophe in ((normalization.strip_punctuation, "'"), (True, "'"), (True, "")):
        for case in (normalization.case, "lower", "upper"):
            rules = normalization.model_copy(update={"strip_punctuation": strips, "case": case})
            yield rules.apply(word).replace("'", apostrophe)


def _spelling(word: str, units: Units, normalization: Normalization) -> list[int] | None:
    for form in _forms(word, normalization):
        if not form:
            return []
        if labels := units.spelling(form):
            return labels
    return None


def _lacking(word: str, units: Units, normalization: Normalization) -> str:
    letters = (
        each for each in dict.fromkeys(word) if _spelling(each, units, normalization) is None
    )
    return " ".join(f"`{each}`" for each in letters) or "its letters in this mixture of cases"
