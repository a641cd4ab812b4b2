"""Models with data to train on, made without a pipeline, a corpus or the network.

Vocabularies and graphs are those of the small models in tests/released, and examples are made up.
"""

import tarfile
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import yaml

from seqmill.encoded.dataset import Dataset
from seqmill.families.family import Assets, Family, FamilySettings
from seqmill.families.model_folder import ModelFolder
from seqmill.families.trained import new_model
from seqmill.settings import checked, merged
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer

CHECKOUT = Path(__file__).parents[2]


class Examples(Dataset):
    """A dataset in memory."""

    def __init__(self, examples):
        self._count, self.values, self._offsets = len(examples), {}, {}
        for name in examples[0]:
            arrays = [example[name] for example in examples]
            self.values[name] = np.concatenate(arrays)
            self._offsets[name] = np.cumsum([0, *map(len, arrays)])


@dataclass
class Workload:
    family: Family
    settings: FamilySettings
    assets: Assets
    data: Dataset

    def build(self):
        return new_model(self.family, self.settings, self.assets)

    def trainer(self, work, device, half):
        """`half` is the type of mixed precision, or None for float32."""
        work.mkdir(parents=True, exist_ok=True)
        data, group = self.data, ProcessGroup()
        with patch("seqmill.training.trainer.half_type", lambda *_: half):
            return Trainer(self.build, self.settings.train, data, data, work, device, group)

    def search(self, model):
        return self.family.build_search(model.eval(), self.settings, self.assets)


def released_model(family, folder):
    """The small trained model of a family, unpacked below `folder`."""
    if not (folder / family).exists():
        with tarfile.open(CHECKOUT / "tests/released/0.1.0" / f"{family}.tar.xz") as archive:
            archive.extractall(folder / family, filter="data")
    return ModelFolder.open(folder / family / "results/experiments/base/model")


def recipe_sections(recipe, experiment):
    """The family of a recipe's experiment, and the sections that say how it computes."""
    config = yaml.safe_load((CHECKOUT / f"config/recipes/{recipe}.yaml").read_bytes())
    sections = config["experiments"][experiment]
    wanted = ("model", "objective", "train", "decode")
    return sections["family"], {name: sections[name] for name in wanted if name in sections}


def made_up(family, sections, lengths, folder):
    """A workload with these settings, and one made-up example of each length."""
    model = released_model(family, folder)
    fixed = {name: model.sections[name] for name in ("features",) if name in model.sections}
    whole_passes = {"train": {"partition_epoch": 1}}
    settings = checked(model.family.settings, merged(sections | fixed, whole_passes))
    random = np.random.default_rng(1)
    examples = [EXAMPLE_MAKERS[family](length, model.assets, random) for length in lengths]
    return Workload(model.family, settings, model.assets, Examples(examples))


def _pair(length, assets, random):
    from seqmill.text.bpe import END

    lengths = {"source": length, "target": max(2, length - random.integers(3))}
    return {side: np.append(random.integers(3, 40, n - 1), END) for side, n in lengths.items()}


def _features(length, random):
    return random.standard_normal((length, 12), np.float32)


def _spelled_utterance(length, assets, random):
    labels = random.integers(5, size=max(1, length // 12))
    needed = np.array([2 * len(labels)])
    return {"features": _features(length, random), "labels": labels, "frames_needed": needed}


def _utterance_with_graph(length, assets, random):
    from seqmill.families.tdnn_lstm.training_graphs import TrainingGraphs

    words = random.choice(["ab", "cad", "bc", "dab"], max(1, length // 40)).tolist()
    numerator = TrainingGraphs(assets["graphs"]).numerator(words)
    return {
        "features": _features(length, random),
        **numerator._asdict(),
        "frames_needed": np.array([numerator.shortest_path()]),
        "speaker_vector": np.zeros(0, np.float32),
    }


def _tree(length, assets, random):
    """Of `length` words. It branches to the left, so it has as many levels as there can be."""
    sizes, levels = [1], [0]
    for level in range(1, length):
        sizes += [1, level + 1]
        levels += [0, level]
    return {
        "words": random.integers(8, size=length),
        "sizes": np.array(sizes),
        "levels": np.array(levels),
        "labels": random.integers(3, size=len(sizes)),
    }


def _conversation(length, assets, random):
    from seqmill.families.char_rnn.vocabulary import Vocabulary

    tokens = random.integers(20, 90, length)
    tokens[length // 2] = tokens[-1] = Vocabulary.open(assets).newline
    return {"tokens": tokens}


EXAMPLE_MAKERS = {
    "transformer": _pair,
    "deepspeech2": _spelled_utterance,
    "tdnn-lstm": _utterance_with_graph,
    "tree-lstm": _tree,
    "char-rnn": _conversation,
}
