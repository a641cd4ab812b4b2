"""The model folder: weights, settings and assets. It is self-contained, and works without a
store."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict

from seqmill.data.part import Assets
from seqmill.engine.store.integrity import WEIGHTS_FILE, check_served
from seqmill.errors import UserError, check_format
from seqmill.families import find_family
from seqmill.families.family import Family, FamilySettings
from seqmill.files.atomic import (
    link_or_copy,
    read_json,
    read_json_object,
    replacing,
    write_json,
    write_text,
)
from seqmill.files.streams import list_files
from seqmill.settings import (
    attach_files,
    checked,
    detach_files,
    detach_paths,
    merged,
    take_unhashed,
)

MODEL_FORMAT, ENSEMBLE_FORMAT, RESCORED_FORMAT = 1, 2, 3
RESCORER, RESCORING = "rescorer", "rescoring"
"""The subfolders with the model of `decode.rescore`, and with its weights."""
MEMBERS = "members"
"""The subfolder of an ensemble's folder that holds the members' folders: `1`, `2` and so on."""
DECODE_FILE = "decode.json"
"""The `decode` settings of the folder's experiment. Without it, the defaults apply."""
VIEWS = "views"
"""Experiments that differ only in `decode` share a package job. Each gets its own model folder in
this subfolder of the job, with hard links to the job's result and its own DECODE_FILE."""


class Inheritance(TypedDict):
    """What a training that starts from a model takes over."""

    vocabulary: dict[str, list[str]]
    """Assets, each with the steps that it serves."""
    sections: dict[str, Any]
    """The config sections that define the model, except those that name a file."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    family: Family
    sections: dict[str, Any]
    assets: Assets
    inheritance: Inheritance
    members: tuple["ModelFolder", ...] = ()
    """The members, if this is an ensemble. Its settings are then the first member's, as are the
    assets that were not tuned for it."""
    decoding: dict[str, Any] = field(default_factory=dict)
    """The sections with which its experiment decodes, without the values at their default."""
    files: dict[str, Path] = field(default_factory=dict)
    """Its copies of the files that the user's own settings name, by role."""
    is_rescored: bool = False

    @classmethod
    def open(cls, path: Path) -> Self:
        real = path.resolve()
        check_served(real.parent.with_name("out") if real.parent.name == VIEWS else path)
        folder = cls._open(path)
        if is_rescored := read_json(path / "model.json")["format"] == RESCORED_FORMAT:
            _assets_in(path, (RESCORER, RESCORING))
        return replace(folder, decoding=_read_decoding(path), is_rescored=is_rescored)

    @classmethod
    def _open(cls, path: Path) -> Self:
        stored = read_json(path / "model.json")
        if stored is not None:
            found = stored.get("format") if isinstance(stored, dict) else None
            check_format(found, RESCORED_FORMAT, path)
        if stored and MEMBERS in stored:
            members = [cls.open(path / MEMBERS / str(n + 1)) for n in range(stored[MEMBERS])]
            sections = members[0].sections | stored.get("settings", {})
            assets: Assets = {**members[0].assets, **_assets_in(path, stored.get("assets", ()))}
            return replace(
                members[0], path=path, sections=sections, assets=assets, members=tuple(members)
            )
        if stored is None or not (path / WEIGHTS_FILE).is_file():
            raise UserError(
                f"{path} is not a model folder: it needs model.json and {WEIGHTS_FILE}. A finished "
                "experiment has one at results/experiments/<name>/model."
            )
        if lacking := {"family", "settings", "assets", "heritage"} - stored.keys():
            raise UserError(f"{path / 'model.json'} lacks `{min(lacking)}`. Copy the folder again.")
        assets, family = _assets_in(path, stored["assets"]), find_family(stored["family"])
        files = _files_in(path, stored.get("files", {}))
        sections = attach_files(stored["settings"], files)
        return cls(path, family, sections, assets, stored["heritage"], files=files)

    def settings(self, decode: dict[str, Any] | None = None) -> FamilySettings:
        """The model's settings, with these changes to its `decode` section."""
        sections = merged(self.sections, self.decoding)
        return checked(self.family.settings, merged(sections, {"decode": decode} if decode else {}))


def _assets_in(path: Path, names: Sequence[str]) -> Assets:
    if missing := [name for name in names if not (path / name).is_dir()]:
        raise UserError(
            f"the model folder {path} lacks {missing[0]}/. Copy the whole folder again."
        )
    return {name: path / name for name in names}


def _read_decoding(folder: Path) -> dict[str, Any]:
    if not (path := folder / DECODE_FILE).exists():
        return {}
    stored = read_json_object(path)
    check_format(stored.get("format"), MODEL_FORMAT, path)
    return attach_files(stored["settings"], _files_in(folder, stored["files"]))


def _files_in(folder: Path, names: dict[str, str]) -> dict[str, Path]:
    paths = {role: folder / name for role, name in names.items()}
    for each in paths.values():
        list_files(each)  # It refuses a file that was not copied with the folder.
    return paths


