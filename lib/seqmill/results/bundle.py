"""One archive with all that somebody else needs to use an experiment, and to repeat it."""

import io
import json
import platform
import re
import shlex
import tarfile
from collections.abc import Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from seqmill.engine.plan.checks.bundled_data import (
    BUNDLE_FORMAT,
    Entry,
    data_of,
    is_installed,
    is_left_out,
    is_own_script,
    opened_files,
)
from seqmill.engine.plan.excerpt import excerpt_of
from seqmill.engine.plan.jobs.pipeline import Pipeline
from seqmill.engine.plan.plan import Plan
from seqmill.engine.steps.download import BUNDLE_FILE, commit_of
from seqmill.engine.store.code.fingerprints import git_commit, source_files
from seqmill.engine.store.code.release import this_release
from seqmill.engine.store.folder import SCORES_FILE
from seqmill.engine.store.freshness import Freshness
from seqmill.engine.store.integrity import check_served
from seqmill.engine.store.job import CODE_ROLE, Job, with_ancestors
from seqmill.engine.trained.folder import decoding_files
from seqmill.errors import UserError
from seqmill.files.atomic import replacing
from seqmill.files.streams import list_files
from seqmill.results.links import SCORES_FORMAT, link_targets
from seqmill.results.links.model_folders import decoding_of
from seqmill.results.scores import fresh_scores
from seqmill.results.status.releases import release_notices

Contents = dict[str, Path | str]
"""A file to copy or a text to write, by its name in the archive."""

README = """# {name}

Made with seqmill {release}. The outputs and scores are in `experiments/`. Run these commands
in this folder.

{prediction}To repeat it all, put the local files that `bundle.json` lists under `data` at
their paths. Data with an address is downloaded. Data with another checksum is refused. The same
file has the versions that were installed.

    snakemake --cores all all
"""
PREDICTION = """To use a model, which decodes as its experiment did:

    seqmill predict {model} INPUT

"""


def write_bundle(
    plan: Plan, names: list[str], archive: Path, project: Mapping[str, str]
) -> list[str]:
    """Write the archive, and return warnings for the user. `project` holds the text of a new
    project's files, by name."""
    store, pipelines = Freshness(plan.results), plan.of_targets(names)
    results = [job for pipeline in pipelines for job in pipeline.results]
    for name in names:
        if name in plan.undecided or not all(
            store.is_fresh(j.address) for j in plan.jobs_of([name])
        ):
            raise UserError(f"`{name}` is not finished. Run `snakemake --cores all {name}` first.")
    name = names[0] if len(names) == 1 else re.sub(r"\.(tar\.gz|tgz)$", "", archive.name)
    jobs = with_ancestors(results)
    data = list({json.dumps(each): each for each in data_of(jobs, plan.results)}.values())
    notices = release_notices(jobs, store)
    description = {
        "format": BUNDLE_FORMAT,
        "experiments": names,
        "seqmill": this_release(),
        "commit": git_commit(),
        "notices": notices,
        "settings": {each.variant.name: each.variant.parameters for each in pipelines},
        "data": data,
        "python": platform.python_version(),
        "packages": dict(sorted({each.name: each.version for each in distributions()}.items())),
    }
    models = (f"experiments/{each.variant.name}/model" for each in pipelines if each.has_model)
    prediction = next((PREDICTION.format(model=shlex.quote(each)) for each in models), "")
    config = _with_commits(excerpt_of(plan, names), data)
    contents: Contents = {
        **project,
        **_own_code(jobs, plan.results),
        "README.md": README.format(name=name, release=this_release(), prediction=prediction),
        BUNDLE_FILE: _without_logins(_as_json(description)),
        "config/config.yaml": _without_logins(_as_yaml(config)),
    }
    for pipeline in pipelines:
        files = _results(pipeline, store)
        contents |= {f"experiments/{pipeline.variant.name}/{k}": v for k, v in files.items()}
    _write_archive(archive, name, contents)
    return notices


def _results(pipeline: Pipeline, store: Freshness) -> Contents:
    scores = {"format": SCORES_FORMAT, "splits": fresh_scores(pipeline, store)}
    contents: Contents = {SCORES_FILE: _as_json(scores)}
    for name, target in link_targets(pipeline, store).items():
        if target.is_dir():
            check_served(target)
            contents |= {f"{name}/{path.relative_to(target)}": path for path in list_files(target)}
        elif target.is_file():
            contents[name] = target
    if "model/model.json" in contents:
        decoding = decoding_files(pipeline.variant.family, decoding_of(pipeline, store))
        contents |= {f"model/{name}": content for name, content in decoding.items()}
    return contents


def _own_code(jobs: list[Job], results: Path) -> Contents:
    """The user's modules and scripts. A module goes where Python finds it by its name, wherever it
    lies now. Installed packages are only listed, and so are a step's files outside the project."""
    code: Contents = {
        path.as_posix(): path for path in opened_files(jobs, results) if is_own_script(path)
    }
    for job in jobs:
        for role, file in job.files.items():
            path = Path(file.path)
            if role.startswith(CODE_ROLE) and not (is_left_out(path) or is_installed(path)):
                code[path.relative_to(Path.cwd()).as_posix()] = path
    for module, path in source_files({name for job in jobs for name in job.modules}).items():
        if not is_installed(path):
            ending = "/__init__.py" if path.stem == "__init__" else ".py"
            code[module.replace(".", "/") + ending] = path
    return code


def _with_commits(written: Any, data: list[Entry]) -> Any:
    """The config, with the commit that was fetched as the `revision` of each file from the hub.

    A sweep's values name its variants, so an experiment that sweeps such files stays as it is. The
    commits in `bundle.json` apply to it all the same.
    """
    if isinstance(written, list):
        return [_with_commits(each, data) for each in written]
    if not isinstance(written, dict) or re.search(
        r'\b(hf|revision)":', json.dumps(written.get("sweep"))
    ):
        return written
    address = written.get("hf"), written.get("revision")
    commits = {
        commit_of(entry["sha256"])
        for entry in data
        if "hf" in entry and (entry["hf"], entry.get("revision")) == address
    }
    if len(commits) == 1 and None not in commits:
        return written | {"revision": commits.pop()}
    return {key: _with_commits(value, data) for key, value in written.items()}


def _without_logins(text: str) -> str:
    """Remove `user:password@` from each address."""
    return re.sub(r"""(https?://)[^/\s"']+@""", r"\1", text)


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
