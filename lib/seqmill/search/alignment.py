"""Word alignments from the HMM output's posterior over source positions."""

from collections.abc import Sequence

import numpy as np

from seqmill.data.text.units import SPACE


def word_numbers(pieces: Sequence[str]) -> np.ndarray:
    """For each subword, the number of its word in the detokenised text."""
    numbers, word, is_open = [], -1, False
    for piece in pieces:
        if piece.startswith(SPACE):
            is_open = False
        if not is_open and piece != SPACE:
            word, is_open = word + 1, True
        numbers.append(word if is_open else word + 1)  # A bare mark belongs to the next word.
    return np.minimum(np.array(numbers, int), word)


def align_words(posterior: np.ndarray, source: Sequence[str], target: Sequence[str]) -> str:
    """Each target word's likeliest source word, as `source-target` pairs counted from 0.

    `posterior` is [target subwords, source subwords].
    """
    source_words, target_words = word_numbers(source), word_numbers(target)
    shape = (target_words.max(initial=-1) + 1, source_words.max(initial=-1) + 1)
    if 0 in shape:
        return ""
    mass = np.zeros(shape)
    np.add.at(mass, (target_words[:, None], source_words[None]), posterior)
    return " ".join(f"{source}-{target}" for target, source in enumerate(mass.argmax(1)))
