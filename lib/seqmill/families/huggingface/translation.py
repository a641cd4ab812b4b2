"""Translation with an encoder-decoder: T5, Marian, mBART, M2M100, NLLB."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from seqmill.corpora.parallel.pair import Pair, one_line
from seqmill.encoded.dataset import Dataset, Example, Windows
from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import Assets
from seqmill.families.huggingface.library import transformers
from seqmill.families.huggingface.model import (
    NO_LABEL,
    PretrainedModel,
    padded,
    text_inputs,
    token_ids,
)
from seqmill.families.huggingface.pretrained import Pretrained
from seqmill.families.huggingface.settings import GenerationSettings, TranslationSettings
from seqmill.families.search import Output, Search
from seqmill.networks.devices import to_device
from seqmill.networks.model import Loss


def encode_pairs(
    pairs: Iterable[Pair], settings: TranslationSettings, assets: Assets
) -> Iterator[Example]:
    pretrained = _with_languages(settings, assets)
    for pair in pairs:
        source = token_ids(pretrained, f"{settings.prefix.strip()} {pair.source}".strip())
        target = pretrained.tokenizer(text_target=pair.target or "", verbose=False).input_ids
        yield {
            "source": source if pair.source else source[:0],
            "target": np.array(target, np.int32),
        }


def _with_languages(settings: TranslationSettings, assets: Assets) -> Pretrained:
    """The model's files, with the tokenizer told of the two languages if it marks them."""
    pretrained = Pretrained(assets["pretrained"])
    tokenizer = pretrained.tokenizer
    is_multilingual = hasattr(tokenizer, "set_tgt_lang_special_tokens")
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.all_special_tokens
    for key, attribute in (("source_language", "src_lang"), ("target_language", "tgt_lang")):
        code = getattr(settings, key)
        if code and not is_multilingual:
            raise UserError(
                f"`{key}`: {pretrained.name} has no language codes. Remove it, and see `prefix`."
            )
        if is_multilingual and code not in codes:
            problem = f"has no language `{code}`" if code else "must be told the language"
            raise UserError(
                f"`{key}`: {pretrained.name} {problem}. {did_you_mean(code or 'en_', codes)}"
            )
        if code:
            setattr(tokenizer, attribute, code)
    return pretrained


class TranslationModel(PretrainedModel):
    length_fields = ("source", "target")

    def __init__(self, settings: TranslationSettings, assets: Assets) -> None:
        pretrained = _with_languages(settings, assets)
        pretrained.change_config(settings.model.config)
        network, new = pretrained.network(transformers.AutoModelForSeq2SeqLM)
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.most_tokens = pretrained.tokenizer, pretrained.most_tokens
        self.preprocessors = [self.tokenizer]
        if settings.target_language:
            # A target is `language ... </s>`, except that the first mBART has `... </s> language`
            # and moves that code to the front of the decoder's input.
            first, last = self.tokenizer(text_target="").input_ids
            if last == self.tokenizer.eos_token_id:
                network.generation_config.forced_bos_token_id = first
            else:
                network.generation_config.decoder_start_token_id = last

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        return {
            "an empty source": data.lengths("source") == 0,
            "a target longer than the model allows": data.lengths("target")
            > (self.most_tokens or np.inf),
        }

    def sources(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        return text_inputs([each["source"] for each in examples], self.tokenizer.pad_token_id)

    def collate(self, examples: Sequence[Example]) -> Any:
        targets = [example["target"] for example in examples]
        inputs = {**self.sources(examples), "labels": padded(targets, NO_LABEL)}
        return inputs, sum(map(len, targets))

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        inputs, count = batch
        return Loss(self.call(**inputs, use_cache=False).loss * count, count)


class Translator(Search):
    model: TranslationModel

    def __init__(self, model: TranslationModel, decode: GenerationSettings) -> None:
        super().__init__(model, decode.batch_tokens)
        self._decode = decode

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Output]:
        model, texts = self.model, []
        if sentences := [example for example in examples if len(example["source"])]:
            inputs = to_device(model.sources(sentences), self.device)
            found = model.generate(
                self._decode, model.most_tokens and model.most_tokens - 1, **inputs
            )
            texts = model.tokenizer.batch_decode(found, skip_special_tokens=True)
        in_turn = map(one_line, texts)
        return [Output(next(in_turn) if len(example["source"]) else "") for example in examples]
