"""Workloads whose examples are made up.

Vocabularies and graphs are those of the small trained models in tests/released.
"""

import tarfile
from contextlib import redirect_stderr
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from unittest import SkipTest

import numpy as np

from seqmill.data.audio.front_end import STATISTICS_FILE
from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.graphs.graph import Graph
from seqmill.data.graphs.training_graphs import TrainingGraphs
from seqmill.data.text.bpe import END
from seqmill.data.text.vocabulary import Vocabulary as TreeVocabulary
from seqmill.data.views.alphabet import Vocabulary
from seqmill.data.views.subwords import SubwordPair
from seqmill.engine.trained.folder import WEIGHTS_FILE
from seqmill.families import find_family
from seqmill.files.atomic import read_json
from seqmill.settings import merged
from tests.gpu.workloads import Workload

CHECKOUT = Path(__file__).parents[2]


def released_model(family, folder):
    """The folder of a family's small trained model, which is unpacked below `folder`."""
    if not (folder / family).exists():
        with tarfile.open(CHECKOUT / "tests/released/0.1.0" / f"{family}.tar.xz") as archive:
            archive.extractall(folder / family, filter="data")
    return folder / family / "results/experiments/base/model"


def released_assets(family, folder):
    return {path.name: path for path in released_model(family, folder).iterdir() if path.is_dir()}


def conformer_assets(folder):
    graphs = released_assets("tdnn-lstm", folder)["graphs"]
    spelling = released_assets("deepspeech2", folder)
    return {"graphs": graphs, "units": spelling["units"], "statistics": spelling["statistics"]}


def pretrained_assets(make, folder, *arguments):
    """`make` writes a transformers model, as the functions of tests/huggingface/tiny.py do."""
    if not find_spec("transformers"):
        raise SkipTest("needs the library transformers")
    if not (path := folder / make.__name__).exists():
        with redirect_stderr(StringIO()):  # Its progress bars
            make(path, *arguments)
    return {"pretrained": path, "classes": released_assets("tree-lstm", folder)["classes"]}


def made_up(family, sections, assets, lengths):
    """A workload with random weights, and one example of each length."""
    workload = Workload(find_family(family), sections, assets, [])
    workload.examples = EXAMPLE_MAKERS[family](lengths, workload, np.random.default_rng(1))
    return workload


def released(family, sections, folder, lengths):
    """The same with a small trained model. `sections` change the settings that it has."""
    path = released_model(family, folder)
    sections = merged(read_json(path / "model.json")["settings"], sections)
    workload = made_up(family, sections, released_assets(family, folder), lengths)
    workload.weights = path / WEIGHTS_FILE
    return workload


def _pairs(lengths, workload, random):
    words = SubwordPair(workload.settings, workload.assets)
    source, target = len(words.source), len(words.target)
    return [
        {
            "source": np.append(random.integers(3, source, length - 1), END),
            "target": np.append(random.integers(3, target, length - random.integers(1, 3)), END),
        }
        for length in lengths
    ]


def _features(lengths, workload, random):
    size = len(read_json(workload.assets["statistics"] / STATISTICS_FILE)["mean"])
    return [random.standard_normal((length, size), np.float32) for length in lengths]


def _spelled_utterances(lengths, workload, random):
    return [
        {
            "features": features,
            "labels": random.integers(5, size=len(features) // 12),
            "frames_needed": np.array([len(features) // 6]),
        }
        for features in _features(lengths, workload, random)
    ]


def _utterances_with_graphs(lengths, workload, random):
    graphs, examples = TrainingGraphs(workload.assets["graphs"]), []
    # The denominator must know the units' sequences, and so the words.
    words = read_json(workload.assets["graphs"] / "words.json") or ["ab", "cad", "bc", "dab"]
    for features in _features(lengths, workload, random):
        numerator = graphs.numerator(random.choice(words, max(1, len(features) // 40)).tolist())
        size = getattr(workload.settings, "speaker_vector_size", 0)
        vector = random.standard_normal(size, np.float32)
        needed = np.array([numerator.shortest_path()])
        rest = {"features": features, "frames_needed": needed, "speaker_vector": vector}
        examples.append(numerator._asdict() | rest)
    return examples


def _utterances_for_every_head(lengths, workload, random):
    spelled = _spelled_utterances(lengths, workload, random)
    graphs = _utterances_with_graphs(lengths, workload, random)
    return [
        example | {f"graph_{name}": graph[name] for name in (*Graph._fields, "frames_needed")}
        for example, graph in zip(spelled, graphs, strict=True)
    ]


def _trees(lengths, workload, random):
    """They branch to the left, so they have as many levels as their words allow."""
    words, examples = len(TreeVocabulary(workload.assets)), []
    for length in lengths:
        sizes, levels = [1], [0]
        for level in range(1, length):
            sizes += [1, level + 1]
            levels += [0, level]
        shape = {"sizes": np.array(sizes), "levels": np.array(levels)}
        labels = random.integers(3, size=len(sizes))
        examples.append({"words": random.integers(words, size=length), "labels": labels, **shape})
    return examples


def _conversations(lengths, workload, random):
    """Each of two turns."""
    newline, examples = Vocabulary.open(workload.assets).newline, []
    for length in lengths:
        tokens = random.integers(20, 90, length)
        tokens[length // 2] = tokens[-1] = newline
        examples.append({"tokens": tokens})
    return examples


def _tokens_in(*fields):
    """For transformers' models, whose smallest vocabulary here has 50 tokens."""
    return lambda lengths, workload, random: [
        {field: random.integers(5, 50, length) for field in fields} for length in lengths
    ]


def _labelled_sentences(lengths, workload, random):
    sentences = _tokens_in("tokens")(lengths, workload, random)
    return [sentence | {"label": random.integers(3, size=1)} for sentence in sentences]


def _prompted(item_of, *arguments):
    def examples(lengths, workload, random):
        items = (item_of("abcdefg"[:length], *arguments) for length in lengths)
        return list(workload.family.encode_items(items, workload.settings, workload.assets))

    return examples


def _waveforms(lengths, workload, random):
    """Lengths are in frames of 10 ms, at 16 kHz."""
    return [
        {
            "samples": random.integers(-9000, 9000, 160 * length, np.int16),
            "frames": np.empty((length, 0), np.int8),
            "labels": random.integers(3, 7, length // 12),
        }
        for length in lengths
    ]


EXAMPLE_MAKERS = {
    "transformer": _pairs,
    "deepspeech2": _spelled_utterances,
    "conformer": _utterances_for_every_head,
    "conformer-translation": _spelled_utterances,
    "tdnn-lstm": _utterances_with_graphs,
    "tree-lstm": _trees,
    "char-rnn": _conversations,
    "huggingface-translation": _tokens_in("source", "target"),
    "huggingface-dialogue": _tokens_in("tokens", "prompt"),
    "huggingface-classes": _labelled_sentences,
    "huggingface-prompted-translation": _prompted(Pair, "ab"),
    "huggingface-prompted-classes": _prompted(Tree.of_sentence, "0", ""),
    "huggingface-prompted-dialogue": _prompted(lambda turn: Conversation([turn, "ab"])),
    "huggingface-speech": _waveforms,
    "huggingface-speech-translation": _waveforms,
}
