"""One model folder from the `models` of an experiment: an epoch, an average or an ensemble."""

from collections.abc import Sequence
from pathlib import Path

from safetensors import safe_open

from seqmill.engine.store.digests import sha256
from seqmill.engine.trained.folder import (
    WEIGHTS_FILE,
    ModelFolder,
    copy_model_folder,
    different_vocabularies,
    write_ensemble_folder,
)
from seqmill.engine.trained.network import load_model
from seqmill.errors import UserError
from seqmill.files.streams import list_files
from seqmill.files.tensors import save_tensors
from seqmill.models.weights import mean_weights
from seqmill.training.result import write_epoch_weights

Member = tuple[str, ModelFolder, Path | None, int | None]
"""(name, model folder, training result, epoch). The last two are None without `@<epoch>`."""


def combine_models(members: Sequence[Member], average: bool, scratch: Path, out: Path) -> None:
    first_name, first = members[0][:2]
    models = []
    for number, (name, model, training, epoch) in enumerate(members):
        for asset in first.inheritance["vocabulary"] if number else ():
            if not average and asset in first.family.compared_by_search:
                continue
            if _content(first.assets[asset]) != _content(model.assets[asset]):
                raise UserError(different_vocabularies(first_name, name, asset))
        weights = model.path / WEIGHTS_FILE
        if training and epoch:
            weights = scratch / f"{number}.safetensors"
            try:
                write_epoch_weights(training, epoch, weights)
            except UserError as error:
                raise UserError(f"`{name}`: {error}") from None
        models.append((model, weights))

    if average:
        mean = scratch / WEIGHTS_FILE
        save_tensors(mean, mean_weights(_with_the_same_names(models, scratch)))
        copy_model_folder(first, out, mean)
    elif len(models) == 1:
        copy_model_folder(first, out, models[0][1])
    else:
        write_ensemble_folder(out, models)


def _with_the_same_names(models: Sequence[tuple[ModelFolder, Path]], scratch: Path) -> list[Path]:
    """A weights file for each model, all with the same tensor names. A fine-tuned model stores only
    the tensors that it has trained, so the others are filled in from its pretrained weights."""
    paths, stored = [], []
    for _, path in models:
        with safe_open(path, "pt") as file:
            stored.append(set(file.keys()))
    names = set().union(*stored)
    for number, (model, path) in enumerate(models):
        if stored[number] != names:
            whole = load_model(model.family, model.settings(), model.assets, path).state_dict()
            path = scratch / f"whole-{number}.safetensors"
            save_tensors(path, {name: whole[name] for name in names})
        paths.append(path)
    return paths


def _content(folder: Path) -> dict[Path, str]:
    return {path.relative_to(folder): sha256(path) for path in list_files(folder)}
