"""The model folder: weights, settings and assets, and nothing that ties it to a store."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

from seqmill.errors import UserError, check_format
from seqmill.families import find_family
from seqmill.families.family import Assets, Family, FamilySettings
from seqmill.files.atomic import link_or_copy, read_json, write_json
from seqmill.settings import checked
from seqmill.store.integrity import check_served

MODEL_FORMAT = 1
WEIGHTS_FILE = "model.safetensors"


class Inheritance(TypedDict):
    """What a training that starts from a model takes over."""

    vocabulary: dict[str, list[str]]
    """Assets, each with the steps that it serves."""
    sections: dict[str, Any]
    """Those that shaped the model, unless they name a file."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    family: Family
    sections: dict[str, Any]
    assets: Assets
    inheritance: Inheritance

    @classmethod
    def open(cls, path: Path) -> Self:
        check_served(path)
        stored = read_json(path / "model.json")
        if stored is None or not (path / WEIGHTS_FILE).is_file():
            raise UserError(
                f"{path} is no model folder: it needs model.json and {WEIGHTS_FILE}. "
                "A finished experiment has one at results/experiments/<name>/model."
            )
        check_format(stored.get("format"), MODEL_FORMAT, path)
        if lacking := {"family", "settings", "assets", "heritage"} - stored.keys():
            raise UserError(f"{path / 'model.json'} lacks `{min(lacking)}`. Copy the folder again.")
        assets = {name: path / name for name in stored["assets"]}
        if missing := [name for name, folder in assets.items() if not folder.is_dir()]:
            raise UserError(f"the model folder {path} lacks {missing[0]}/. Copy it whole.")
        family = find_family(stored["family"])
        return cls(path, family, stored["settings"], assets, stored["heritage"])

    def settings(self, decode: dict[str, Any] | None = None) -> FamilySettings:
        return checked(self.family.settings, self.sections | ({"decode": decode} if decode else {}))


def write_model_folder(
    path: Path,
    family: Family,
    settings: FamilySettings,
    weights: Path,
    assets: Assets,
    inheritance: Inheritance,
) -> None:
    # A real copy: if one of the two files is damaged, the other can replace it.
    shutil.copyfile(weights, path / WEIGHTS_FILE)
    for name, folder in assets.items():
        shutil.copytree(folder, path / name, copy_function=link_or_copy)
    description = {
        "format": MODEL_FORMAT,
        "family": family.name,
        "settings": settings.model_dump(mode="json", include=set(family.sections["package"])),
        "assets": sorted(assets),
        "heritage": inheritance,
    }
    write_json(path / "model.json", description)
