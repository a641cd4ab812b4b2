"""Generated speech, in which each letter is a tone."""

import json
import os
import random
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqmill.data.views.waveforms import Waveform

RATE = 8000
PITCHES = {" ": 300, "a": 700, "b": 1300, "c": 2100, "d": 3000}
WORDS = ("ab", "cad", "bc", "dab", "ca")


class WaveformAtTestRate(Waveform):
    def __init__(self):
        self.rate = RATE  # The real one reads it from a pretrained model's folder.


def tone(hertz, seconds, rate=RATE):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def spoken(text):
    samples = np.concatenate([tone(PITCHES[letter], 0.06) for letter in text])
    return samples + np.random.default_rng(len(text)).normal(0, 0.01, len(samples))


def audio_file(samples, rate=RATE, subtype="PCM_16", format="WAV"):
    file = BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def sentences(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, 3))) for _ in range(count)]


def write_manifest(folder, name, texts, sounds=None):
    """Write `data/<name>.jsonl` with its audio, and return it as a part of a split."""
    (folder / "data" / "audio").mkdir(parents=True, exist_ok=True)
    lines = []
    for number, (text, samples) in enumerate(zip(texts, sounds or map(spoken, texts), strict=True)):
        path = f"audio/{name}-{number}.wav"
        (folder / "data" / path).write_bytes(audio_file(samples))
        lines.append({"audio_filepath": path, "text": text, "speaker": f"s{number % 2}"})
    text = "".join(json.dumps(line) + "\n" for line in lines)
    (folder / "data" / f"{name}.jsonl").write_text(text, encoding="utf-8")
    return {"manifest": f"data/{name}.jsonl"}


def mirrored(pattern):
    """The first match below SEQMILL_MIRROR. Without one, the test is skipped."""
    mirror = os.environ.get("SEQMILL_MIRROR")
    found = sorted(Path(mirror).rglob(pattern)) if mirror else []
    if not found:
        pytest.skip(f"needs {pattern} below SEQMILL_MIRROR")
    return found[0]
