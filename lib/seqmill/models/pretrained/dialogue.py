"""Conversations as running text, for a causal language model such as GPT-2."""

import inspect
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.corpora.dialogue.conversation import MARKER
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import transformers
from seqmill.data.pretrained.tokens import AS_SPELLED, RunningText
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import (
    NO_LABEL,
    PretrainedModel,
    padded,
)

LONGEST_WINDOW = 2048
"""Newer models have positions for far more tokens than the memory has room for their logits."""


class DialogueModel(PretrainedModel):
    length_fields = ("tokens",)

    def __init__(self, settings: Any, assets: Assets) -> None:
        pretrained = Pretrained(assets["pretrained"])
        pretrained.change_config(settings.model.config)
        network, new = pretrained.network(transformers.AutoModelForCausalLM)
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.preprocessors = pretrained.tokenizer, [pretrained.tokenizer]
        self.window = min(pretrained.most_tokens or LONGEST_WINDOW, LONGEST_WINDOW)
        self.room = self.window // 2
        self._start = RunningText(pretrained).start
        # Any other model would count the padding before a prompt as positions, or read it.
        self.skips_padding = {"attention_mask", "position_ids"} <= set(
            inspect.signature(network.forward).parameters
        )

    def generation(self, decode: Any) -> Any:
        """The generation config of a greedy search that ends with the line."""
        greedy = SimpleNamespace(**dict(decode), beam=1, length_penalty=None)
        config = super().generation(greedy)
        config.pad_token_id = self.tokenizer.eos_token_id
        return config

    def prepare_export(self, settings: Any) -> list[str]:
        """The chat template writes the transcript that the model reads here."""
        config = self.network.generation_config = self.generation(settings.decode)
        own = [] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist()
        config.eos_token_id = own + self.ends_line.nonzero().flatten().tolist()
        if temperature := settings.decode.temperature:
            config.do_sample, config.temperature, config.top_k = True, temperature, 0
        start, marker = map(json.dumps, (self.tokenizer.decode([self._start]), MARKER))
        self.tokenizer.chat_template = (
            f"{{{{ {start} }}}}{{% for turn in messages %}}"
            f"{{{{ {marker} + turn.content + '\\n' }}}}{{% endfor %}}"
            f"{{% if add_generation_prompt %}}{{{{ {marker}.rstrip() }}}}{{% endif %}}"
        )
        self.save_with_tokenizer(clean_up_tokenization_spaces=False)
        return []

    @cached_property
    def ends_line(self) -> Tensor:
        """[vocabulary]: the tokens that hold a newline. Search looks them up on its device."""
        count = len(self.tokenizer)
        texts = self.tokenizer.batch_decode([[token] for token in range(count)], **AS_SPELLED)
        spare = self.vocabulary_size - count  # No token has these ids.
        return torch.tensor(["\n" in text for text in texts] + [False] * spare)

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        return self.decoded_both_ways()

    def windows(self, tokens: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Inputs and labels that predict each token but the first once. Where the text is longer
        than the model can read, each window repeats the last half of the one before as context."""
        inputs, labels, done = tokens[:-1], tokens[1:], 0
        while done < len(labels):
            start = max(0, done - self.window // 2)
            end = min(start + self.window, len(labels))
            yield (
                inputs[start:end],
                np.concatenate([np.full(done - start, NO_LABEL), labels[done:end]]),
            )
            done = end

    def batch_of(self, windows: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Tensor, Tensor]:
        inputs, labels = zip(*windows, strict=True)
        return padded(inputs, 0), padded(labels, NO_LABEL)

    def nats(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """[windows, tokens]. No mask is needed, as no token sees the padding that follows it."""
        logits = self.call(input_ids=inputs, use_cache=False).logits.flatten(0, 1).float()
        each = nn.functional.cross_entropy(logits, labels.flatten(), reduction="none")
        return each.view_as(labels)

    def token_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        scores: list[list[float]] = [[] for _ in examples]
        owned = [(i, w) for i, each in enumerate(examples) for w in self.windows(each["tokens"])]
        for first in range(0, len(owned), len(examples)):  # A long text's windows go in turn.
            owners, windows = zip(*owned[first : first + len(examples)], strict=True)
            found = self.nats(*to_device(self.batch_of(windows), device_of(self))).cpu().numpy()
            for owner, (_, labels), nats in zip(owners, windows, found, strict=True):
                scores[owner] += (-nats[: len(labels)][labels != NO_LABEL]).tolist()
        return list(map(np.array, scores))

    def collate(self, examples: Sequence[Example]) -> Any:
        windows = [window for example in examples for window in self.windows(example["tokens"])]
        return self.batch_of(windows), sum(len(example["tokens"]) - 1 for example in examples)

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        windows, count = batch
        return Loss(self.nats(*windows).sum(dim=1).sum(), count)
