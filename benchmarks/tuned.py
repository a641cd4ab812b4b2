"""The training time of `multi30k-tuned` beside `multi30k-hmm`'s, from a sample of their updates."""

import tempfile
from pathlib import Path

from benchmarks.multi30k import first_batches, run_of, trainer_for, updates_on
from benchmarks.timing import seconds_by_turns

BEFORE, TUNED = "multi30k-hmm", "multi30k-tuned/train.seed=1"
SAMPLE_TOKENS, ROUNDS = 24_000, 5


def main() -> None:
    updates, samples_in_a_training = {}, {}
    with tempfile.TemporaryDirectory() as work:
        for name in (BEFORE, TUNED):
            settings = run_of(name).pipeline.variant.settings
            trainer = trainer_for(Path(work), settings, data_of=name)
            batches = first_batches(trainer, SAMPLE_TOKENS // settings.train.batch_tokens)
            updates[name] = updates_on(trainer, batches)
            all_tokens = trainer.train_feed.size_of_pass * settings.train.epochs
            samples_in_a_training[name] = all_tokens / sum(batch.size for batch in batches)
        seconds = seconds_by_turns(updates, ROUNDS)
    minutes = {name: seconds[name] * samples_in_a_training[name] / 60 for name in seconds}
    for name, taken in minutes.items():
        print(f"  {name:28} {taken:5.1f} minutes for all updates")
    print(f"  tuned / hmm = {minutes[TUNED] / minutes[BEFORE]:.2f}")
