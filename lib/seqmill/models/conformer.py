"""The Conformer: its encoder, with any of the four heads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.models.encoders.conformer import Conformer
from seqmill.models.hardware.devices import to_device
from seqmill.models.heads.ctc import CtcHead
from seqmill.models.heads.head import Head
from seqmill.models.heads.on_frames import AttentionOnFrames, LfMmiOnFrames
from seqmill.models.heads.stepper import Stepper
from seqmill.models.heads.transducer import HeadJoiner, TransducerHead
from seqmill.models.model import Loss, Model
from seqmill.models.speech import SHORT_PROBE, EncoderWithHeads, SpeechBatch


class ConformerModel(EncoderWithHeads):
    size_settings = "`model.width`, `model.feed_forward` or `model.layers`"
    origin_remedy = f"{Model.origin_remedy} It also keeps the heads of its `model.decoders`."
    not_hidden = ("heads.*.output*", "*embedding*", "*.mixture", "*.depthwise.*", "*.first.*")
    merges_batches = True

    def __init__(self, settings: Any, assets: Assets) -> None:
        self.weights = dict(sorted(settings.model.decoders.items()))
        super().__init__(settings, assets, Conformer)
        self.has_probabilities = "lf-mmi" not in self.heads or self.heads["lf-mmi"].is_ctc

    def new_heads(self, settings: Any, assets: Assets) -> dict[str, Head]:
        model, units = settings.model, len(self.units)
        new = {
            "ctc": lambda: CtcHead(model.width, self.units),
            "attention": lambda: AttentionOnFrames(model.of_attention(), units),
            "transducer": lambda: TransducerHead(
                model.width, model.joiner or model.width, units, model.dropout
            ),
            "lf-mmi": lambda: LfMmiOnFrames(model.width, settings.objective, assets),
        }
        return {name: new[name]() for name in self.weights}

    def advance_to(self, fraction: float) -> None:
        super().advance_to(fraction)
        if "lf-mmi" in self.heads:
            self.heads["lf-mmi"].advance_to(fraction)

    def forward(self, batch: SpeechBatch, state: Tensor | None = None) -> Loss:
        """Each head's loss is summed over the batch, and all are counted per label."""
        states, lengths = self.states_of(batch.features, batch.lengths)
        loss = Loss(states.new_zeros((), dtype=torch.float32), batch.labels)
        for name, weight in self.weights.items():
            own = self.heads[name].loss(states, lengths, batch.targets[name])
            key = name.replace("-", "_")
            loss.total = loss.total + weight * own.total
            loss.statistics[f"{key}_loss"] = (own.total, batch.labels)
            if "wer" in own.statistics:
                loss.statistics[f"{key}_wer"] = own.statistics["wer"]
        return loss

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        assert isinstance(data, Dataset)
        frames = self.output_frames(data.lengths("features"))
        fields = {"ctc": "frames_needed", "lf-mmi": "graph_frames_needed"}
        return {
            f"too few frames for `{name}` after subsampling": frames < data.values[field]
            for name, field in fields.items()
            if name in self.heads
        }

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        augmented = super().augment(example, random)
        if "lf-mmi" not in self.heads:
            return augmented
        # LF-MMI would learn nothing from an utterance that has become too short.
        frames = self.output_frames(np.array([len(augmented["features"])]))
        return example if frames < example["graph_frames_needed"] else augmented

    def graph_scores(self, examples: Sequence[Example]) -> list[np.ndarray]:
        states, lengths = self.encode(examples)
        return self.heads["lf-mmi"].likelihoods(states.transpose(0, 1), lengths)

    def joiner(self, examples: Sequence[Example], memory: dict | None = None) -> HeadJoiner:
        return HeadJoiner(self.heads["transducer"], *self.encode(examples, memory))

    def step_scorer(
        self, examples: Sequence[Example], memory: dict | None = None, **options: Any
    ) -> Stepper:
        head = self.heads["attention"]
        return Stepper(head, head.source(*self.encode(examples, memory)), **options)

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor] | None:
        states = self.probe(SHORT_PROBE)[None]
        if "attention" not in self.heads:
            return None
        head, device = self.heads["attention"], states.device
        source = head.source(states, to_device(torch.tensor([states.shape[1]]), device))
        target = to_device(head.collate([{"labels": np.arange(4) % len(self.units)}]), device)
        stepper, row = Stepper(head, source), target.tokens.new_zeros(1, 1)
        pairs = zip(target.delayed(1).view(-1, 1, 1), target.tokens, strict=True)
        steps = [stepper.step(token, row)[0, 0, label].clone() for token, label in pairs]
        return head.label_scores(source, target), torch.stack(steps)
