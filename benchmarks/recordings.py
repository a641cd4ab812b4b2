"""`seqmill predict` on long recordings: its memory, its time, and the errors that cutting adds.

AN4's test utterances are joined into one recording, with a second of their own room noise between
them. The longer recording repeats it to an hour. The model is the recipe's `an4-whisper`.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import jiwer
import numpy as np
import soundfile

from benchmarks.recipes import RecipeRun
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.files.audio import read_samples

RATE, HOUR_S = 16000, 3600


def with_pause(samples: np.ndarray) -> np.ndarray:
    """The utterance, and ten times its quietest tenth of a second."""
    tenths = samples[: len(samples) // (RATE // 10) * (RATE // 10)].reshape(-1, RATE // 10)
    return np.append(samples, np.tile(tenths[tenths.var(axis=1).argmin()], 10))


def predict(model: Path, *files: Path) -> tuple[str, float, float]:
    """The text, the CPU seconds, and the peak memory in GB."""
    command = [sys.executable, "-m", "seqmill", "predict", model, *files, "--device=cpu"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
    assert process.stdout
    text = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("`seqmill predict` has failed: see above")
    return " ".join(text.split()), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main() -> None:
    run = RecipeRun("an4", "an4-whisper/train.seed=1")
    utterances = list(ParsedSplit(run.out("parsed.test"), Utterance))
    reference = " ".join(str(utterance.text).lower() for utterance in utterances)
    joined = np.concatenate([with_pause(read_samples(each.read(), RATE)) for each in utterances])
    apart = " ".join((run.out("decoded.test") / "hyp").read_text(encoding="utf-8").split())
    print(f"one utterance at a time: WER {100 * jiwer.wer(reference, apart):.2f}")
    for repeats in (1, -(-HOUR_S * RATE // len(joined))):
        with TemporaryDirectory() as work:
            with soundfile.SoundFile(path := Path(work, "long.flac"), "w", RATE, 1) as sound:
                for _ in range(repeats):
                    sound.write(joined)
            text, seconds, memory = predict(run.out("model"), path)
        wer = 100 * jiwer.wer(" ".join([reference] * repeats), text)
        minutes = repeats * len(joined) / RATE / 60
        print(
            f"{minutes:3.0f} minutes: WER {wer:.2f}, {seconds:.0f} CPU s, {memory:.2f} GB at most"
        )
