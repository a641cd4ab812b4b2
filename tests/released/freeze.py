"""python -m tests.released.freeze [family ...]

Writes a tiny finished project of each family to `<version>/<family>.tar.xz`. Run it once for a
release, and never again for that version: every later one must open these.
"""

import json
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from seqmill.families import FAMILIES
from tests.project import Project

PLACE = "/project"  # Stands for the folder in which the project was run.
LINES = {
    "transformer": ["one two", "", "ten nine eight"],
    "tree-lstm": ["superb film", "(_ (_ not) (_ good))", "plot"],
    "char-rnn": ["one", "four"],
}


def inputs_of(project, family):
    sounds = sorted(project.folder.glob("data/**/*dev*.wav"))[:3]
    return LINES.get(family) or [str(path.relative_to(project.folder)) for path in sounds]


def freeze(family, folder):
    project = Project.create(folder, family)
    project.config["tracking"] = {}
    project.snakemake()
    inputs = "".join(line + "\n" for line in inputs_of(project, family))
    expected = {
        "inputs": inputs,
        "outputs": project.command("predict", "base", stdin=inputs),
        "scores": project.scores(),
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1), encoding="utf-8")

    results = project.results
    shutil.rmtree(results / "store" / "code")
    for pattern in ("store/digests.json", "store/*/*/job.json", "store/*/*/log", "tracking/*.json"):
        for path in results.glob(pattern):
            path.write_bytes(path.read_bytes().replace(bytes(folder), PLACE.encode()))
    with closing(sqlite3.connect(results / "mlflow.db", isolation_level=None)) as database:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(change, (str(folder), PLACE))
        database.execute("VACUUM")

    archive = Path(__file__).parent / version("seqmill") / f"{family}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("config", "data", "results", "expected.json"):
            tar.add(folder / name, name)


if __name__ == "__main__":
    for name in sys.argv[1:] or FAMILIES:
        with TemporaryDirectory() as scratch:
            freeze(name, Path(scratch).resolve())