def _copies_of(files: Mapping[str, Path], subfolder: str) -> tuple[dict[str, str], dict[str, Path]]:
    """Where each role's file goes in a model folder, and the original of each file to copy."""
    names, originals = {}, dict[str, Path]()
    for role, file in files.items():
        above = next(folder for folder in file.parents if folder.is_dir())  # Of a pattern.
        place = Path(subfolder, role)
        names[role] = str(place / file.relative_to(above))
        originals |= {str(place / path.relative_to(above)): path for path in list_files(file)}
    return names, originals


def _write_description(path: Path, description: dict[str, Any], files: Mapping[str, Path]) -> None:
    """Write model.json, and copy in the `files` that its settings name."""
    names, originals = _copies_of(files, "files")
    for name, original in originals.items():
        with replacing(path / name) as copy:
            shutil.copyfile(original, copy)
    settings = detach_paths(description["settings"], files)
    write_json(
        path / "model.json",
        description | {"settings": settings} | ({"files": names} if names else {}),
    )


def decoding_files(family: Family, sections: dict[str, Any]) -> dict[str, Path | str]:
    """What a model folder needs in order to decode with these sections: by its name in the folder,
    each file to copy or text to write. The files that the sections name must be local."""
    settings = checked(family.settings, sections)
    plain, files = detach_files(settings, sections=family.step_sections["decode"])
    take_unhashed(settings, plain)
    names, contents = _copies_of({role: file.local for role, file in files.items()}, "decode-files")
    description = {"format": MODEL_FORMAT, "settings": plain, "files": names}
    return contents | {DECODE_FILE: json.dumps(description, indent=1) + "\n"}


def write_decoding(folder: Path, family: Family, sections: dict[str, Any]) -> None:
    """Make the model folder decode with these sections. DECODE_FILE is written last."""
    for name, content in decoding_files(family, sections).items():
        if isinstance(content, str):
            write_text(folder / name, content)
        else:
            with replacing(folder / name) as copy:
                shutil.copyfile(content, copy)


def write_model_folder(
    path: Path,
    family: Family,
    settings: FamilySettings,
    weights: Path,
    assets: Assets,
    inheritance: Inheritance,
    files: Mapping[str, Path] | None = None,
) -> None:
    # A copy and not a hard link, so that if one file is damaged, the other can replace it.
    shutil.copyfile(weights, path / WEIGHTS_FILE)
    for name, folder in assets.items():
        shutil.copytree(folder, path / name, copy_function=link_or_copy)
    description = {
        "format": MODEL_FORMAT,
        "family": family.name,
        "settings": settings.model_dump(mode="json", include=set(family.step_sections["package"])),
        "assets": sorted(assets),
        "heritage": inheritance,
    }
    _write_description(path, description, files or {})


def copy_model_folder(model: ModelFolder, path: Path, weights: Path | None = None) -> None:
    """Copy a single model, perhaps with other weights, and without a rescorer. No link ties the
    copy to the original."""
    path.mkdir(parents=True, exist_ok=True)
    description = read_json(model.path / "model.json") | {"format": MODEL_FORMAT}
    packaged = model.family.step_sections["package"]  # In a bundle of 0.2.0, `decode` is there too.
    description["settings"] = {k: v for k, v in model.sections.items() if k in packaged}
    _write_description(path, description, model.files)
    shutil.copyfile(weights or model.path / WEIGHTS_FILE, path / WEIGHTS_FILE)
    for name, folder in model.assets.items():
        shutil.copytree(folder, path / name, copy_function=shutil.copyfile)


def share_model_folder(model: Path, path: Path, assets: Assets) -> None:
    """Give `path` hard links to the files of a stored model folder, with these assets instead of
    its own."""
    description = read_json(model / "model.json")
    if RESCORER in assets:  # It is no asset of the family, and no other model takes it over.
        description["format"] = RESCORED_FORMAT
    else:
        description["assets"] = sorted({*description.get("assets", ()), *assets})
    write_json(path / "model.json", description)
    parts = {each.name: each for each in model.iterdir() if each.name != "model.json"}
    for name, part in {**parts, **assets}.items():
        if part.is_dir():
            shutil.copytree(part, path / name, copy_function=link_or_copy)
        else:
            link_or_copy(part, path / name)


def write_ensemble_folder(path: Path, members: Sequence[tuple[ModelFolder, Path]]) -> None:
    """Write an ensemble's folder. `members` holds (model folder, weights file) for each member."""
    for number, (model, weights) in enumerate(members, 1):
        copy_model_folder(model, path / MEMBERS / str(number), weights)
    family = members[0][0].family.name
    write_json(
        path / "model.json", {"format": ENSEMBLE_FORMAT, "family": family, MEMBERS: len(members)}
    )


def different_vocabularies(first: str, other: str, asset: str) -> str:
    """Why two `models` cannot be combined."""
    return (
        f"`models`: `{first}` and `{other}` differ in their `{asset}`, so they do not predict the "
        "same things. Train them on the same data with the same settings for it, or let one "
        "`init_from` the other."
    )
