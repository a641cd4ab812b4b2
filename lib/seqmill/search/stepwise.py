"""Translation: the search, and the files that it writes."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqmill.data.dataset import Example
from seqmill.data.text.bpe import END
from seqmill.data.views.subwords import vocabularies
from seqmill.errors import UserError
from seqmill.families.family import Assets
from seqmill.models.ensemble import members_of
from seqmill.models.hardware.devices import to_device
from seqmill.models.heads.shortlist import Shortlist
from seqmill.models.heads.stepper import EnsembleStepper, weights_by_column
from seqmill.models.layers.packing import Sentences
from seqmill.models.settings.transformer import TransformerSettings
from seqmill.models.transformer import Transformer
from seqmill.search.alignment import align_words
from seqmill.search.beam import Hypothesis, best_continuations, generate, samples
from seqmill.search.search import Output, Search, nbest_line

# From this many source tokens on, a batch repays `weights_by_column`.
MANY_TOKENS = 200


@dataclass
class Translation(Output):
    hypotheses: list[Hypothesis]
    """Best first, or in the order in which they were drawn."""
    alignment: str = ""


class Translator(Search):
    def __init__(self, model: Any, settings: TransformerSettings, assets: Assets) -> None:
        super().__init__(model, settings.decode.batch_tokens)
        self.members: list[Transformer] = members_of(model)
        self.settings = settings.decode
        self.source_words, self.target_words = vocabularies(assets)
        if self.settings.sampling:
            self.ignored = {"beam": "`sampling` draws outputs without a beam"}
        else:
            self.ignored = {"seed": "the search is not random without `sampling`"}

    @cached_property
    def _shortlist(self) -> Shortlist | None:
        model, *others = self.members
        if others or model.hmm or self.settings.sampling:
            return None
        table, beam = model.output_table, self.settings.beam
        return Shortlist(table, beam) if Shortlist.is_faster(table, beam) else None

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Translation]:
        settings = self.settings
        source = to_device(Sentences.of([example["source"] for example in examples]), self.device)
        is_worth_it = source.tokens.is_cpu and len(source.tokens) >= MANY_TOKENS
        with weights_by_column(self.model) if is_worth_it else nullcontext():
            found = self._hypotheses(source, numbers)
        if not all(found):
            raise UserError("the model's probabilities are not finite, so its training diverged")
        translations = [
            Translation(self.target_words.decode(hypotheses[0].tokens), hypotheses)
            for hypotheses in found
        ]
        if settings.alignments:
            self._align(examples, translations)
        return translations

    def _hypotheses(self, source: Sentences, numbers: Sequence[int]) -> list[list[Hypothesis]]:
        settings = self.settings
        # The end token does not count, so an empty line is translated as an empty line.
        limits = ((source.mask.sum(1) - 1) * settings.max_length_ratio).ceil().long()
        # On a GPU, the rare underflow of the HMM output is looked for only after the search.
        for is_careful in (limits.is_cpu, True):
            choose = (
                samples(settings, numbers) if settings.sampling else best_continuations(settings)
            )
            stepper = EnsembleStepper(self.members, source, is_careful, self._shortlist)
            found = generate(stepper, limits, choose, settings.length_penalty)
            if not stepper.underflowed():
                break
        return found

    def files(self, number: int, item: Any, output: Translation) -> dict[str, str]:
        files = super().files(number, item, output)
        if self.settings.nbest:
            files["nbest"] = "".join(
                nbest_line(
                    number,
                    self.target_words.decode(hypothesis.tokens),
                    {"log_probability": hypothesis.log_probability},
                    hypothesis.score,
                )
                for hypothesis in output.hypotheses[: self.settings.nbest]
            )
        if self.settings.alignments:
            files["align"] = output.alignment + "\n"
        return files

    def _align(self, examples: Sequence[Example], translations: list[Translation]) -> None:
        pairs = [
            {"source": example["source"], "target": np.array([*output.hypotheses[0].tokens, END])}
            for example, output in zip(examples, translations, strict=True)
        ]
        model = self.members[0]
        batch = to_device(model.collate(pairs), self.device)
        log_alignment, of_labels, _ = model.mixture_terms(batch)
        posteriors = batch.target.pad((log_alignment + of_labels).softmax(1)).cpu().numpy()
        for pair, output, posterior in zip(pairs, translations, posteriors, strict=True):
            source = self.source_words.pieces(pair["source"][:-1])
            target = self.target_words.pieces(pair["target"][:-1])
            output.alignment = align_words(posterior[: len(target), : len(source)], source, target)
