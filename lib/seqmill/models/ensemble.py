"""An ensemble of trained models, whose probabilities are averaged during search."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Example
from seqmill.errors import UserError
from seqmill.models.model import Model
from seqmill.models.scorers import CombinedSteps, Joiner, StepScorer


class Ensemble(nn.Module):
    """Models of one family that read the same examples. It is a `Scorer` of whichever kind they
    are."""

    def __init__(self, members: Sequence[Model]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.length_fields = members[0].length_fields

    def frame_scores(self, examples: Sequence[Example], **options: Any) -> list[np.ndarray]:
        return list(map(_log_mean, self._ask("frame_scores", examples, **options)))

    def graph_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        by_example = self._ask("graph_scores", examples)
        if self.members[0].has_probabilities:
            return list(map(_log_mean, by_example))
        # LF-MMI's scores are not normalised, so they are averaged as they are, as in Kaldi.
        return [np.mean(each, axis=0) for each in by_example]

    def joiner(self, examples: Sequence[Example], **options: Any) -> Joiner:
        return MeanOfJoiners([member.joiner(examples, **options) for member in self.members])

    def _ask(self, method: str, *given: Any, **options: Any) -> list[tuple[np.ndarray, ...]]:
        """For each example, each member's answer."""
        answers = [getattr(member, method)(*given, **options) for member in self.members]
        _check_frames([list(map(len, each)) for each in answers])
        return list(zip(*answers, strict=True))

    def class_probabilities(self, examples: Sequence[Example]) -> list[np.ndarray]:
        return [np.mean(each, axis=0) for each in self._ask("class_probabilities", examples)]

    def token_scores(self, examples: Sequence[Example], **options: Any) -> list[np.ndarray]:
        return list(map(_log_mean, self._ask("token_scores", examples, **options)))

    def step_scorer(self, examples: Sequence[Example], **options: Any) -> StepScorer:
        options.pop("best", None)  # Each member's shortlist would hold other tokens.
        return MeanOfSteps([member.step_scorer(examples, **options) for member in self.members])


class MeanOfSteps(CombinedSteps):
    def combine(self, scores: list[Tensor]) -> Tensor:
        return log_mean_exp(scores)


class MeanOfJoiners(Joiner):
    def __init__(self, joiners: Sequence[Joiner]) -> None:
        _check_frames([joiner.frames for joiner in joiners])
        self._joiners, self.frames, self.context = joiners, joiners[0].frames, joiners[0].context

    def scores(self, inputs: Tensor, frames: Tensor, contexts: Tensor) -> Tensor:
        return log_mean_exp([each.scores(inputs, frames, contexts) for each in self._joiners])


def _check_frames(by_member: list[list[int]]) -> None:
    if any(frames != by_member[0] for frames in by_member):
        raise UserError(
            "`models`: the members give different numbers of frames for one input, so their "
            "scores cannot be averaged. Their encoders must subsample alike."
        )


def members_of(model: nn.Module) -> list[Any]:
    """A single model is an ensemble of one."""
    return list(model.members) if isinstance(model, Ensemble) else [model]


def log_mean_exp(log_probabilities: Sequence[Tensor]) -> Tensor:
    """The log of the members' mean probability. Identical members give exactly their own value."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    stacked = torch.stack(list(log_probabilities))
    # The clamp is for tokens that every member rules out, where -inf minus -inf would be NaN.
    peak = stacked.amax(0).clamp_(min=torch.finfo(stacked.dtype).min)
    return stacked.sub_(peak).exp_().mean(0).log_().add_(peak)


def _log_mean(log_probabilities: Sequence[np.ndarray]) -> np.ndarray:
    return log_mean_exp(list(map(torch.from_numpy, log_probabilities))).numpy()
