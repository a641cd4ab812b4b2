"""A training step with the HMM output, beside the softmax's and the naive I x J x V form's."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.multi30k import TINY, first_batches, run_of, trainer_for, updates_on
from benchmarks.timing import seconds_by_turns
from seqmill.families.transformer import TransformerSettings
from seqmill.models.heads.attention import Source
from seqmill.models.heads.hmm import plain_log_lexicon
from seqmill.models.layers.packing import Sentences
from seqmill.models.transformer import Transformer
from seqmill.settings import merged

BATCHES, ROUNDS = 4, 2


class NaiveTransformer(Transformer):
    def mixture_terms(self, source: Source, target: Sentences) -> tuple[Tensor, Tensor, Tensor]:
        log_alignment, *sides = self.mixture(source, target)
        lexicon = plain_log_lexicon(*sides, self.output_table)  # [B, I, J, V]
        labels = target.pad(target.tokens)[:, :, None, None]
        of_labels = torch.take_along_dim(lexicon, labels, dim=3)[..., 0]
        pack = target.pack
        return pack(log_alignment), pack(of_labels), pack(lexicon.mean(3))


def main() -> None:
    softmax = run_of(TINY).pipeline.variant.settings
    hmm = TransformerSettings(
        **merged(softmax.model_dump(mode="json"), {"model": {"output": "hmm"}})
    )
    with tempfile.TemporaryDirectory() as work:
        trainers = {
            "softmax": trainer_for(Path(work), softmax),
            "hmm": trainer_for(Path(work), hmm),
            "naive hmm": trainer_for(Path(work), hmm, NaiveTransformer),
        }
        batches = first_batches(trainers["softmax"], BATCHES)
        steps = {name: updates_on(trainer, batches) for name, trainer in trainers.items()}
        seconds = seconds_by_turns(steps, ROUNDS)
    for name, taken in seconds.items():
        print(f"  {name:10} {1000 * taken / BATCHES:6,.0f} ms a step")
    for other in ("softmax", "naive hmm"):
        print(f"  hmm / {other} = {seconds['hmm'] / seconds[other]:.2f}")
