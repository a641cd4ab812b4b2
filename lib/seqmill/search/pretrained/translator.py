"""Translation by a pretrained encoder-decoder."""

from collections.abc import Sequence
from typing import Any

from seqmill.data.alterations import AlterationWarnings
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.files.lines import one_line
from seqmill.models.hardware.devices import to_device
from seqmill.models.pretrained.generation import cut_output, sees_padding
from seqmill.models.pretrained.model import groups_of
from seqmill.models.pretrained.translation import TranslationModel
from seqmill.search.search import Search
from seqmill.tasks.outputs import Output


class Translator(Search):
    model: TranslationModel

    def __init__(self, model: TranslationModel, settings: Any, assets: Assets) -> None:
        super().__init__(model, settings.decode.batch_tokens)
        self._generation = model.generation(settings.decode, model.room)
        self._tidies_spaces, self._warn = model.tidies_spaces, AlterationWarnings()

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Output]:
        model, outputs = self.model, [Output("") for _ in examples]
        places = [place for place, example in enumerate(examples) if len(example["source"])]
        sources = [examples[place]["source"] for place in places]
        for group in groups_of(sources, may_pad=not sees_padding(self._generation, "encoder")):
            inputs = model.sources([examples[places[index]] for index in group])
            found = model.generate(self._generation, **to_device(inputs, self.device))
            for index, tokens in zip(group, found.tolist(), strict=True):
                outputs[places[index]] = self._translation(tokens)
        return outputs

    def _translation(self, tokens: list[int]) -> Output:
        text = self.model.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=self._tidies_spaces
        )
        self._warn(alterations := cut_output(tokens[1:], self._generation))
        return Output(one_line(text), alterations=alterations)
