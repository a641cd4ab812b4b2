"""Transcribing audio files of any length. A long one is read from disk piece by piece."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile

from seqmill.data.audio.pauses import Cutting, levels_of
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.engine.trained.model import TrainedModel
from seqmill.files.audio import duration_of, mono_blocks, opened
from seqmill.files.matrices import is_matrix
from seqmill.progress import Progress, clock
from seqmill.search.search import Search
from seqmill.tasks.outputs import Output

BLOCK_S = 120
"""The seconds of audio that are held in memory at a time."""
MOST_PIECES_IN_A_BLOCK = 256


@dataclass
class Piece:
    """A whole file, or a stretch of a long one."""

    utterance: Utterance
    """Its `id` is the file's path. It has no `duration_s` if the file holds features."""
    is_last: bool = True
    file_s: float | None = None
    """The duration of the whole file, if it was cut into pieces."""


def transcribe(
    trained: TrainedModel, search: Search, paths: Iterable[str], cutting: Cutting | None
) -> Iterator[tuple[Piece, Output]]:
    """The pieces of all files in their order, each with its output. Every file has at least one."""
    folder, waiting = trained.folder, deque[Piece]()

    def utterances() -> Iterator[Utterance]:
        for path in paths:
            for piece in _pieces_of(path, cutting):
                waiting.append(piece)
                yield piece.utterance

    examples = folder.family.encode_items(utterances(), folder.settings(), folder.assets)
    progress = Progress("s of audio")
    for block in _blocks((waiting.popleft(), example) for example in examples):
        outputs = search.run(example for piece, example in block if not _is_silence(piece))
        for piece, _ in block:
            yield piece, Output("") if _is_silence(piece) else next(outputs)
        last = block[-1][0]
        if last.is_last:
            progress = Progress("s of audio")
        elif last.file_s:
            done_s = last.utterance.start_s + last.utterance.duration_s
            place = f"{last.utterance.id}  {clock(done_s)} of {clock(last.file_s)}"
            progress.advance(done_s / last.file_s, round(done_s), place)


def _is_silence(piece: Piece) -> bool:
    """Whether the piece is the empty placeholder for a long file that has only silence."""
    return piece.file_s is not None and not piece.utterance.duration_s


def _blocks(pairs: Iterable[tuple[Piece, Example]]) -> Iterator[list[tuple[Piece, Example]]]:
    block, seconds = [], 0.0
    for piece, example in pairs:
        block.append((piece, example))
        seconds += piece.utterance.duration_s
        if seconds >= BLOCK_S or len(block) == MOST_PIECES_IN_A_BLOCK:
            yield block
            block, seconds = [], 0.0
    if block:
        yield block


def _pieces_of(path: str, cutting: Cutting | None) -> Iterator[Piece]:
    source: Path | bytes = Path(path)
    # The file is compressed, holds features, or is invalid, in which case this raises an error.
    if not _is_plain_audio(path):
        source = Utterance.from_input(path).content
    whole = Utterance(path, recording=Path(path).stem)
    with whole.named_in_errors():
        if isinstance(source, Path) or not is_matrix(source):
            whole.duration_s = duration_of(source)
        if cutting and whole.duration_s > cutting.longest_s:
            yield from _cut(whole, source, cutting)
            return
    whole.content = source.read_bytes() if isinstance(source, Path) else source
    yield Piece(whole)


def _is_plain_audio(path: str) -> bool:
    try:
        return Path(path).is_file() and bool(soundfile.info(path))
    except (soundfile.SoundFileError, TypeError):
        return False


def _cut(whole: Utterance, source: Path | bytes, cutting: Cutting) -> Iterator[Piece]:
    with opened(source) as sound:
        rate = sound.samplerate
        levels = np.concatenate([levels_of(block, rate) for block in mono_blocks(sound, BLOCK_S)])
        spans = cutting.pieces(levels) or [(0.0, 0.0)]
        for number, (start_s, end_s) in enumerate(spans, 1):
            first = sound.seek(round(start_s * rate))
            count = max(1, round(end_s * rate) - first)
            samples, file = sound.read(count, "float32", always_2d=True), BytesIO()
            soundfile.write(file, samples, rate, "FLOAT", format="AU")
            utterance = Utterance(
                whole.id,
                recording=whole.recording,
                start_s=start_s,
                duration_s=min(end_s, whole.duration_s) - start_s,
                content=file.getvalue(),
            )
            yield Piece(utterance, number == len(spans), whole.duration_s)
