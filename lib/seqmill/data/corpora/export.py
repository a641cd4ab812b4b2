"""A parsed split as JSON lines with named fields: the file behind the origin `{corpus, split}`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from seqmill.data.corpora.format import Item
from seqmill.settings import Settings

EXPORT_FILE = "items.jsonl"


def export_items(settings: Settings, inputs: Mapping[str, Iterable[Item]], out: Path) -> None:
    """`out` is the `work/out/` of a job in the store."""
    [items] = inputs.values()
    # This relative path reaches the job's result from the `out/` of any job. So a step can copy
    # lines into its own manifest, and the store can be moved.
    from_any_job = Path("../../..", *out.parts[-4:-2], "out")
    with (out / EXPORT_FILE).open("wb") as lines:
        for number, item in enumerate(items):
            fields = item.as_json()
            if exported := item.export_file():
                name = Path("audio", f"{number // 1000:04d}", f"{number:07d}{exported[0]}")
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                (out / name).write_bytes(exported[1])
                fields["audio_filepath"] = str(from_any_job / name)
            lines.write(msgspec.json.encode(fields) + b"\n")
