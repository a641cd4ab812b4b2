"""seqmill's own CTC beam search against flashlight's, in CPU time and in what they find.

The language models are learned from made-up text with Zipf's law, and the network's output is a
noisy spelling of more such text, so that nothing needs to be trained.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from scipy.special import log_softmax

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.arpa import read_arpa
from seqmill.data.text.ctc_paths import labels_of
from seqmill.data.text.language_model import LanguageModel, build_language_model, has_flashlight
from seqmill.data.text.settings import LanguageModelJob, UnitsJob
from seqmill.data.text.units import Units, learn_units
from seqmill.search.ctc.decoder import BeamOptions
from seqmill.search.ctc.prefix import PrefixSearch

WORDS, TRAINING_TEXTS, TEST_TEXTS, WORDS_PER_TEXT = 20_000, 10_000, 20, 10
OPTIONS = BeamOptions(beam=64, cutoff_top_n=40, alpha=1.5, beta=1.0)
LETTERS = list("abcdefghijklmnopqrstuvwxyz")


def made_up_texts(random: np.random.Generator) -> list[str]:
    words = ["".join(random.choice(LETTERS, size)) for size in random.integers(2, 9, WORDS)]
    shares = 1 / np.arange(1, WORDS + 1)
    shape = TRAINING_TEXTS + TEST_TEXTS, WORDS_PER_TEXT
    return list(map(" ".join, random.choice(words, shape, p=shares / shares.sum())))


def noisy_emissions(text: str, units: Units, random: np.random.Generator) -> np.ndarray:
    """[frames, units + 1]: each unit lasts one frame, and a blank follows it."""
    path = [each for unit in units.encode(text) for each in (unit, len(units))]
    logits = random.normal(0, 2, (len(path), len(units) + 1))
    logits[np.arange(len(path)), path] += 8
    return log_softmax(logits, axis=1)


def compare(folder: Path, units: Units, utterances: list[np.ndarray]) -> None:
    started = time.process_time()
    searches = {"flashlight": PrefixSearch.open(folder, units)}
    halfway = time.process_time()
    with patch.dict(sys.modules, flashlight=None):
        searches["own"] = PrefixSearch.open(folder, units)
    ngrams = sum(read_arpa(LanguageModel(folder).path)[0])
    print(
        f"  loading {ngrams:,} n-grams: {time.process_time() - halfway:.2f} s, "
        f"and {halfway - started:.2f} s with flashlight"
    )

    seconds, same = dict.fromkeys(searches, 0.0), 0
    for emissions in utterances:
        found = []
        for name, search in searches.items():
            started = time.process_time()
            found.append(labels_of(next(search.paths(emissions, OPTIONS)).path, len(units)))
            seconds[name] += time.process_time() - started
        same += found[0] == found[1]
    print(
        f"  {sum(map(len, utterances)) / seconds['own']:,.0f} frames a second, in "
        f"{seconds['own'] / seconds['flashlight']:.1f} times flashlight's time; "
        f"{same} of {len(utterances)} transcripts are the same"
    )


def main() -> None:
    if not has_flashlight():
        raise SystemExit("This benchmark needs flashlight-text, and so Python 3.11 or 3.12.")
    random = np.random.default_rng(0)
    texts = made_up_texts(random)
    train = {"parsed.train": [Utterance("u", text) for text in texts[:TRAINING_TEXTS]]}
    with TemporaryDirectory() as name:
        folder = Path(name)
        learn_units(UnitsJob(), train, folder)
        units = Units.open(folder)
        utterances = [noisy_emissions(text, units, random) for text in texts[TRAINING_TEXTS:]]
        for unit, order in (("words", 3), ("characters", 5)):
            print(f"A {order}-gram of {unit}, with a beam of {OPTIONS.beam}")
            job = LanguageModelJob(language_model={"unit": unit, "order": order})
            build_language_model(job, train, folder)
            compare(folder, units, utterances)
