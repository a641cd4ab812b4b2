"""Text token by token: beam search or sampling with a model's step scorer."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.text.bpe import END
from seqmill.data.text.normalization import Normalization
from seqmill.errors import UserError
from seqmill.models.ensemble import members_of
from seqmill.models.hardware.devices import is_gpu, to_device, weights_by_column
from seqmill.search.alignment import align_words
from seqmill.search.beam import Hypothesis, best_continuations, generate, samples
from seqmill.search.fusion import WeightedSum, WordModel, WordSteps
from seqmill.search.search import Search
from seqmill.search.tuning import weights_for
from seqmill.tasks.outputs import AlignedTranslation, NbestEntry, Output

# From this many input tokens on, a batch repays `weights_by_column`.
MANY_TOKENS = 200


class StepwiseSearch(Search):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        self.settings = decode = settings.decode
        super().__init__(model, decode.batch_tokens)
        self._words, self._assets = members_of(model)[0].words, assets
        self.weights = weights_for(decode, assets, "lm_weight")
        if decode.sampling:
            self.ignored = {"beam": "`sampling` draws outputs without a beam"}
        else:
            self.ignored = {"seed": "the search is not random without `sampling`"}

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Output]:
        found = self.hypotheses(examples, numbers)
        if not all(found):
            raise UserError("the model's probabilities are not finite, so its training diverged")
        outputs = [Output(self._words.target.decode(each[0].tokens)) for each in found]
        if self.settings.alignments:
            outputs = self._aligned(examples, [each[0].tokens for each in found], outputs)
        for output, hypotheses in zip(outputs, found, strict=True):
            if nbest := self.settings.nbest:
                output.nbest_entries = list(map(self._entry, hypotheses[:nbest]))
        return outputs

    def hypotheses(
        self, examples: Sequence[Example], numbers: Sequence[int]
    ) -> list[list[Hypothesis]]:
        """Best first, or in the order in which they were drawn."""
        settings, weight = self.settings, self.weights.get("lm_weight")
        lengths = torch.tensor([len(example["source"]) for example in examples])
        # The end token does not count, so an empty line is translated as an empty line.
        limits = to_device(((lengths - 1) * settings.max_length_ratio).ceil().long(), self.device)
        best = None if weight or settings.sampling else settings.beam
        is_large = not is_gpu(self.device) and lengths.sum() >= MANY_TOKENS
        with weights_by_column(self.model) if is_large else nullcontext():
            # On a GPU, the rare underflow of the HMM output is looked for only after the search.
            for is_careful in (limits.is_cpu, True):
                scorer = self.model.step_scorer(examples, is_careful=is_careful, best=best)
                if weight:
                    scorer = WeightedSum((1, scorer), (weight, WordSteps(self._word_model)))
                choose = (
                    samples(settings, numbers)
                    if settings.sampling
                    else best_continuations(settings)
                )
                found = generate(scorer, limits, choose, settings.length_penalty)
                if not scorer.is_spoilt():
                    break
        return found

    @cached_property
    def _word_model(self) -> WordModel:
        """Loading takes time, which a weight of 0 saves."""
        pieces = self._words.target.spellings()
        return WordModel(self._assets["language-model"], pieces, END, Normalization())

    def _entry(self, hypothesis: Hypothesis) -> NbestEntry:
        features = {"log_probability": hypothesis.log_probability}
        if weight := self.weights.get("lm_weight"):
            features["language_model"] = self._word_model.total(hypothesis.tokens)
            features["log_probability"] -= weight * features["language_model"]
        return NbestEntry(self._words.target.decode(hypothesis.tokens), features, hypothesis.score)

    def _aligned(
        self, examples: Sequence[Example], targets: list[list[int]], outputs: list[Output]
    ) -> list[Output]:
        pairs = [
            {"source": example["source"], "target": np.array([*target, END])}
            for example, target in zip(examples, targets, strict=True)
        ]
        posteriors, aligned = members_of(self.model)[0].source_posteriors(pairs), list[Output]()
        tags = [token for tag, token in self._words.source.tags.items() if tag]
        for pair, output, posterior in zip(pairs, outputs, posteriors, strict=True):
            source = self._words.source.pieces(pair["source"][:-1])
            target = self._words.target.pieces(pair["target"][:-1])
            first = int(pair["source"][0] in tags)  # A tag is no word of the source.
            posterior = posterior[: len(target), first : len(source)]
            alignment = align_words(posterior, source[first:], target)
            aligned.append(AlignedTranslation(output.text, alignment))
        return aligned
