"""The files of an MLflow run: its model, its outputs, and copies that the UI can preview."""

import json
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlparse

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException

from seqmill.data.corpora.splits import ParsedSplit
from seqmill.engine.store.context import JobContext
from seqmill.engine.trained.folder import RESCORER, write_decoding
from seqmill.errors import UserError
from seqmill.files.atomic import link_or_copy, write_json, write_text
from seqmill.results.mlflow.runs import TrackedVariant
from seqmill.scoring.decoded import read_outputs
from seqmill.tasks.outputs import FIRST_PASS

MODEL_TAG = "seqmill.logged_model"
TABLES_TAG = "mlflow.loggedArtifacts"
"""The UI shows a JSON file as a table if this tag lists it."""
TABLE_ROWS = 5000
"""The browser loads a table whole, so it holds only the first items of a large split."""


def local_path(uri: str) -> Path | None:
    address = urlparse(uri)
    return Path(unquote(address.path)) if address.scheme in ("", "file") else None


class RunArtifacts:
    def __init__(self, client: MlflowClient, run: Any, variant: TrackedVariant) -> None:
        self._client, self._run, self._variant = client, run, variant
        self._run_id, self._local = run.info.run_id, local_path(run.info.artifact_uri)
        self._tables = json.loads(run.data.tags.get(TABLES_TAG, "[]"))
        self._model: Any = None

    @property
    def model_id(self) -> str | None:
        return self._model.model_id if self._model else None

    def open_logged_model(self, parameters: dict[str, str]) -> None:
        """Find or create the run's entry on the Models page. `send_model` gives it its files."""
        client, tags = self._client, self._run.data.tags
        if MODEL_TAG in tags:
            self._model = self._find_logged_model()
            return
        name = re.sub(r"""[/:.%"']""", "_", self._variant.run["name"])  # MLflow refuses these.
        source = {key: value for key, value in tags.items() if key.startswith("mlflow.source.")}
        try:
            self._model = client.create_logged_model(
                self._run.info.experiment_id, name, self._run_id, source, parameters
            )
        except MlflowException as error:
            if error.get_http_status_code() != 404:
                raise
            return  # A server before MLflow 3 has no logged models. The run still gets `model/`.
        client.set_tag(self._run_id, MODEL_TAG, self._model.model_id)
        client.log_outputs(self._run_id, [LoggedModelOutput(self._model.model_id, step=0)])

    def delete_logged_model(self) -> None:
        """Take it off the Models page, unless someone has registered it."""
        model = self._find_logged_model()
        if model and not self._client.search_model_versions(f"run_id = '{self._run_id}'"):
            self._client.delete_logged_model(model.model_id)

    def _find_logged_model(self) -> Any:
        """None if there is none, or if a user has deleted it. It then stays deleted."""
        if MODEL_TAG not in self._run.data.tags:
            return None
        try:
            return self._client.get_logged_model(self._run.data.tags[MODEL_TAG])
        except MlflowException as error:
            if error.get_http_status_code() != 404:
                raise
            return None

    def send_folder(self, folder: Path, place: str) -> None:
        if not self._local:
            self._client.log_artifacts(self._run_id, str(folder), place)
            return
        for path in filter(Path.is_file, folder.rglob("*")):
            copy = self._local / place / path.relative_to(folder)
            copy.unlink(missing_ok=True)  # An earlier copy is read-only, as results are.
            copy.parent.mkdir(parents=True, exist_ok=True)
            # Many runs share a pretrained model, which can be fetched again if it is damaged.
            is_pretrained = path.parent.name in ("pretrained", RESCORER)
            (link_or_copy if is_pretrained else shutil.copyfile)(path, copy)

    def send_model(self, folder: Path) -> None:
        """As the run's artifact `model`, and as its logged model if it has one."""
        with TemporaryDirectory() as scratch:
            description = Path(scratch)
            self._describe_model(description)
            for part in (folder, description):
                self.send_folder(part, "model")
            if not self._model:
                return
            logged = local_path(self._model.artifact_location)
            if self._local and logged:  # Hard links, so that the weights take their room once.
                shutil.rmtree(logged, ignore_errors=True)
                shutil.copytree(self._local / "model", logged, copy_function=link_or_copy)
            else:
                for part in (folder, description):
                    self._client.log_model_artifacts(self._model.model_id, str(part))
        self._client.finalize_logged_model(self._model.model_id, "READY")

    def _describe_model(self, out: Path) -> None:
        """Write the files that make a model folder a pyfunc, which decodes as its run did."""
        flavor = {
            "loader_module": "seqmill.pyfunc",
            "python_version": platform.python_version(),
            "config": {"decode": {} if self._add_decoding(out) else self._variant.run["decode"]},
        }
        ids = {"run_id": self._run_id} | ({"model_id": self.model_id} if self._model else {})
        write_json(
            out / "MLmodel",
            ids | {"artifact_path": "model", "flavors": {"python_function": flavor}},
        )
        family = self._variant.family
        extra = f"[{family.extra}]" if family and family.extra else ""
        write_text(out / "requirements.txt", f"seqmill{extra}>={version('seqmill')}\n")

    def _add_decoding(self, out: Path) -> bool:
        """False if the family, or a file that `decode` names, is not to be had here."""
        variant = self._variant
        for address in variant.run["decoded"].values():
            spec = variant.store.folder(address).last_spec()
            folder = variant.store.folder(spec.inputs.get(FIRST_PASS, address) if spec else address)
            if variant.family and (spec := folder.last_spec()):
                with suppress(UserError):
                    write_decoding(
                        out, variant.family, JobContext(folder, spec).settings["sections"]
                    )
                    return True
        return False

    def send_previews(self, decoded: Path, split: str) -> None:
        """`test.hyp.txt` and so on, and `test.table.json`. The UI previews a file only if it knows
        its extension, and Compare lists only the files at the top of a run's artifacts."""
        with TemporaryDirectory() as scratch:
            for path in filter(Path.is_file, decoded.iterdir()):
                name = f"{split}.{path.name.removesuffix('.txt')}.txt"
                shutil.copyfile(path, Path(scratch, name))
            entry = {"path": f"{split}.table.json", "type": "table"}
            if rows := list(islice(self._rows(decoded, split), TABLE_ROWS)):
                # The form that `log_table` writes. That call would append to an earlier table.
                columns = list(dict.fromkeys(column for row in rows for column in row))
                data = [[row.get(column, "") for column in columns] for row in rows]
                write_json(Path(scratch, entry["path"]), {"columns": columns, "data": data})
            self._client.log_artifacts(self._run_id, scratch)
        if rows and entry not in self._tables:
            self._tables.append(entry)
            self._client.set_tag(self._run_id, TABLES_TAG, json.dumps(self._tables))

    def _rows(self, decoded: Path, split: str) -> Iterator[dict[str, str]]:
        """Each item with its output. There are none if the parsed split was purged."""
        variant, store = self._variant, self._variant.store
        spec = store.folder(variant.run["decoded"][split]).last_spec()
        parsed = spec and spec.inputs.get("parsed", spec.inputs.get("parsed.items"))
        if not (variant.family and parsed and store.is_fresh(parsed)):
            return
        items = ParsedSplit(store.folder(parsed).out, variant.family.item)
        for number, (item, output) in enumerate(zip(items, read_outputs(decoded), strict=False), 1):
            texts = list(item.shown().values())  # The input, if it is text, then the answer.
            has_reference = texts and split in variant.run["scored"]
            reference = {"reference": texts.pop()} if has_reference else {}
            source = {"source": "\n".join(texts)} if texts else {}
            name = str(getattr(item, "id", None) or number)
            yield {"id": name, **source, **reference, "output": output}
