"""Translation by a pretrained encoder-decoder."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from seqmill.data.alterations import AlterationWarnings
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.pretrained.tokens import AS_SPELLED
from seqmill.files.lines import one_line
from seqmill.models.hardware.devices import to_device
from seqmill.models.pretrained.generation import cut_output, sees_padding
from seqmill.models.pretrained.model import groups_of
from seqmill.search.pretrained.generator import Generator
from seqmill.search.search import Search
from seqmill.search.tuning import weights_for
from seqmill.tasks.outputs import NbestEntry, Output


class Translator(Search):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        super().__init__(model, settings.decode.batch_tokens)
        self._generator = Generator(model, settings, assets)
        self.weights = weights_for(settings.decode, assets, "lm_weight")
        self._tidies_spaces, self._warn = self._generator.leader.tidies_spaces, AlterationWarnings()

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Output]:
        generator, weight = self._generator, self.weights.get("lm_weight")
        empty = [
            NbestEntry("", {"log_probability": 0} | ({"language_model": 0} if weight else {}), 0)
        ]
        outputs = [
            Output("", nbest_entries=empty if generator.nbest_size else None) for _ in examples
        ]
        places = [place for place, example in enumerate(examples) if len(example["source"])]
        may_pad = generator.may_pad and not sees_padding(generator.config, "encoder")
        for group in groups_of([examples[place]["source"] for place in places], may_pad):
            inputs = generator.leader.sources([examples[places[index]] for index in group])
            found = generator.generate(weight, **to_device(inputs, self.device))
            for row, (index, tokens) in enumerate(zip(group, found.tolist(), strict=True)):
                self._warn(alterations := cut_output(tokens[1:], generator.config))
                entries = generator.nbest(row, self._text)
                outputs[places[index]] = Output(
                    self._text(tokens), nbest_entries=entries, alterations=alterations
                )
        return outputs

    def _text(self, tokens: list[int]) -> str:
        options = AS_SPELLED | {"clean_up_tokenization_spaces": self._tidies_spaces}
        return one_line(self._generator.leader.tokenizer.decode(tokens, **options))
