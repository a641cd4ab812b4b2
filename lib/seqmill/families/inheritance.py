"""Bringing a model folder's vocabulary into the store, for a training that starts from it."""

import shutil
from pathlib import Path

from seqmill.families.family import Preparation
from seqmill.families.model_folder import ModelFolder
from seqmill.settings import File, Settings


class AssetCopy(Settings):
    folder: File


def copy_asset(settings: AssetCopy, inputs: object, out: Path) -> None:
    shutil.copytree(settings.folder.local, out, dirs_exist_ok=True, copy_function=shutil.copyfile)


def vocabulary_of(model: ModelFolder) -> dict[str, Preparation]:
    return {
        name: Preparation(
            "asset-copy",
            f"{__name__}:copy_asset",
            AssetCopy(folder=File(path=str(model.assets[name]))),
            reads=(),
            serves=tuple(serves),
        )
        for name, serves in model.vocabulary.items()
    }
