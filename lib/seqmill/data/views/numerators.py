"""Utterances as examples, each with its numerator graph."""

from collections.abc import Iterable, Iterator

import numpy as np

from seqmill.data.audio.front_end import FrontEnd
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.graphs.training_graphs import TrainingGraphs
from seqmill.errors import UserError
from seqmill.families.family import Assets
from seqmill.models.settings.tdnn_lstm import TdnnLstmSettings


def encode_utterances(
    utterances: Iterable[Utterance], settings: TdnnLstmSettings, assets: Assets
) -> Iterator[Example]:
    front_end = FrontEnd(settings.features, assets["statistics"])
    graphs = TrainingGraphs(assets["graphs"])
    for utterance in utterances:
        numerator = graphs.numerator(settings.text.apply(utterance.text or "").split())
        yield {
            **front_end.encode(utterance, keep_waveform="sounds" in assets),
            **numerator._asdict(),
            "frames_needed": np.array([numerator.shortest_path()], np.int32),
            "speaker_vector": _speaker_vector(utterance, settings.speaker_vector_size),
        }


def _speaker_vector(utterance: Utterance, size: int) -> np.ndarray:
    vector = utterance.speaker_vector if size else ()
    if len(vector) != size:
        found = f"a vector of {len(vector)} values" if vector else "no speaker vector"
        raise UserError(
            f"utterance `{utterance.id}` has {found}, and `speaker_vector_size` is {size}. Give "
            "each part of the corpus `speaker_vectors` of that size; `predict` takes pairs of a "
            "path and a vector."
        )
    return np.array(vector, np.float32)
