"""The LF-MMI head, which can also train its graphs with CTC. Its tensors have time first."""

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.graphs.graph import NEVER
from seqmill.data.graphs.training_graphs import TrainingGraphs
from seqmill.data.part import Assets
from seqmill.models.hardware.devices import rows_on_host, without_autocast
from seqmill.models.heads.denominator import Denominator
from seqmill.models.heads.numerator import Numerators
from seqmill.models.model import Loss
from seqmill.models.settings.tdnn_lstm import ObjectiveSettings

LARGEST_SCORE = 30.0


class LfMmiHead(nn.Module):
    def add_outputs(self, width: int, objective: ObjectiveSettings, assets: Assets) -> None:
        """Not the constructor, so that a model can be its own head and keep its weights' names."""
        graphs, self.objective = TrainingGraphs(assets["graphs"]), objective
        self.is_ctc, self.num_outputs = graphs.topology.is_ctc, graphs.topology.num_outputs
        self.output = _zeroed(nn.Linear(width, self.num_outputs))
        if objective.xent:
            self.output_xent = _zeroed(nn.Linear(width, self.num_outputs))
        if not self.is_ctc:
            self.denominator = Denominator(graphs.denominator(), self.num_outputs, objective.leak)
        self._fraction_done = 0.0

    def advance_to(self, fraction: float) -> None:
        self._fraction_done = fraction

    def graph_loss(self, hidden: Tensor, lengths: Tensor, numerators: Numerators) -> Loss:
        """For states [frames, batch, width]."""
        with without_autocast(hidden.device):
            hidden = hidden.to(next(self.parameters()).dtype)
            return (self._ctc if self.is_ctc else self._lf_mmi)(hidden, lengths, numerators)

    def likelihoods(self, hidden: Tensor, lengths: Tensor) -> list[np.ndarray]:
        """For each utterance, what the search takes for log likelihoods: [frames, outputs]."""
        scores = self.output(hidden)
        scores = scores.log_softmax(dim=2) if self.is_ctc else scores
        return rows_on_host(scores.transpose(0, 1), lengths)

    def _ctc(self, hidden: Tensor, lengths: Tensor, numerators: Numerators) -> Loss:
        scores = self.output(hidden).log_softmax(dim=2)
        totals, occupancies = numerators.forward_backward(scores, lengths)
        return Loss(-_sum_of_possible(totals, scores, occupancies), lengths.sum())

    def _lf_mmi(self, hidden: Tensor, lengths: Tensor, numerators: Numerators) -> Loss:
        objective, num_frames = self.objective, lengths.sum()
        scores = self.output(hidden)
        # As in Kaldi, a score beyond the limit keeps its gradient.
        limited = scores.detach().clamp(-LARGEST_SCORE, LARGEST_SCORE)
        right, wanted = numerators.forward_backward(limited, lengths)
        every, expected = self.denominator.forward_backward(limited, lengths)
        mmi = _sum_of_possible(every - right, scores, expected - wanted)

        is_real = torch.arange(len(scores), device=scores.device)[:, None] < lengths
        squares = (scores.square().sum(dim=2) * is_real).sum()
        loss = Loss(mmi + objective.output_l2 * squares / 2, num_frames)
        loss.statistics["mmi_loss"] = (mmi, num_frames)
        if objective.xent:
            read = hidden if self._fraction_done >= objective.xent_from else hidden.detach()
            xent = -(wanted * self.output_xent(read).log_softmax(dim=2)).sum()
            loss.total = loss.total + objective.xent * xent
            loss.statistics["xent_loss"] = (xent, num_frames)
        return loss


def _sum_of_possible(values: Tensor, scores: Tensor, gradient: Tensor) -> Tensor:
    """The sum of the values [batch], as a function of the scores with this gradient. An utterance
    that has too few frames for any path is left out, as the CTC head leaves it out."""
    has_path = values.abs() < -NEVER / 2
    gradient = gradient.where(has_path[:, None], 0)
    return values.where(has_path, 0).sum() + ((scores - scores.detach()) * gradient).sum()


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
