"""The class of a sentence, by BERT and its kin."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.alterations import Alteration
from seqmill.data.classes import Classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.pretrained.classes import class_names
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import quietly, transformers
from seqmill.data.pretrained.tokens import SEGMENT, Speller
from seqmill.errors import UserError
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import PretrainedModel, groups_of, text_inputs


@torch.no_grad()
def _harmless_padding(network: Any, speller: Speller) -> str | None:
    """The side on which padding changes no output, or None. It is found by trial, as tokenizers
    often state the wrong one. XLNet classifies by the last position, GPT-2 counts positions from
    the first, and FNet and ConvBERT mix the padding into the text on either side."""
    texts = ("a", "b c", "d e f", "g h i j k l m n")
    rows = [speller.read(text).ids % SEGMENT for text in texts]

    def logits(rows: list[np.ndarray], side: str) -> Tensor:
        with torch.random.fork_rng(devices=[]), quietly():
            return network(**text_inputs(rows, network.config.pad_token_id, side)).logits

    alone = torch.cat([logits([row], "right") for row in rows])  # [texts, classes]
    tolerance = 1e-3 * alone.std(dim=0).max() + 1e-6 * alone.abs().max()
    sides = ("right", "left")
    return next((s for s in sides if (logits(rows, s) - alone).abs().max() <= tolerance), None)


class ClassModel(PretrainedModel):
    length_fields = ("tokens",)
    labels_phrases = False

    def __init__(self, settings: Any, assets: Assets) -> None:
        pretrained, classes = Pretrained.of(assets), Classes(assets["classes"])
        pretrained.change_config(settings.model.config)
        config, tokenizer = pretrained.config, pretrained.tokenizer
        # A head that already has these classes keeps its order, whatever theirs is.
        own = [label.casefold() for label in class_names(config)]
        wanted = [name.casefold() for name in classes.names]
        is_same = sorted(own) == sorted(set(wanted)) == sorted(wanted)
        outputs = list(map(own.index, wanted)) if is_same else list(range(len(wanted)))
        config.id2label = dict(sorted(zip(outputs, classes.names, strict=True)))
        config.label2id = {name: index for index, name in config.id2label.items()}
        config.problem_type = "single_label_classification"
        if tokenizer.pad_token is None:  # GPT-2 has none, and finds a text's end by it.
            tokenizer.pad_token = tokenizer.eos_token
        config.pad_token_id = tokenizer.pad_token_id

        auto_class = transformers.AutoModelForSequenceClassification
        network, new = pretrained.network(auto_class, resized_head=True)
        speller, is_outline = Speller(pretrained), torch.get_default_device().type == "meta"
        side = None if is_outline else _harmless_padding(network, speller)
        if not (side or is_outline) and any(term.layer for term in settings.model.losses.values()):
            raise UserError(
                f"`model.losses`: {pretrained.name} cannot take padding, so a batch goes through "
                "it in parts, and a `layer` has no single output for it"
            )
        super().__init__(pretrained, network, new, settings)
        self.classes, self._outputs, self._padding_side = classes, outputs, side
        self.speller, self.tokenizer, self.preprocessors = speller, tokenizer, [tokenizer]
        self._reads_types = "token_type_ids" in inspect.signature(network.forward).parameters
        self._most_tokens = pretrained.most_tokens

    def match_units(self, first: Self) -> bool:
        own = dict(zip(self.classes.names, self._outputs, strict=True))
        if own.keys() != set(first.classes.names):
            return False
        self.classes, self._outputs = first.classes, [own[name] for name in first.classes.names]
        return True

    def prepare_export(self, settings: Any) -> list[str]:
        self.save_with_tokenizer(padding_side=self._padding_side or self.tokenizer.padding_side)
        if self._most_tokens:
            self.save_with_tokenizer(model_max_length=self._most_tokens)
        return []

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        return {"no label that the model knows": data.lengths("label") == 0}

    def texts(
        self, examples: Sequence[Example], may_pad: bool = True
    ) -> tuple[list[dict[str, Tensor]], list[int]]:
        """The inputs for each call of the network, and the order in which they hold the texts."""
        filler, side = self.network.config.pad_token_id, self._padding_side
        rows = [each["tokens"] if len(each["tokens"]) else np.array([filler]) for each in examples]
        groups, calls = groups_of(rows, may_pad and side is not None), []
        for group in groups:
            inputs = text_inputs([rows[index] for index in group], filler, side or "right")
            types = inputs["input_ids"] // SEGMENT
            inputs["input_ids"] %= SEGMENT
            if self._reads_types and types.any():
                inputs["token_type_ids"] = types
            calls.append(inputs)
        return calls, [index for group in groups for index in group]

    def logits(self, calls: list[dict[str, Tensor]]) -> Tensor:
        """[texts, classes]"""
        logits = torch.cat([self.call(**inputs).logits for inputs in calls])
        return logits[:, to_device(torch.tensor(self._outputs), logits.device)].float()

    def class_probabilities(self, examples: Sequence[Example]) -> list[np.ndarray]:
        calls, order = self.texts(examples, may_pad=not self.has_own_layers)
        rows = self.logits(to_device(calls, device_of(self))).softmax(1).cpu().numpy()
        return list(rows[np.argsort(order), None])

    def alterations(self, item: Tree) -> set[Alteration]:
        return self.speller.read(*item.sentences()).alterations

    def collate(self, examples: Sequence[Example]) -> Any:
        calls, order = self.texts(examples)
        return calls, torch.tensor([int(examples[index]["label"][0]) for index in order])

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        calls, labels = batch
        logits, count = self.logits(calls), len(labels)
        total = nn.functional.cross_entropy(logits, labels, reduction="sum")
        hits = (logits.argmax(dim=1) == labels).sum()
        return Loss(total, count, {"root_accuracy": (100 * hits, count)})
