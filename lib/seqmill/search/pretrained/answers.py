"""Answers to prompts, by seqmill's own beam search or sampling. It drops the rows that have ended,
which transformers' search computes until the longest answer ends."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import nn

from seqmill.data.alterations import Alteration, AlterationWarnings
from seqmill.data.corpora.dialogue.conversation import as_turn
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.pretrained.tokens import AS_SPELLED, spellings
from seqmill.data.text.normalization import Normalization
from seqmill.errors import UserError
from seqmill.files.lines import one_line
from seqmill.models.ensemble import members_of
from seqmill.models.hardware.devices import to_device
from seqmill.search.beam import Hypothesis, best_continuations, generate, samples
from seqmill.search.fusion import WeightedSum, WordModel, WordSteps
from seqmill.search.search import Search
from seqmill.search.settings import BeamSettings
from seqmill.search.speech import best_different
from seqmill.search.tuning import weights_for
from seqmill.tasks.outputs import NbestEntry, Output, Reply

BITS_TO_GO_ON = 1
"""A chat model has no way to end a conversation, whereas other models pay for that. So after each
turn, it is charged as if a coin decided whether another follows."""


class Answerer(Search):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        super().__init__(model, settings.decode.batch_tokens)
        self.decode, self._assets, self._warn = settings.decode, assets, AlterationWarnings()
        # If any member is fine-tuned, the search must be able to write what that one has learned.
        members = members_of(model)
        self._config = max(members, key=lambda each: each.is_fine_tuned).generation(self.decode)
        self._first = max(members, key=lambda each: each.has_own_layers)
        self._search = self.search_settings(assets)

    def search_settings(self, assets: Assets) -> BeamSettings:
        self.weights = weights_for(self.decode, assets, "lm_weight")
        return BeamSettings(beam=self.decode.beam, length_penalty=self.decode.length_penalty)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Any]:
        empty = [NbestEntry("", {"log_probability": 0}, 0)] if self.decode.nbest else None
        outputs = [Output("", nbest_entries=empty) for _ in examples]
        for group in self._first.groups_of(examples):
            found = self._answers([examples[i] for i in group], [numbers[i] for i in group])
            for place, output in zip(group, found, strict=True):
                outputs[place] = output
        return outputs

    def _answers(self, examples: list[Example], numbers: list[int]) -> list[Output]:
        context, settings = self._first.prompter.context or math.inf, self._search
        limits = [min(self.decode.max_length, context - len(each["prompt"])) for each in examples]
        scorer = self.model.step_scorer(examples, config=self._config)
        if weight := self.weights.get("lm_weight"):
            scorer = WeightedSum((1, scorer), (weight, WordSteps(self._word_model)))
        found = generate(
            scorer,
            to_device(torch.tensor(limits), self.device),
            samples(settings, numbers) if settings.sampling else best_continuations(settings),
            settings.length_penalty,
            end=self._config.eos_token_id[0],
            banned=None,
        )
        if not all(found):
            raise UserError("the model's probabilities are not finite, so its training diverged")
        return list(map(self._output, found, limits))

    def _output(self, found: list[Hypothesis], limit: float) -> Output:
        tokens, alterations = found[0].tokens, set()
        if len(tokens) == limit and tokens[-1] not in self._config.eos_token_id:
            alterations.add(Alteration.CUT_OUTPUT)
        if not (text := self._text(tokens)):
            alterations.add(Alteration.EMPTY_OUTPUT)
        self._warn(alterations)
        entries = list(map(self._entry, found)) if self.decode.nbest else None
        if entries and not self._search.sampling:
            entries = best_different(entries, self.decode.nbest)
        return Output(text, nbest_entries=entries, alterations=alterations)

    def _text(self, tokens: list[int]) -> str:
        text = self._first.tokenizer.decode(tokens, **AS_SPELLED)
        return one_line(text.partition("\n")[0] if self._first.prompter.chat.is_plain else text)

    def _entry(self, found: Hypothesis) -> NbestEntry:
        features = {"log_probability": found.log_probability}
        if weight := self.weights.get("lm_weight"):
            features["language_model"] = self._word_model.total(found.tokens)
            features["log_probability"] -= weight * features["language_model"]
        return NbestEntry(self._text(found.tokens), features, found.score)

    @cached_property
    def _word_model(self) -> WordModel:
        pieces = spellings(self._first.tokenizer, self._first.vocabulary_size)
        end = self._config.eos_token_id[0]
        return WordModel(self._assets["language-model"], pieces, end, Normalization())


class Replier(Answerer):
    def search_settings(self, assets: Assets) -> BeamSettings:
        if not self.decode.temperature:
            self.ignored = {"seed": "the search is greedy without a `temperature`"}
            return BeamSettings(beam=1, length_penalty=0)
        drawing = self.decode.model_dump(include={"temperature", "nbest", "seed"})
        return BeamSettings(sampling=True, length_penalty=0, **drawing)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Reply]:
        found = super().search(examples, numbers), self.model.token_scores(examples)
        return [
            Reply(
                as_turn(output.text),
                -float(scores.sum()) / math.log(2) + BITS_TO_GO_ON * len(example["exchanges"]),
                nbest_entries=output.nbest_entries,
                alterations=output.alterations,
            )
            for example, output, scores in zip(examples, *found, strict=True)
        ]
