"""`pseudo-labels`: untranscribed audio with a model's transcripts of it."""

from collections.abc import Iterator
from itertools import zip_longest

import msgspec

from seqmill.data.corpora.format import Workspace
from seqmill.data.corpora.speech.format import Entry
from seqmill.data.corpora.speech.manifest import Manifest
from seqmill.errors import UserError
from seqmill.files.records import read_records
from seqmill.settings import File, Proportion

EXAMPLE = '{"id": "utterance-1", "text": "hello", "confidence": 0.9}'


class _Label(msgspec.Struct):
    id: str | int
    text: str
    confidence: float


class PseudoLabels(Manifest):
    """The utterances that a model has transcribed with enough confidence."""

    manifest: File
    """The audio: the split that was decoded, as `{corpus, split}`."""
    transcripts: File
    """A recogniser's transcripts of it, as `{experiment, output: <split>.jsonl}`: objects with
    `id`, `text` and `confidence`, in the order of the audio."""
    min_confidence: Proportion = 0.0
    """Leave out the utterances below this. Empty transcripts are always left out."""

    def entries(self, workspace: Workspace) -> Iterator[Entry]:
        labels = read_records(self.transcripts.local, self.encoding, _Label, EXAMPLE)
        for entry, found in zip_longest(super().entries(workspace), labels):
            if entry is None or found is None or entry.id != str(found[1].id):
                heard = f"`{entry.id}`" if entry else "no more utterances"
                written = f"{found[0]} has `{found[1].id}`" if found else "`transcripts` has ended"
                raise UserError(
                    f"`manifest` has {heard} where {written}. Both must be of the same split."
                )
            label = found[1]
            if label.text.strip() and label.confidence >= self.min_confidence:
                entry.text = label.text
                yield entry
            else:
                workspace.skipped["empty or below `min_confidence`"] += 1
