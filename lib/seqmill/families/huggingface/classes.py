"""The class of a sentence, by BERT and its kin."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.corpora.labelled.labels import number_of, plain_label
from seqmill.corpora.labelled.tree import Tree
from seqmill.encoded.dataset import Dataset, Example, Windows
from seqmill.errors import UserError
from seqmill.families.family import Assets
from seqmill.families.huggingface.library import transformers
from seqmill.families.huggingface.model import PretrainedModel, text_inputs, token_ids
from seqmill.families.huggingface.pretrained import Pretrained
from seqmill.families.huggingface.settings import ClassSettings
from seqmill.families.search import Output, Search
from seqmill.families.tree_lstm.classes import Classes, write_classes
from seqmill.families.tree_lstm.settings import ClassesJob
from seqmill.networks.devices import to_device
from seqmill.networks.model import Loss
from seqmill.text.words import spelling
from seqmill.wording import counted

HEAD = "ForSequenceClassification"
_NEEDLESS_SPACE = re.compile(
    r"(?<=[(\[{$]) |(?<=``) | (?=[.,;:!?%)\]}]|''|n't\b|'(?:s|re|ve|ll|d|m)\b)", re.IGNORECASE
)


def running_text(words: Sequence[str]) -> str:
    """A treebank's words as the text that these models learned from: `is n't .` is `isn't.`"""
    return re.sub("``|''", '"', _NEEDLESS_SPACE.sub("", " ".join(map(spelling, words))))


def encode_sentences(trees: Iterable[Tree], assets: Assets) -> Iterator[Example]:
    pretrained, classes = Pretrained(assets["pretrained"]), Classes(assets["classes"]).index
    for tree in trees:
        label = [classes[root]] if (root := tree.labels[-1]) in classes else []
        tokens = token_ids(pretrained, running_text(tree.words))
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


class ClassModel(PretrainedModel):
    length_fields = ("tokens",)

    def __init__(self, settings: ClassSettings, assets: Assets) -> None:
        pretrained, classes = Pretrained(assets["pretrained"]), Classes(assets["classes"])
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
        super().__init__(pretrained, *pretrained.network(auto_class, resized_head=True), settings)
        self.classes, self._outputs, self.preprocessors = classes, outputs, [tokenizer]

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        return {"no label that the model knows": data.lengths("label") == 0}

    def texts(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        filler = self.network.config.pad_token_id
        rows = [each["tokens"] if len(each["tokens"]) else np.array([filler]) for each in examples]
        return text_inputs(rows, filler)

    def logits(self, texts: dict[str, Tensor]) -> Tensor:
        """[texts, classes]"""
        logits = self.call(**texts).logits
        return logits[:, to_device(torch.tensor(self._outputs), logits.device)].float()

    def collate(self, examples: Sequence[Example]) -> Any:
        return self.texts(examples), torch.tensor([int(each["label"][0]) for each in examples])

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        texts, labels = batch
        logits, count = self.logits(texts), len(labels)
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
        logits = self.model.logits(to_device(self.model.texts(examples), self.device))
        names = self.model.classes.names
        return [Classification(names[row.argmax()], row) for row in logits.softmax(1).cpu().numpy()]

    def files(self, number: int, item: Tree, output: Classification) -> dict[str, str]:
        classes = self.model.classes
        rounded = [round(probability, 6) for probability in output.probabilities.tolist()]
        details: dict[str, object] = {
            "probabilities": dict(zip(classes.names, rounded, strict=True)),
            "labels": [output.text],
        }
        if classes.polarities.any():
            details["polarities"] = [int(classes.polarity_of(output.probabilities))]
        return {**super().files(number, item, output), "jsonl": json.dumps(details) + "\n"}
