"""Running the model over texts of any lengths, with no padding and in bounded memory."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqmill.models.char_rnn import Predictor
from seqmill.models.hardware.devices import device_of

TOKENS_PER_PASS = 4096


def start_state(model: Predictor) -> Tensor:
    """One row. With the newline that is still to be read, it has seen a conversation end."""
    newline = torch.tensor([[model.vocabulary.newline]], device=device_of(model))
    return model.predict(newline, None)[1]


def read(model: Predictor, texts: Sequence[np.ndarray], state: Tensor) -> tuple[np.ndarray, Tensor]:
    """The nats of each text of whole lines, and each row's state after its text.

    A state between lines has yet to read the newline before the next, which predicts its start.
    """
    lengths = np.array([len(text) for text in texts])
    texts = [np.append(model.vocabulary.newline, text).astype(np.int64) for text in texts]
    nats, state, done = np.zeros(len(texts)), state.clone(), 0
    while len(rows := np.flatnonzero(lengths > done)):
        end = min(lengths[rows].min(), done + max(1, TOKENS_PER_PASS // len(rows)))
        window = np.stack([texts[row][done : end + 1] for row in rows], axis=1)
        tokens = torch.from_numpy(window).to(state.device)  # [time + 1, rows]
        logits, state[rows] = model.predict(tokens[:-1], state[rows])
        chosen = logits.log_softmax(dim=-1).gather(-1, tokens[1:, :, None])
        nats[rows] -= chosen.sum(dim=(0, 2)).cpu().numpy()
        done = end
    return nats, state
