"""The attention head and the LF-MMI head on any speech encoder."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.text.bpe import END
from seqmill.data.text.units import FIRST_UNIT
from seqmill.data.views.numerators import OptionalNumeratorGraph
from seqmill.models.heads.attention import AttentionHead, Source
from seqmill.models.heads.head import Head
from seqmill.models.heads.lf_mmi import LfMmiHead
from seqmill.models.heads.numerator import Numerators
from seqmill.models.layers.packing import PaddedFrames, Sentences
from seqmill.models.layers.transformer import word_table
from seqmill.models.model import Loss
from seqmill.models.settings.tdnn_lstm import ObjectiveSettings
from seqmill.models.settings.transformer import ModelSettings


class AttentionOnFrames(AttentionHead, Head):
    """Its tokens are the end, the unknown token, and from `FIRST_UNIT` on the units."""

    def __init__(self, settings: ModelSettings, units: int) -> None:
        super().__init__()
        output_table = table = word_table(FIRST_UNIT + units, settings.width)
        if (width := settings.hmm.width or settings.width) != settings.width:
            output_table = word_table(FIRST_UNIT + units, width)
        self.add_decoder(settings, table, output_table)

    def collate(self, examples: Sequence[Example]) -> Sentences:
        return Sentences.of([np.append(each["labels"] + FIRST_UNIT, END) for each in examples])

    def source(self, states: Tensor, lengths: Tensor) -> Source:
        return Source(PaddedFrames.of(lengths, states.shape[1]), states.flatten(0, 1))

    def loss(self, states: Tensor, lengths: Tensor, targets: Sentences) -> Loss:
        return self.attention_loss(self.source(states, lengths), targets)


class LfMmiOnFrames(LfMmiHead, Head):
    def __init__(self, width: int, objective: ObjectiveSettings, assets: Assets) -> None:
        super().__init__()
        self.add_outputs(width, objective, assets)

    def collate(self, examples: Sequence[Example]) -> Numerators:
        return Numerators.of(list(map(OptionalNumeratorGraph.within, examples)))

    def loss(self, states: Tensor, lengths: Tensor, targets: Numerators) -> Loss:
        return self.graph_loss(states.transpose(0, 1), lengths, targets)
