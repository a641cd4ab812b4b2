"""Beam search and sampling over a batch. No sentence's result depends on the others.

As in RETURNN, a finished hypothesis stays in the beam, and all are ranked by their
length-normalised score at every step. Shapes: S sentences, K hypotheses, V words.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from seqmill.families.transformer.settings import DecodeSettings
from seqmill.families.transformer.stepper import EnsembleStepper
from seqmill.text.bpe import END, UNKNOWN

WORDS_PER_BLOCK = 64


class Hypothesis(NamedTuple):
    tokens: list[int]
    """Without the end token."""
    log_probability: float
    score: float
    """The log probability, normalised for length."""


class Beams(NamedTuple):
    """The hypotheses of the sentences that are still open."""

    sentences: Tensor  # [S], places in the batch
    tokens: Tensor  # [S, K, steps]
    totals: Tensor  # [S, K], log probabilities
    lengths: Tensor  # [S, K], with the end token
    finished: Tensor  # [S, K]


class Choice(Protocol):
    def __call__(self, beams: Beams, scores: Tensor) -> tuple[Tensor, Tensor]:
        """From the words' scores [S, K, V], the next beams' parents and words, [S, K'] each."""


def top_words(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`, several times faster on a CPU: the best words lie in the blocks with
    the best maxima, and a maximum is cheap."""
    words = scores.shape[-1]
    blocks = words // WORDS_PER_BLOCK
    if not scores.is_cpu or blocks < 4 * count:
        return scores.topk(min(count, words))
    whole = blocks * WORDS_PER_BLOCK
    peaks = scores[..., :whole].unflatten(-1, (blocks, WORDS_PER_BLOCK)).amax(-1)
    starts = peaks.topk(count, sorted=False).indices[..., None] * WORDS_PER_BLOCK
    rest = torch.arange(whole, words).expand(*scores.shape[:-1], -1)
    candidates = torch.cat([(starts + torch.arange(WORDS_PER_BLOCK)).flatten(-2), rest], dim=-1)
    best, places = scores.gather(-1, candidates).topk(count)
    return best, candidates.gather(-1, places)


def best_continuations(settings: DecodeSettings) -> Choice:
    def choose(beams: Beams, scores: Tensor) -> tuple[Tensor, Tensor]:
        best, words = top_words(scores, settings.beam)  # [S, K, k]
        lengths = beams.lengths + ~beams.finished
        ranks = (beams.totals[..., None] + best) / lengths[..., None] ** settings.length_penalty
        chosen = ranks.flatten(1).topk(min(settings.beam, ranks[0].numel())).indices
        return chosen // words.shape[2], words.flatten(1).gather(1, chosen)

    return choose


def samples(settings: DecodeSettings, numbers: Sequence[int]) -> Choice:
    """Independent samples. Each sentence has its own generator, seeded by its number."""
    generators = [np.random.default_rng([settings.seed, number]) for number in numbers]
    count = settings.nbest or 1

    def choose(beams: Beams, scores: Tensor) -> tuple[Tensor, Tensor]:
        if settings.top_k:
            floor = top_words(scores, settings.top_k)[0][..., -1:]
            scores = scores.masked_fill(scores < floor, -torch.inf)
        mass = (scores / settings.temperature).softmax(2).cumsum(2).expand(-1, count, -1)
        draws = np.stack(
            [1 - generators[index].random(count) for index in beams.sentences.tolist()]
        )
        cut = torch.from_numpy(draws).to(mass)[..., None] * mass[..., -1:]
        parents = torch.arange(count, device=scores.device) % scores.shape[1]
        # A GPU's running sum is not exactly flat, so a draw can land on an impossible word.
        words, scores = (mass < cut).sum(2), scores.expand(-1, count, -1)
        is_possible = scores.gather(2, words[..., None])[..., 0].isfinite()
        return parents.expand(len(scores), -1), words.where(is_possible, scores.argmax(2))

    return choose


def generate(
    stepper: EnsembleStepper, limits: Tensor, choose: Choice, length_penalty: float
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, of at most `limits` [S] tokens before the end token."""
    results: list[list[Hypothesis]] = [[] for _ in limits]
    sentences = torch.arange(len(limits), device=limits.device)
    zeros = torch.zeros_like(limits)[:, None]
    beams = Beams(sentences, zeros[..., None][..., :0], zeros.float(), zeros, zeros.bool())
    words, rows = zeros + END, sentences[:, None]
    while len(beams.sentences):
        scores = stepper.step(words, rows)
        scores[..., UNKNOWN] = -torch.inf
        # At its limit a hypothesis has to end. One that has ended goes on ending, at no cost.
        closed = beams.finished | (limits[beams.sentences, None] <= beams.tokens.shape[2])
        cost_of_ending = scores[..., END].masked_fill(beams.finished, 0).clamp(min=-1e4)
        scores.flatten(0, 1).index_fill_(0, closed.flatten().nonzero()[:, 0], -torch.inf)
        scores[..., END] = cost_of_ending

        parents, words = choose(beams, scores)
        rows = parents + scores.shape[1] * torch.arange(len(scores), device=rows.device)[:, None]
        beams = _extend(beams, rows, words, scores.flatten(0, 1)[rows, words])

        is_over = beams.finished.all(1)
        if is_over.any():
            _collect(Beams(*(field[is_over] for field in beams)), length_penalty, results)
            kept = (~is_over).nonzero()[:, 0]
            beams, words, rows = Beams(*(field[kept] for field in beams)), words[kept], rows[kept]
            stepper.keep_sentences(kept)
    return results


def _extend(beams: Beams, rows: Tensor, words: Tensor, scores: Tensor) -> Beams:
    tokens, totals, lengths, finished = (field.flatten(0, 1)[rows] for field in beams[1:])
    totals = totals + scores
    return Beams(
        beams.sentences,
        torch.cat([tokens, words[..., None]], dim=2),
        totals,
        lengths + ~finished,
        (words == END) | ~totals.isfinite(),  # A beam wider than the vocabulary has void places.
    )


def _collect(beams: Beams, length_penalty: float, results: list[list[Hypothesis]]) -> None:
    for sentence, *fields, _ in zip(*(field.tolist() for field in beams), strict=True):
        results[sentence] = [
            Hypothesis(tokens[: length - 1], total, total / length**length_penalty)
            for tokens, total, length in zip(*fields, strict=True)
            if total > -np.inf
        ]
