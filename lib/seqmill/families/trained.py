"""A model folder, opened for prediction."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from seqmill.errors import UserError
from seqmill.families.model_folder import WEIGHTS_FILE, ModelFolder
from seqmill.families.search import Search
from seqmill.networks.model import Model
from seqmill.networks.weights import load_weights


class TrainedModel:
    def __init__(self, folder: str | Path, device: str | torch.device = "cpu") -> None:
        self.folder = ModelFolder.open(Path(folder))
        weights = self.folder.path / WEIGHTS_FILE
        with torch.random.fork_rng(devices=[]):  # The caller's random numbers stay as they were.
            self.model: Model = self.folder.family.build_model(
                self.folder.settings(), self.folder.assets
            )
        load_weights(self.model, load_file(weights), weights)
        self.model.to(device).eval()

    def search(self, decode: dict[str, Any]) -> Search:
        settings = self.folder.settings(decode)
        return self.folder.family.build_search(self.model, settings, self.folder.assets)

    def predict(self, inputs: Iterable[Any], **decode: Any) -> list[str]:
        """One output per input. Keywords are settings of the `decode` section, such as `beam`."""
        if isinstance(inputs, str | Path):
            raise UserError("`predict` takes a list of inputs: write `predict([text])`")
        return list(self.outputs(inputs, decode))

    def outputs(self, inputs: Iterable[Any], decode: dict[str, Any]) -> Iterator[str]:
        """As `predict`, for more inputs than memory holds."""
        family = self.folder.family
        items = map(family.item.from_input, inputs)
        examples = family.encode_items(items, self.folder.settings(), self.folder.assets)
        return (output.text for output in self.search(decode).run(examples))
