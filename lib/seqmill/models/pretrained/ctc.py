"""wav2vec2 and its kin, with a CTC output layer over characters."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.audio.settings import FRAMES_PER_S
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import transformers
from seqmill.data.pretrained.transcripts import (
    BLANK,
    TokenizerUnits,
    ctc_tokenizer,
    new_tokenizer,
    own_units,
)
from seqmill.data.views.waveforms import Waveform, waveform_of
from seqmill.errors import UserError
from seqmill.models.hardware.devices import device_of, rows_on_host, to_device
from seqmill.models.heads.ctc import CtcLabels, ctc_losses
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import PretrainedModel

SHORTEST_S = 0.25  # The convolutions and SpecAugment's masks need about so much.
MASKED_THROUGHOUT = ("wav2vec2", "hubert", "wavlm")
"""With layer normalisation and no adapter, these keep padding from every frame of a clip. Group
normalisation, and the convolutions and pooling in other models' layers, mix it in."""


class CtcModel(PretrainedModel):
    length_fields = ("frames",)
    length_unit = "frames"

    def __init__(self, pretrained: Pretrained, settings: Any, assets: Assets) -> None:
        if settings.language or settings.model.real_length:
            raise UserError(
                "`language` and `model.real_length` are for Whisper, not for CTC models"
            )
        tokenizer = ctc_tokenizer(pretrained, assets)
        network, new = pretrained.network(transformers.AutoModelForCTC)
        if not hasattr(network, "_get_feat_extract_output_lengths"):
            raise UserError(f"{pretrained.name} is a CTC model, but not of wav2vec2's kind")
        for name in new:
            if name.endswith("masked_spec_embed"):  # transformers leaves it as raw memory.
                nn.init.uniform_(network.get_parameter(name))
        if new_tokenizer(assets) is not None:
            _replace_head(network, tokenizer, pretrained)
            new |= {"lm_head.weight", "lm_head.bias"}
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.extractor = tokenizer, pretrained.feature_extractor
        self.preprocessors = [self.tokenizer, self.extractor]
        self.waveform = Waveform(settings, assets)
        self.units = TokenizerUnits(tokenizer, network.config.vocab_size)
        self._columns = self.units.columns
        # The models with group normalisation learned without a mask, and do badly with one.
        self.takes_mask: bool = self.extractor.return_attention_mask
        config = network.config
        self.ignores_padding = (
            self.takes_mask
            and not self.has_own_layers
            and config.model_type in MASKED_THROUGHOUT
            and config.feat_extract_norm == "layer"
            and not getattr(config, "add_adapter", False)
            and not getattr(config, "conv_pos_batch_norm", False)
        )

    def match_units(self, first: Self) -> bool:
        """A new alphabet may have the old one's letters in another order and case."""
        own = dict(zip(self.units.names, self.units.columns, strict=False))
        names = [name if name in own else name.swapcase() for name in first.units.names]
        if sorted(names) != sorted(self.units.names):
            return False
        self._columns = [*(own[name] for name in names), self.units.columns[-1]]
        return True

    def prepare_export(self, settings: Any) -> list[str]:
        self.save_with_tokenizer(clean_up_tokenization_spaces=False)
        return []

    def features(self, waveforms: Sequence[np.ndarray]) -> tuple[dict[str, Tensor], Tensor]:
        """The network's inputs, and how many frames of output each waveform gives."""
        rate = self.extractor.sampling_rate
        long_enough = [np.pad(w, (0, max(0, round(SHORTEST_S * rate) - len(w)))) for w in waveforms]
        inputs = dict(
            self.extractor(
                long_enough,
                sampling_rate=rate,
                padding=True,
                return_attention_mask=True,
                return_tensors="pt",
            )
        )
        mask = inputs["attention_mask"] if self.takes_mask else inputs.pop("attention_mask")
        return inputs, self.network._get_feat_extract_output_lengths(mask.sum(dim=1)).long()

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        second = np.zeros(self.extractor.sampling_rate, np.float32)
        outputs_per_s = int(self.features([second])[1]) + 1
        outputs = data.lengths("frames") * (outputs_per_s / FRAMES_PER_S)
        return {"more characters than frames": data.lengths("labels") > outputs}

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        return self.waveform.augment(example, random)

    def collate(self, examples: Sequence[Example]) -> Any:
        labels = CtcLabels.of(examples)
        # The lengths are a list, so that they stay on the host, where the loss needs them.
        return *self.features(list(map(waveform_of, examples))), labels.ids, labels.lengths.tolist()

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        inputs, lengths, ids, label_lengths = batch
        emissions = self.emissions(inputs).transpose(0, 1)
        labels = CtcLabels(ids, torch.tensor(label_lengths))
        total = ctc_losses(emissions, lengths, labels, self.tokenizer.pad_token_id).sum()
        return Loss(total, max(1, len(ids)))

    def frame_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        if len(examples) > 1 and not self.ignores_padding:
            return [self.frame_scores([example])[0] for example in examples]
        inputs, lengths = self.features(list(map(waveform_of, examples)))
        emissions = rows_on_host(self.emissions(to_device(inputs, device_of(self))), lengths)
        return [frames[:, self._columns] for frames in emissions]

    def emissions(self, inputs: dict[str, Tensor]) -> Tensor:
        """Log probabilities, [clips, frames, units]."""
        return self.call(**inputs).logits.float().log_softmax(dim=2)


@torch.no_grad()
def _replace_head(network: Any, tokenizer: Any, pretrained: Pretrained) -> None:
    """An output layer for a new alphabet. A unit that the old one had, in either case, keeps its
    weights, so a model that only changes case or gains a few letters starts as good as it was."""
    old, known = network.lm_head, own_units(pretrained)
    if known:
        own = pretrained.tokenizer
        known[BLANK] = own.pad_token_id
        known[tokenizer.word_delimiter_token] = own.word_delimiter_token_id
    head = nn.Linear(old.in_features, len(tokenizer))
    if known:  # Until it has been learned, a new unit is less likely than any other.
        head.weight.mul_(0.1).add_(old.weight.mean(dim=0))
        head.bias.fill_(old.bias.min())
    for unit, row in tokenizer.get_vocab().items():
        if (old_row := known.get(unit, known.get(unit.swapcase()))) is not None:
            head.weight[row], head.bias[row] = old.weight[old_row], old.bias[old_row]
    network.lm_head = head
    network.config.vocab_size, network.config.pad_token_id = len(tokenizer), tokenizer.pad_token_id
