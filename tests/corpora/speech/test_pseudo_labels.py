import json
from collections import Counter

import pytest

from seqmill.data.corpora.speech.pseudo_labels import PseudoLabels
from seqmill.errors import UserError
from tests.sounds import write_manifest

LABELS = [("raw-0", "ab", 0.9), ("raw-1", "bc", 0.5), ("raw-2", "", 1.0), ("raw-3", "ca", 0.8)]


def part_of(folder, labels, **settings):
    manifest = write_manifest(folder, "raw", ["dab"] * 4)["manifest"]
    lines = (
        json.dumps(dict(zip(("id", "text", "confidence"), each, strict=True))) for each in labels
    )
    (folder / "labels.jsonl").write_text("\n".join(lines), encoding="utf-8")
    return PseudoLabels(manifest=folder / manifest, transcripts=folder / "labels.jsonl", **settings)


def test_confident_transcripts_take_the_place_of_the_manifests(tmp_path):
    skipped = Counter()
    kept = part_of(tmp_path, LABELS, min_confidence=0.8).read(skipped)
    assert [(each.id, each.text) for each in kept] == [("raw-0", "ab"), ("raw-3", "ca")]
    assert skipped.total() == 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[1:], "has `raw-0` where .*line 1 has `raw-1`"),
        (LABELS[:3], "has `raw-3` where `transcripts` has ended"),
        ([*LABELS, LABELS[0]], "has no more utterances where"),
    ],
)
def test_transcripts_of_other_audio_are_refused(tmp_path, labels, message):
    with pytest.raises(UserError, match=message):
        list(part_of(tmp_path, labels).read(Counter()))
