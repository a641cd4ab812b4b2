"""A model folder, opened for prediction."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from seqmill.engine.trained.folder import RESCORER, RESCORING, WEIGHTS_FILE, ModelFolder
from seqmill.engine.trained.network import load_model
from seqmill.errors import UserError
from seqmill.models.ensemble import Ensemble
from seqmill.search.search import Search


class TrainedModel:
    def __init__(
        self,
        folder: str | Path,
        device: str | torch.device = "cpu",
        decoding: dict[str, Any] | None = None,
    ) -> None:
        """`decoding` has an experiment's sections for decoding, which replace the folder's."""
        self.folder = ModelFolder.open(Path(folder))
        if decoding is not None:
            self.folder = replace(self.folder, decoding=decoding)
        models = [
            load_model(each.family, each.settings(), each.assets, each.path / WEIGHTS_FILE)
            for each in self.folder.members or [self.folder]
        ]
        self.model: Any = Ensemble(models) if self.folder.members else models[0]
        self.model.to(device).eval()

    def search(self, decode: dict[str, Any]) -> Search:
        """The experiment's search, with these changes to `decode`. Each must take effect."""
        folder, family = self.folder, self.folder.family
        is_rescored = folder.is_rescored and "rescore" not in decode
        if decode.get("rescore") is not None:
            raise UserError("`rescore` can only be turned off here, with `rescore=null`")
        decode = {key: value for key, value in decode.items() if key != "rescore"}
        before = dict(getattr(folder.settings(), "decode", ()))
        for key in family.decode_for_files:
            if key in before and decode.get(key):
                raise UserError(
                    f"`{key}` cannot take effect here, as `predict` gives one output for each "
                    f"input. An experiment with `models` and `decode.{key}` writes more than that."
                )
        # The experiment's n-best list is not wanted here, and must not rule out a narrower beam.
        has_list = "nbest" in family.decode_for_files and before.get("nbest")
        if "beam" in decode and has_list and not is_rescored:
            decode = decode | {"nbest": None}
        search = family.build_search(self.model, folder.settings(decode), folder.assets)
        for key, reason in search.ignored.items():
            if key in decode and decode[key] != before[key]:
                raise UserError(f"`{key}` has no effect, as {reason}")
        if is_rescored:  # Named and not imported, as it is no part of a first pass's code.
            rescored = resolve_name("seqmill.engine.trained.rescorer:RescoredSearch")
            return rescored(search, folder.path / RESCORER, folder.path / RESCORING)
        return search

    def predict(self, inputs: Iterable[Any], **decode: Any) -> list[str]:
        """One output per input. Keywords, such as `beam`, change the experiment's `decode`."""
        if isinstance(inputs, str | Path):
            raise UserError("`predict` takes a list of inputs: write `predict([text])`")
        return list(self.outputs(inputs, decode))

    def outputs(self, inputs: Iterable[Any], decode: dict[str, Any]) -> Iterator[str]:
        """Like `predict`, but streams its inputs and outputs, so they need not fit in memory."""
        family = self.folder.family
        items = map(family.item.from_input, inputs)
        examples = family.encode_items(items, self.folder.settings(), self.folder.assets)
        return (output.text for output in self.search(decode).run(examples))
