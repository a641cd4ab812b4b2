"""The class of a sentence, by BERT and its kin."""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.classes import Classes, write_classes
from seqmill.data.corpora.labelled.labels import number_of, plain_label
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import quietly, transformers
from seqmill.data.pretrained.tokens import SEGMENT, Speller, warn_once
from seqmill.errors import UserError
from seqmill.families.family import Assets
from seqmill.models.hardware.devices import to_device
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import PretrainedModel, groups_of, text_inputs
from seqmill.models.settings.pretrained import ClassSettings
from seqmill.models.settings.tree_lstm import ClassesJob
from seqmill.search.search import Output, Search
from seqmill.tasks.alterations import Alteration, alteration_files
from seqmill.wording import counted

HEAD = "ForSequenceClassification"


def encode_sentences(trees: Iterable[Tree], assets: Assets) -> Iterator[Example]:
    speller, classes = Speller(Pretrained.of(assets)), Classes(assets["classes"])
    told = set[Alteration]()
    for tree in classes.as_inputs(trees):
        label = [classes.index[root]] if (root := tree.labels[-1]) in classes.index else []
        tokens, alterations = speller.read(*tree.sentences())
        warn_once(alterations, told)
        yield {"tokens": tokens, "label": np.array(label, np.int32)}


def name_classes(job: ClassesJob, inputs: Mapping[str, Path], out: Path) -> None:
    """The classes of a model that is used as it is: its own, unless the experiment renames them."""
    pretrained = Pretrained(inputs["pretrained"])
    if not pretrained.has_head(HEAD):
        raise UserError(
            f"{pretrained.name} has not been trained to classify. Fine-tune it with `train.epochs` "
            "above 0, or name a fine-tuned model."
        )
    own = _labels_of(pretrained.config)
    names = list(job.classes or own)
    if len(names) != len(own):
        raise UserError(
            f"`classes` has {counted(len(names), 'label')}, but with `epochs: 0` it must name each "
            f"of the model's {len(own)} outputs, in their order: {', '.join(own)}"
        )
    numbers = list(map(number_of, names))
    scale = "places" if job.classes else None
    if None not in numbers and names == sorted(names, key=float):
        scale = "numbers"
    write_classes(out, names, scale, {scope: [0] * len(names) for scope in ("root", "all")})


def _labels_of(config: Any) -> list[str]:
    return [plain_label(str(config.id2label[index])) for index in range(config.num_labels)]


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

    def __init__(self, settings: ClassSettings, assets: Assets) -> None:
        pretrained, classes = Pretrained.of(assets), Classes(assets["classes"])
        pretrained.change_config(settings.model.config)
        config, tokenizer = pretrained.config, pretrained.tokenizer
        # A head that already has these classes keeps its order, whatever theirs is.
        own = [label.casefold() for label in _labels_of(config)]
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
        super().__init__(pretrained, network, new, settings)
        self.classes, self._outputs, self._padding_side = classes, outputs, side
        self.speller, self.tokenizer, self.preprocessors = speller, tokenizer, [tokenizer]
        self._reads_types = "token_type_ids" in inspect.signature(network.forward).parameters
        self._most_tokens = pretrained.most_tokens

    def prepare_export(self, settings: ClassSettings) -> list[str]:
        self.save_with_tokenizer(padding_side=self._padding_side or self.tokenizer.padding_side)
        if self._most_tokens:
            self.save_with_tokenizer(model_max_length=self._most_tokens)
        return []

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        return {"no label that the model knows": data.lengths("label") == 0}

    def texts(self, examples: Sequence[Example]) -> tuple[list[dict[str, Tensor]], list[int]]:
        """The inputs for each call of the network, and the order in which they hold the texts."""
        filler, side = self.network.config.pad_token_id, self._padding_side
        rows = [each["tokens"] if len(each["tokens"]) else np.array([filler]) for each in examples]
        groups, calls = groups_of(rows, may_pad=side is not None), []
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

    def collate(self, examples: Sequence[Example]) -> Any:
        calls, order = self.texts(examples)
        return calls, torch.tensor([int(examples[index]["label"][0]) for index in order])

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        calls, labels = batch
        logits, count = self.logits(calls), len(labels)
        total = nn.functional.cross_entropy(logits, labels, reduction="sum")
        hits = (logits.argmax(dim=1) == labels).sum()
        return Loss(total, count, {"root_accuracy": (100 * hits, count)})


@dataclass
class Classification(Output):
    probabilities: np.ndarray
    """[classes]"""


class Classifier(Search):
    model: ClassModel

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Classification]:
        calls, order = self.model.texts(examples)
        rows = self.model.logits(to_device(calls, self.device)).softmax(1).cpu().numpy()
        names = self.model.classes.names
        return [Classification(names[row.argmax()], row) for row in rows[np.argsort(order)]]

    def files(self, number: int, item: Tree, output: Classification) -> dict[str, str]:
        classes = self.model.classes
        rounded = [round(probability, 6) for probability in output.probabilities.tolist()]
        details: dict[str, object] = {
            "probabilities": dict(zip(classes.names, rounded, strict=True)),
            "labels": [output.text],
        }
        if classes.polarities.any():
            details["polarities"] = [int(classes.polarity_of(output.probabilities))]
        alterations = self.model.speller.read(*item.sentences()).alterations
        return {
            **super().files(number, item, output),
            "jsonl": json.dumps(details) + "\n",
            **alteration_files(number, alterations),
        }
