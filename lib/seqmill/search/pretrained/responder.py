"""Replies by a causal language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.alterations import Alteration
from seqmill.data.corpora.dialogue.conversation import as_turn
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.pretrained.library import transformers
from seqmill.data.pretrained.tokens import AS_SPELLED
from seqmill.models.hardware.devices import to_device
from seqmill.models.pretrained.generation import cut_output, sees_padding
from seqmill.models.pretrained.model import groups_of, text_inputs
from seqmill.search.pretrained.generator import Generator
from seqmill.search.replies.search import Drawn, ReplySearch


class Responder(ReplySearch):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        super().__init__(model, settings.decode)
        self._generator = Generator(model, settings, assets)
        self._ends_line = to_device(self._generator.leader.ends_line, self.device)
        if not self.decode.temperature:
            self.ignored = {"seed": "the search is greedy without a `temperature`"}

    def draw(self, examples: Sequence[Example], draws: list[np.random.Generator]) -> list[Drawn]:
        model, config = self._generator.leader, self._generator.config
        longest = model.window - config.max_new_tokens
        prompts = [example["prompt"][-longest:] for example in examples]
        written: dict[int, list[int]] = {}
        may_pad = (
            self._generator.may_pad and model.skips_padding and not sees_padding(config, "decoder")
        )
        for group in groups_of(prompts, may_pad):
            found = self._continue([prompts[i] for i in group], [draws[i] for i in group])
            written.update(zip(group, found, strict=True))
        replies = []
        for index, tokens in sorted(written.items()):
            text, newline, _ = model.tokenizer.decode(tokens, **AS_SPELLED).partition("\n")
            alterations = set() if newline else cut_output(tokens, config)
            if len(examples[index]["prompt"]) > longest:
                alterations.add(Alteration.CUT_INPUT)
            ends = (
                n for n, t in enumerate(tokens, 1) if model.ends_line[t] or t == config.pad_token_id
            )
            said = tokens[: next(ends, len(tokens))]
            replies.append(Drawn(as_turn(text), prompts[index], said, alterations))
        return replies

    def _continue(
        self, prompts: list[np.ndarray], draws: list[np.random.Generator]
    ) -> list[list[int]]:
        """The tokens that the model writes after each prompt."""
        decode, inputs = self.decode, to_device(text_inputs(prompts, 0, "left"), self.device)
        processors = transformers.LogitsProcessorList()
        if decode.temperature:
            processors.append(_Sampling(decode.temperature, draws))
        found = self._generator.generate(
            lm_weight=None,
            **inputs,
            logits_processor=processors,
            stopping_criteria=transformers.StoppingCriteriaList([self._has_ended_its_line]),
        )
        return found[:, inputs["input_ids"].shape[1] :].tolist()

    def _has_ended_its_line(self, tokens: Tensor, scores: object, **_: object) -> Tensor:
        return self._ends_line[tokens[:, -1]]


@dataclass
class _Sampling:
    """Makes greedy search sample, by the Gumbel-max trick. transformers' own sampling has one
    generator for a whole batch, so a reply would depend on its neighbours."""

    temperature: float
    draws: list[np.random.Generator]

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        noise = np.stack([draw.gumbel(size=scores.shape[1]) for draw in self.draws])
        noise_there = to_device(torch.from_numpy(noise).to(scores.dtype), scores.device)
        return scores / self.temperature + noise_there
