"""Conversations as running text, for a causal language model such as GPT-2."""

import json
from collections.abc import Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqmill.data.corpora.dialogue.conversation import MARKER
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.tokens import RunningText
from seqmill.models.pretrained.causal import CausalModel, Row

LONGEST_WINDOW = 2048
"""Newer models have positions for far more tokens than the memory has room for their logits."""


class DialogueModel(CausalModel):
    length_fields = ("tokens",)

    def __init__(self, settings: Any, assets: Assets) -> None:
        pretrained = Pretrained(assets["pretrained"])
        super().__init__(pretrained, settings)
        self.window = min(pretrained.most_tokens or LONGEST_WINDOW, LONGEST_WINDOW)
        self.room, self.text = self.window // 2, RunningText(pretrained)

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
        config.eos_token_id = own + self.line_ends()
        if temperature := settings.decode.temperature:
            config.do_sample, config.temperature, config.top_k = True, temperature, 0
        start, marker = map(json.dumps, (self.tokenizer.decode([self.text.start]), MARKER))
        self.tokenizer.chat_template = (
            f"{{{{ {start} }}}}{{% for turn in messages %}}"
            f"{{{{ {marker} + turn.content + '\\n' }}}}{{% endfor %}}"
            f"{{% if add_generation_prompt %}}{{{{ {marker}.rstrip() }}}}{{% endif %}}"
        )
        self.save_with_tokenizer(clean_up_tokenization_spaces=False)
        return []

    @cached_property
    def ends_line(self) -> Tensor:
        """[vocabulary]: a mask of `line_ends`, which search looks up on its device."""
        return torch.isin(torch.arange(self.vocabulary_size), torch.tensor(self.line_ends()))

    def rows_of(self, example: Example) -> Iterator[Row]:
        """Each token but the first is predicted once. Where the text is longer than the model can
        read, each window repeats the last half of the one before as context."""
        inputs, labels, done = example["tokens"][:-1], example["tokens"][1:], 0
        while done < len(labels):
            start = max(0, done - self.window // 2)
            end = min(start + self.window, len(labels))
            yield inputs[start:end], labels[done:end]
            done = end
