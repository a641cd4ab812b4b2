"""What releases up to 0.2.0 could get wrong in the overlap with the training data.

They also left out what a model's ancestors and members were trained on. That needs no check: such
a score job now has further inputs, and so a new address.
"""

from seqmill.engine.store.folder import SCORES_FILE, JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import (
    MOST_ITEMS,
    SOUND_FILE,
    Check,
    first_items,
)
from seqmill.files.atomic import read_json_object

MOST_BYTES = 4_000_000


def _of_scoring(folder: JobFolder, spec: JobSpec) -> str | None:
    shared = read_json_object(folder.out / SCORES_FILE)["overlap"]["count"]
    split, train = (folder.sibling(spec.inputs[role]) for role in ("parsed", "parsed.train"))
    if not shared or not (split.out / SOUND_FILE).is_file():
        return None
    sounds, trained_on = _sounds(split), set(_sounds(train))
    if sum(sound in trained_on for sound in sounds) == shared:
        return None
    return "it counted speech as overlap that shares only its transcript with train"


def _sounds(parsed: JobFolder) -> list[tuple[str, bytes]]:
    """Each utterance's transcript and sound. None at all if they are purged, or too many to read
    while planning."""
    path = parsed.out / SOUND_FILE
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        return []
    content, items = path.read_bytes(), first_items(parsed)
    places = ((item[1], *item[8][1:]) for item in items if len(items) < MOST_ITEMS)
    return [(text, content[offset : offset + size]) for text, offset, size in places]


CHECKS: dict[str, Check] = {"score": _of_scoring}
