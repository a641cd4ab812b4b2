"""Beam search with a recogniser's attention decoder, alone or joined with CTC's prefix score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from seqmill.data.dataset import Example
from seqmill.data.text.units import FIRST_UNIT
from seqmill.models.ensemble import members_of
from seqmill.models.hardware.devices import to_device
from seqmill.models.scorers import Rows, StepScorer
from seqmill.search.beam import Hypothesis, best_continuations, generate
from seqmill.search.ctc.prefix_scorer import CtcPrefixScorer
from seqmill.search.fusion import WeightedSum, WordSteps
from seqmill.search.labels import Labelled, LabelSearch


@dataclass
class _Bonus(StepScorer):
    is_in_word: Tensor
    by_token: Tensor

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        return self.by_token[self.is_in_word[tokens]]


class JointSearch(LabelSearch):
    def start(
        self, examples: Sequence[Example], memory: dict
    ) -> Callable[[], list[list[Labelled]]]:
        decode = self.decode
        ctc_weight = decode.ctc_weight if decode.decoder == "joint" else 0
        emissions = self.model.frame_scores(examples, memory=memory) if ctc_weight else []
        frames = members_of(self.model)[0].encode(examples, memory)[1]
        # Without CTC there may be more labels than frames, as when fast speech is spelled.
        limits = frames if ctc_weight else 2 * frames

        def scorer(is_careful: bool) -> StepScorer:
            best = None if ctc_weight or self.weights else decode.beam
            attention = self.model.step_scorer(
                examples, memory=memory, is_careful=is_careful, best=best
            )
            terms: list[tuple[float, StepScorer]] = [(1 - ctc_weight, attention)]
            if ctc_weight:
                terms.append((ctc_weight, CtcPrefixScorer(emissions, self.device)))
            if self.weights:
                weight, bonus = self.fusion
                tables = torch.from_numpy(self.is_in_word), torch.from_numpy(bonus).float()
                terms.append((1, _Bonus(*(to_device(each, self.device) for each in tables))))
                terms += [(weight, WordSteps(self.word_model))] * bool(weight)
            return WeightedSum(*terms) if len(terms) > 1 else attention

        def find() -> list[list[Labelled]]:
            # On a GPU, the rare underflow of the HMM output is looked for only after the search.
            for steps in map(scorer, (limits.is_cpu, True)):
                found = generate(steps, limits, best_continuations(decode), decode.length_penalty)
                if not steps.is_spoilt():
                    break
            return [list(map(_labelled, hypotheses)) for hypotheses in found]

        return find


def _labelled(hypothesis: Hypothesis) -> Labelled:
    tokens, total, score = hypothesis
    return Labelled([token - FIRST_UNIT for token in tokens], total, score)
