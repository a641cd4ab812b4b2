"""A causal language model that scores the hypotheses of n-best lists."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqmill.data.batches import fill_batches, sorted_by
from seqmill.data.dataset import Example
from seqmill.families.huggingface import DialogueSettings
from seqmill.models.pretrained.dialogue import DialogueModel
from seqmill.search.search import Search
from seqmill.settings import checked
from seqmill.tasks.outputs import NbestEntry, Output
from seqmill.tasks.rescoring import SCORES_FILE, Weights, read_nbest

LISTS_PER_PIECE = 64
BATCH_TOKENS = 2000


class Rescorer:
    def __init__(self, pretrained: Path, device: torch.device) -> None:
        settings = checked(DialogueSettings, {"train": {"epochs": 0}})
        self._model = DialogueModel(settings, {"pretrained": pretrained}).to(device).eval()

    @torch.inference_mode()
    def scores(self, lists: Sequence[Sequence[NbestEntry]]) -> list[list[float]]:
        """The log probability of each hypothesis as a whole text."""
        end = self._model.tokenizer.eos_token_id
        texts = [text for entries in lists for text in _as_people_write(entries)]
        examples = [{"tokens": np.append(self._model.text.ids(text), end)} for text in texts]
        sizes, totals = np.array([len(each["tokens"]) for each in examples]), np.zeros(len(texts))
        order = sorted_by(np.arange(len(texts)), sizes)
        for batch in fill_batches(order, sizes, BATCH_TOKENS, None):
            totals[batch] = list(map(sum, self._model.token_scores([examples[i] for i in batch])))
        in_order = iter(totals.round(4).tolist())
        return [list(islice(in_order, len(entries))) for entries in lists]


def _as_people_write(entries: Sequence[NbestEntry]) -> list[str]:
    """Many recognisers write capitals only, of which a language model has seen little."""
    is_shouted = "".join(entry.text for entry in entries).isupper()
    return [entry.text.capitalize() if is_shouted else entry.text for entry in entries]


class SplitRescoring:
    """As `SplitSearch`, for the job that scores a split's stored lists."""

    def __init__(self, pretrained: Path, device: torch.device, first_pass: Path, size: int) -> None:
        self._rescorer, self._first_pass = Rescorer(pretrained, device), first_pass
        starts = range(0, size, LISTS_PER_PIECE)
        self.batches = [range(start, min(start + LISTS_PER_PIECE, size)) for start in starts]

    def texts(self, numbers: Sequence[int]) -> Iterator[dict[int, dict[str, str]]]:
        lists, done = read_nbest(self._first_pass), 0
        for batch in (self.batches[number] for number in numbers):
            scores = self._rescorer.scores([*islice(lists, batch.start - done, batch.stop - done)])
            done, lines = batch.stop, (json.dumps(each) + "\n" for each in scores)
            yield {index: {SCORES_FILE: line} for index, line in zip(batch, lines, strict=True)}


class RescoredSearch(Search):
    """Both passes at once, for `predict`."""

    def __init__(self, first_pass: Search, pretrained: Path, tuned: Path) -> None:
        super().__init__(first_pass.model, first_pass.batch_tokens)
        self.first_pass, self.ignored = first_pass, first_pass.ignored
        self._rescorer, self._weights = Rescorer(pretrained, self.device), Weights.read(tuned)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Output]:
        return self._rescored(self.first_pass.search(examples, numbers))

    def run(self, examples: Iterable[Example]) -> Iterator[Output]:
        outputs = self.first_pass.run(examples)
        while block := list(islice(outputs, LISTS_PER_PIECE)):
            yield from self._rescored(block)

    def _rescored(self, outputs: Sequence[Any]) -> list[Output]:
        lists, found = [output.nbest_entries or [] for output in outputs], list[Output]()
        for output, entries, scores in zip(
            outputs, lists, self._rescorer.scores(lists), strict=True
        ):
            text = self._weights.output(output.text, self._weights.ranked(entries, scores))
            found.append(Output(text, alterations=output.alterations))
        return found
