"""Translation with an encoder-decoder: T5, Marian, mBART, M2M100, NLLB."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqmill.data.alterations import Alteration
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.pretrained.library import transformers
from seqmill.data.pretrained.tokens import Speller, with_languages
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import (
    NO_LABEL,
    PretrainedModel,
    padded,
    text_inputs,
)


class TranslationModel(PretrainedModel):
    length_fields = ("source", "target")

    def __init__(self, settings: Any, assets: Assets) -> None:
        pretrained = with_languages(settings, assets)
        pretrained.change_config(settings.model.config)
        network, new = pretrained.network(transformers.AutoModelForSeq2SeqLM)
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.most_tokens = pretrained.tokenizer, pretrained.most_tokens
        self.room = self.most_tokens and self.most_tokens - 1  # The decoder reads a start token.
        self.speller, self.preprocessors = Speller(pretrained), [self.tokenizer]
        self._prefix = settings.prefix.strip()
        if settings.target_language:
            # A target is `language ... </s>`, except that the first mBART has `... </s> language`
            # and moves that code to the front of the decoder's input.
            first, last = self.tokenizer(text_target="").input_ids
            if last == self.tokenizer.eos_token_id:
                network.generation_config.forced_bos_token_id = first
            else:
                network.generation_config.decoder_start_token_id = last

    @property
    def tidies_spaces(self) -> bool:
        """Whether decoding deletes the space in `quoi ?`, as T5's tokenizer does. A fine-tuned
        model has learned where the spaces go."""
        return bool(self.tokenizer.clean_up_tokenization_spaces) and not self.is_fine_tuned

    def prepare_export(self, settings: Any) -> list[str]:
        self.network.generation_config = self.generation(settings.decode)
        self.save_with_tokenizer(clean_up_tokenization_spaces=self.tidies_spaces)
        if settings.source_language:
            languages = {"src_lang": settings.source_language, "tgt_lang": settings.target_language}
            self.save_with_tokenizer(**languages)
        if prefix := settings.prefix.strip():
            return [f"it cannot hold `prefix`, so you must put `{prefix} ` before each input"]
        return []

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        return self.decoded_both_ways(input_ids=torch.arange(3, 9).view(2, 3))

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        return {
            "an empty source": data.lengths("source") == 0,
            "a target longer than the model allows": data.lengths("target")
            > (self.most_tokens or np.inf),
        }

    def alterations(self, item: Pair) -> set[Alteration]:
        found = self.speller.read(item.source, prefix=self._prefix).alterations
        is_writable = not item.target or self.speller.can_write(item.target)
        return found if is_writable else found | {Alteration.UNWRITABLE_REFERENCE}

    def sources(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        return text_inputs([each["source"] for each in examples], self.tokenizer.pad_token_id)

    def collate(self, examples: Sequence[Example]) -> Any:
        targets = [example["target"] for example in examples]
        inputs = {**self.sources(examples), "labels": padded(targets, NO_LABEL)}
        return inputs, sum(map(len, targets))

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        inputs, count = batch
        return Loss(self.call(**inputs, use_cache=False).loss * count, count)
