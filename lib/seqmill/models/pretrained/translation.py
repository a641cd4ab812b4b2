"""Translation with an encoder-decoder: T5, Marian, mBART, M2M100, NLLB."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from seqmill.data.corpora.parallel.pair import Pair, one_line
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import transformers
from seqmill.data.pretrained.tokens import (
    SEGMENT,
    Speller,
    has_language_codes,
    warn_once,
)
from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import Assets
from seqmill.models.hardware.devices import to_device
from seqmill.models.model import Loss
from seqmill.models.pretrained.generation import is_cut, sees_padding
from seqmill.models.pretrained.model import (
    NO_LABEL,
    PretrainedModel,
    groups_of,
    padded,
    text_inputs,
)
from seqmill.models.settings.pretrained import TranslationSettings
from seqmill.search.search import Output, Search
from seqmill.tasks.alterations import Alteration, alteration_files


def encode_pairs(
    pairs: Iterable[Pair], settings: TranslationSettings, assets: Assets
) -> Iterator[Example]:
    speller, told = Speller(_with_languages(settings, assets)), set[Alteration]()
    for pair in pairs:
        source, alterations = speller.read(pair.source, prefix=settings.prefix.strip())
        warn_once(alterations, told)
        yield {
            "source": source % SEGMENT if pair.source else source[:0],
            "target": np.array(speller.target(pair.target or ""), np.int32),
        }


def _with_languages(settings: TranslationSettings, assets: Assets) -> Pretrained:
    """The model's files, with the tokenizer told of the two languages if it marks them."""
    pretrained = Pretrained.of(assets)
    tokenizer = pretrained.tokenizer
    is_multilingual = has_language_codes(tokenizer)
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
        self.room = self.most_tokens and self.most_tokens - 1  # The decoder reads a start token.
        self.speller, self.preprocessors = Speller(pretrained), [self.tokenizer]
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

    def prepare_export(self, settings: TranslationSettings) -> list[str]:
        self.network.generation_config = self.generation(settings.decode, self.room)
        self.save_with_tokenizer(clean_up_tokenization_spaces=self.tidies_spaces)
        if settings.source_language:
            languages = {"src_lang": settings.source_language, "tgt_lang": settings.target_language}
            self.save_with_tokenizer(**languages)
        if prefix := settings.prefix.strip():
            return [f"it cannot hold `prefix`, so you must put `{prefix} ` before each input"]
        return []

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


@dataclass
class Translation(Output):
    is_cut: bool = False


class Translator(Search):
    model: TranslationModel

    def __init__(self, model: TranslationModel, settings: TranslationSettings) -> None:
        super().__init__(model, settings.decode.batch_tokens)
        self._generation = model.generation(settings.decode, model.room)
        self._prefix, self._told = settings.prefix.strip(), set[Alteration]()
        self._tidies_spaces = model.tidies_spaces

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Translation]:
        model, outputs = self.model, [Translation("")] * len(examples)
        places = [place for place, example in enumerate(examples) if len(example["source"])]
        sources = [examples[place]["source"] for place in places]
        for group in groups_of(sources, may_pad=not sees_padding(self._generation, "encoder")):
            inputs = model.sources([examples[places[index]] for index in group])
            found = model.generate(self._generation, **to_device(inputs, self.device))
            for index, tokens in zip(group, found.tolist(), strict=True):
                outputs[places[index]] = self._translation(tokens)
        warn_once((Alteration.CUT_OUTPUT for output in outputs if output.is_cut), self._told)
        return outputs

    def _translation(self, tokens: list[int]) -> Translation:
        text = self.model.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=self._tidies_spaces
        )
        return Translation(one_line(text), is_cut(tokens[1:], self._generation))

    def files(self, number: int, item: Pair, output: Translation) -> dict[str, str]:
        speller = self.model.speller
        alterations = speller.read(item.source, prefix=self._prefix).alterations
        if output.is_cut:
            alterations.add(Alteration.CUT_OUTPUT)
        if item.target and not speller.can_write(item.target):
            alterations.add(Alteration.UNWRITABLE_REFERENCE)
        return super().files(number, item, output) | alteration_files(number, alterations)
