"""The vocabulary and settings that a training inherits from the model folder it starts from."""

import shutil
from pathlib import Path

from seqmill.data.part import Preparation
from seqmill.engine.trained.folder import Inheritance, ModelFolder
from seqmill.families.family import FamilySettings
from seqmill.settings import File, Settings, detach_files


class AssetCopy(Settings):
    folder: File


def copy_asset(settings: AssetCopy, inputs: object, out: Path) -> None:
    shutil.copytree(settings.folder.local, out, dirs_exist_ok=True, copy_function=shutil.copyfile)


def inheritance_of(settings: FamilySettings, vocabulary: dict[str, Preparation]) -> Inheritance:
    with_files = {role.partition(".")[0] for role in detach_files(settings)[1]}
    return {
        "vocabulary": {name: list(vocabulary[name].serves) for name in sorted(vocabulary)},
        "sections": settings.model_dump(
            mode="json", exclude={"train", "decode", "score", *with_files}
        ),
    }


def vocabulary_of(model: ModelFolder) -> dict[str, Preparation]:
    """The preparations that copy the model folder's vocabulary into the store."""
    vocabulary = model.inheritance["vocabulary"]
    return {name: asset_copy(model, name, tuple(serves)) for name, serves in vocabulary.items()}


def asset_copy(model: ModelFolder, name: str, serves: tuple[str, ...]) -> Preparation:
    folder = AssetCopy(folder=File(path=str(model.assets[name])))
    return Preparation("asset-copy", f"{__name__}:copy_asset", folder, reads=(), serves=serves)
