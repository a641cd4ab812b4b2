"""One archive with all that somebody else needs to use an experiment, and to repeat it."""

import io
import json
import platform
import shlex
import tarfile
from collections.abc import Iterator, Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from seqmill.errors import UserError
from seqmill.files.atomic import read_json, replacing
from seqmill.files.streams import list_files
from seqmill.plan.excerpt import excerpt_of
from seqmill.plan.pipeline import Pipeline
from seqmill.plan.plan import Plan
from seqmill.reporting.code_changes import code_notices
from seqmill.reporting.links import SCORES_FORMAT, link_targets
from seqmill.reporting.scores import fresh_scores
from seqmill.steps.own import CODE_ROLE
from seqmill.store.code import git_commit, is_seqmills, source_files
from seqmill.store.folder import SCORES_FILE
from seqmill.store.freshness import Freshness
from seqmill.store.integrity import check_served
from seqmill.store.job import Job, with_ancestors
from seqmill.store.record import this_release

BUNDLE_FORMAT = 1

Contents = dict[str, Path | str]
"""A file to copy or a text to write, by its name in the archive."""

README = """# {name}

An experiment of seqmill {release}. Its outputs and scores are in `experiments/`. Run these commands
in this folder.

{prediction}To repeat the experiment, put the local files that `bundle.json` lists under `data` at
their paths. Data with an address is downloaded. The same file has the versions that were installed.

    snakemake --cores all all
"""
PREDICTION = """To use the model, which decodes as the experiment did:

    seqmill predict {model} INPUT

"""


def write_bundle(plan: Plan, name: str, archive: Path, project: Mapping[str, str]) -> list[str]:
    """Write the archive, and return warnings for the user. `project` holds the text of a new
    project's files, by name."""
    store, pipelines = Freshness(plan.results), plan.of_targets([name])
    results = [job for pipeline in pipelines for job in pipeline.results]
    if not all(store.is_fresh(job.address) for job in results):
        raise UserError(f"`{name}` is not finished. Run `snakemake --cores all {name}` first.")
    jobs = with_ancestors(results)
    code, warnings = _own_code(jobs)
    notices = code_notices(jobs, store)
    description = {
        "format": BUNDLE_FORMAT,
        "experiment": name,
        "seqmill": this_release(),
        "commit": git_commit(),
        "notices": notices,
        "settings": {each.variant.name: each.variant.parameters for each in pipelines},
        "data": list({json.dumps(each): each for each in _data(jobs, store)}.values()),
        "python": platform.python_version(),
        "packages": dict(sorted({each.name: each.version for each in distributions()}.items())),
    }
    model = shlex.quote(f"experiments/{pipelines[0].variant.name}/model")
    prediction = "" if pipelines[0].variant.keys.outputs else PREDICTION.format(model=model)
    contents: Contents = {
        **project,
        **code,
        "README.md": README.format(name=name, release=this_release(), prediction=prediction),
        "bundle.json": _as_json(description),
        "config/config.yaml": _as_yaml(excerpt_of(plan.checked, name)),
    }
    for pipeline in pipelines:
        files = _results(pipeline, store)
        contents |= {f"experiments/{pipeline.variant.name}/{k}": v for k, v in files.items()}
    _write_archive(archive, name, contents)
    return [*warnings, *notices]


def _results(pipeline: Pipeline, store: Freshness) -> Contents:
    scores = {"format": SCORES_FORMAT, "splits": fresh_scores(pipeline, store)}
    contents: Contents = {SCORES_FILE: _as_json(scores)}
    for name, target in link_targets(pipeline, store).items():
        if target.is_dir():
            check_served(target)
            contents |= {f"{name}/{path.relative_to(target)}": path for path in list_files(target)}
        elif target.is_file():
            contents[name] = target
    if isinstance(path := contents.get("model/model.json"), Path):
        model = read_json(path)
        model["settings"] = model.get("settings", {}) | pipeline.sections_of("decode")[0]
        contents["model/model.json"] = _as_json(model)
    return contents


def _own_code(jobs: list[Job]) -> tuple[Contents, list[str]]:
    """The user's modules and scripts, and a warning for each that is outside the project."""
    modules = source_files({module for job in jobs for module in job.modules})
    paths = [path for module, path in modules.items() if not is_seqmills(module)]
    for job in jobs:
        paths += [Path(file.path) for role, file in job.files.items() if role.startswith(CODE_ROLE)]
    code: Contents = {}
    warnings = []
    for path in dict.fromkeys(path.absolute() for path in paths):
        if "site-packages" in path.parts:  # An installed package, whose version bundle.json lists.
            continue
        if path.is_relative_to(Path.cwd()) and ".." not in path.parts:
            code[path.relative_to(Path.cwd()).as_posix()] = path
        else:
            warnings.append(f"{path} is outside the project, so it is not in the bundle")
    return code, warnings


def _data(jobs: list[Job], store: Freshness) -> Iterator[dict[str, Any]]:
    """Where each file that the jobs read came from, with its digest."""
    in_store = (store.results / "store").absolute()
    for job in jobs:
        origin = {key: value for key, value in job.settings.items() if isinstance(value, str)}
        if job.step == "download" and not job.files and not job.inputs:
            record = store.record(job.address)
            written = record.wrote if record else {}
            yield origin | {"sha256": {name: file["sha256"] for name, file in written.items()}}
        for role, file in job.files.items():
            path = Path(file.path)
            if not role.startswith(CODE_ROLE) and not path.is_relative_to(in_store):
                shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
                # A folder, or a list with its audio, has a digest that only seqmill computes.
                kind = "sha256" if path.is_file() and not file.listing else "digest"
                yield {"path": str(shown), kind: file.digest}


def _as_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def _as_yaml(value: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style, yaml.width = None, 100
    yaml.dump(json.loads(json.dumps(value)), text)  # Through JSON, so that it has no aliases.
    return text.getvalue()


def _write_archive(archive: Path, folder: str, contents: Contents) -> None:
    # Weights hardly compress, so a higher level would only take longer.
    with replacing(archive) as draft, tarfile.open(draft, "w:gz", compresslevel=1) as tar:
        for name, content in sorted(contents.items()):
            # A new entry, so that it has no owner and is never a link.
            entry = tarfile.TarInfo(f"{folder}/{name}")
            if isinstance(content, str):
                entry.size, entry.mtime = len(content.encode()), int(draft.stat().st_mtime)
                tar.addfile(entry, io.BytesIO(content.encode()))
                continue
            status = content.stat()
            entry.size, entry.mtime = status.st_size, int(status.st_mtime)
            entry.mode = 0o755 if status.st_mode & 0o100 else 0o644
            with content.open("rb") as file:
                tar.addfile(entry, file)
