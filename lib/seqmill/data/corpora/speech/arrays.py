"""`feature-arrays`: the features of a whole corpus in one NumPy .npz file."""

from collections.abc import Iterator
from typing import Any
from zipfile import BadZipFile

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.format import Entry, SpeechFormat
from seqmill.data.corpora.speech.sources import InMemory
from seqmill.errors import UserError, did_you_mean
from seqmill.settings import File
from seqmill.wording import counted


class FeatureArrays(SpeechFormat):
    """All frames in one array, with a length and a label for each utterance."""

    audio_location = "in its file"

    file: File
    """The .npz file. It is read whole, so it must fit in memory."""
    features: str = "features"
    """The name of the array [frames, features], in which the utterances follow each other."""
    lengths: str = "lengths"
    """The name of the array of their numbers of frames."""
    labels: str = "labels"
    """The name of the array of their transcripts, or of numbers that stand for them."""
    label_texts: tuple[str, ...] = ()
    """The transcripts for which 0, 1, 2 and so on stand."""

    def entries(self, workspace: Workspace) -> Iterator[Entry]:
        from seqmill.files.matrices import to_npy  # Planning needs no numpy.

        path = self.file.local
        frames, lengths = self._array(self.features), self._array(self.lengths)
        texts = self._texts() if self.transcribed else [None] * lengths.size
        is_counts = lengths.ndim == 1 and lengths.dtype.kind in "iu" and (lengths >= 0).all()
        if not (is_counts and frames.ndim == 2 and frames.dtype.kind in "fiu"):
            raise UserError(
                f"{path}: `{self.features}` must hold numbers [frames, features] and "
                f"`{self.lengths}` counts [utterances], but they are {frames.dtype} {frames.shape} "
                f"and {lengths.dtype} {lengths.shape}."
            )
        if lengths.sum() != len(frames) or len(texts) != len(lengths):
            raise UserError(
                f"{path}: {counted(len(lengths), 'length adds', 'lengths add')} up to "
                f"{counted(int(lengths.sum()), 'frame')}, but the file has "
                f"{counted(len(texts), 'label')} and {counted(len(frames), 'frame')}. Write the "
                "arrays again."
            )
        for number, (end, length, text) in enumerate(
            zip(lengths.cumsum(), lengths, texts, strict=True)
        ):
            yield Entry(str(path), InMemory(to_npy(frames[end - length : end])), str(number), text)

    def _texts(self) -> list[Any]:
        labels = self._array(self.labels).ravel().tolist()
        if not self.label_texts:
            return [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
        texts = dict(enumerate(self.label_texts))
        if unknown := [label for label in labels if label not in texts]:
            raise UserError(
                f"{self.file.local}: found the label {unknown[0]!r}, but `label_texts` has entries "
                f"for 0 to {len(texts) - 1} only. Give it one for each label."
            )
        return [texts[label] for label in labels]

    def _array(self, name: str) -> Any:
        from numpy.lib.npyio import NpzFile

        try:
            with self.file.local.open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
                if name in arrays:
                    return arrays[name]
        except (OSError, ValueError, BadZipFile) as error:
            raise UserError(
                f"{self.file.local} cannot be read ({error}). Write it with numpy.savez, from "
                "arrays of numbers or strings."
            ) from None
        raise UserError(
            f"{self.file.local} has no array `{name}`. {did_you_mean(name, arrays.files)}"
        )
