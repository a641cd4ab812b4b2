"""Checkpoints. They are written atomically and verified when read, and only two are kept."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from torch import Tensor

from seqmill.errors import check_format
from seqmill.files.tensors import save_tensors

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 2
"""Format 2 only adds fields to the training's state, so both are read by the same code."""


@dataclass
class Checkpoint:
    tensors: dict[str, dict[str, Tensor]]
    """By owner (the model, the optimizer, the recurrent state), then by name."""
    facts: dict[str, Any]
    kept_epochs: list[int]
    """The epochs whose weights a training that resumes from here may still want."""


class Checkpoints:
    """A folder with the two newest checkpoints, and the epochs' weights that they refer to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.newest: Path | None = None
        self._kept_by_newest: list[int] = []

    def weights_of_epoch(self, epoch: int) -> Path:
        return self.folder / f"epoch-{epoch}.safetensors"

    def save(self, checkpoint: Checkpoint, updates: int, epochs: int) -> None:
        flat = {
            f"{owner}:{name}": tensor.cpu().contiguous()
            for owner, tensors in checkpoint.tensors.items()
            for name, tensor in tensors.items()
        }
        body = {"facts": checkpoint.facts, "kept_epochs": checkpoint.kept_epochs}
        note = {"format": CHECKPOINT_FORMAT, **body, "checksum": _checksum(flat, body)}
        path = self.folder / f"checkpoint-{updates:09d}-{epochs:05d}.safetensors"
        if path == self.newest:
            return
        save_tensors(path, flat, json.dumps(note))

        epochs_wanted = {*checkpoint.kept_epochs, *self._kept_by_newest}
        wanted = {path, self.newest, *map(self.weights_of_epoch, epochs_wanted)}
        for file in set(self.folder.iterdir()) - wanted:
            file.unlink()
        self.newest, self._kept_by_newest = path, checkpoint.kept_epochs

    def load_newest(self) -> Checkpoint | None:
        """The newest checkpoint that is undamaged, if there is one."""
        for path in sorted(self.folder.glob("checkpoint-*.safetensors"), reverse=True):
            checkpoint = read_checkpoint(path)
            if checkpoint and all(
                self.weights_of_epoch(n).is_file() for n in checkpoint.kept_epochs
            ):
                self.newest, self._kept_by_newest = path, checkpoint.kept_epochs
                return checkpoint
            log.warning(
                f"{path} is damaged, so training goes back to the checkpoint before it, or to the "
                "start"
            )
        return None


def read_checkpoint(path: Path) -> Checkpoint | None:
    """The checkpoint, or None if the file is missing or damaged."""
    if not path.is_file():
        return None
    try:
        with safe_open(path, "pt") as file:
            note = json.loads(file.metadata()["seqmill"])
            names = file.keys()
            flat = {name: file.get_tensor(name) for name in names}
        version, checksum = note.pop("format"), note.pop("checksum")
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError):
        return None
    check_format(version, CHECKPOINT_FORMAT, path)
    if checksum != _checksum(flat, note):
        return None
    tensors: dict[str, dict[str, Tensor]] = {}
    for key, tensor in flat.items():
        owner, _, name = key.partition(":")
        tensors.setdefault(owner, {})[name] = tensor
    return Checkpoint(tensors, **note)


def _checksum(tensors: dict[str, Tensor], body: dict[str, Any]) -> str:
    digest = xxhash.xxh3_64(json.dumps(body).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
