"""Beam search and sampling over a batch. No sentence's result depends on the others.

As in RETURNN, a finished hypothesis stays in the beam, and all are ranked by their
length-normalised score at every step. Shapes: S sentences, K hypotheses, V words.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from seqmill.data.text.bpe import END, UNKNOWN
from seqmill.models.hardware.devices import to_device
from seqmill.models.heads.shortlist import WORDS_PER_BLOCK, words_at
from seqmill.models.scorers import Remaining, Rows, StepScorer
from seqmill.search.settings import BeamSettings

# Asking a GPU which sentences have ended is a host sync, so it is not asked at every step.
GPU_STEPS_PER_SYNC = 4


class Hypothesis(NamedTuple):
    tokens: list[int]
    """Without the end token."""
    log_probability: float
    score: float
    """The log probability, normalised for length."""


class Beams(NamedTuple):
    """The hypotheses of the sentences that are still open."""

    sentences: Tensor  # [S], places in the batch. This one stays on the CPU.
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


def best_continuations(settings: BeamSettings) -> Choice:
    def choose(beams: Beams, scores: Tensor) -> tuple[Tensor, Tensor]:
        best, words = top_words(scores, settings.beam)  # [S, K, k]
        lengths = beams.lengths + ~beams.finished
        ranks = (beams.totals[..., None] + best) / lengths[..., None] ** settings.length_penalty
        chosen = ranks.flatten(1).topk(min(settings.beam, ranks[0].numel())).indices
        return chosen // words.shape[2], words.flatten(1).gather(1, chosen)

    return choose


def samples(settings: BeamSettings, numbers: Sequence[int]) -> Choice:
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
        cut = (
            to_device(torch.from_numpy(draws).to(mass.dtype), mass.device)[..., None]
            * mass[..., -1:]
        )
        parents = torch.arange(count, device=scores.device) % scores.shape[1]
        # A GPU's running sum is not exactly flat, so a draw can land on an impossible word.
        words, scores = (mass < cut).sum(2), scores.expand(-1, count, -1)
        is_possible = scores.gather(2, words[..., None])[..., 0].isfinite()
        return parents.expand(len(scores), -1), words.where(is_possible, scores.argmax(2))

    return choose


def generate(
    scorer: StepScorer,
    limits: Tensor,
    choose: Choice,
    length_penalty: float,
    end: int = END,
    banned: int | None = UNKNOWN,
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, of at most `limits` [S] tokens before the end token."""
    count, device = len(limits), limits.device
    results: list[list[Hypothesis]] = [[] for _ in range(count)]
    limits = limits[:, None].clone()
    zeros = torch.zeros_like(limits)
    beams = Beams(
        torch.arange(count), zeros[..., None][..., :0], zeros.float(), zeros, zeros.bool()
    )
    words, rows = zeros + end, torch.arange(count, device=device)[:, None]
    while len(beams.sentences):
        scores, listed = scorer.step(words, rows, Rows.unfinished(beams.finished)), scorer.blocks
        if banned is not None:
            scores[..., banned].fill_(-torch.inf)
        _restrict(scores, beams.finished, limits <= beams.tokens.shape[2], end)
        parents, columns = choose(beams, scores)
        rows = parents + scores.shape[1] * torch.arange(len(scores), device=device)[:, None]
        words = columns if listed is None else words_at(listed.flatten(0, 1), rows, columns)
        beams = _extend(beams, rows, words, scores.flatten(0, 1)[rows, columns], end)

        if not limits.is_cpu and beams.tokens.shape[2] % GPU_STEPS_PER_SYNC:
            continue
        has_ended = _collect_ended(beams, length_penalty, results)
        if has_ended.any():
            on_host = Remaining.after(has_ended)
            remaining = to_device(on_host, device)
            beams = Beams(on_host.of(beams.sentences), *map(remaining.of, beams[1:]))
            words, rows, limits = map(remaining.of, (words, rows, limits))
            scorer.keep(remaining)
    return results


def _restrict(scores: Tensor, finished: Tensor, is_at_limit: Tensor, end: int) -> None:
    """At its limit a hypothesis has to end. One that has ended goes on ending, at no cost."""
    closed = finished | is_at_limit
    cost_of_ending = scores[..., end].masked_fill(finished, 0).clamp(min=-1e4)
    if scores.is_cpu:  # This touches only those rows, but `nonzero` is a host sync on a GPU.
        scores.flatten(0, 1).index_fill_(0, closed.flatten().nonzero()[:, 0], -torch.inf)
    else:
        scores.masked_fill_(closed[..., None], -torch.inf)
    scores[..., end] = cost_of_ending


def _extend(beams: Beams, rows: Tensor, words: Tensor, scores: Tensor, end: int) -> Beams:
    tokens, totals, lengths, finished = (field.flatten(0, 1)[rows] for field in beams[1:])
    totals = totals + scores
    return Beams(
        beams.sentences,
        torch.cat([tokens, words[..., None]], dim=2),
        totals,
        lengths + ~finished,
        (words == end) | ~totals.isfinite(),  # A beam wider than the vocabulary has void places.
    )


def _collect_ended(
    beams: Beams, length_penalty: float, results: list[list[Hypothesis]]
) -> np.ndarray:
    """Put the sentences whose hypotheses have all finished into `results`. Returns their mask."""
    # One array, for one host sync. float64 holds all its fields exactly.
    numbers = torch.stack([beams.totals.double(), beams.lengths, beams.finished], dim=2)
    joined = torch.cat([numbers, beams.tokens], dim=2).cpu().numpy()  # [S, K, 3 + steps]
    has_ended = joined[..., 2].min(1) > 0
    for sentence, rows in zip(beams.sentences.numpy()[has_ended], joined[has_ended], strict=True):
        results[sentence] = [
            Hypothesis(
                [*map(int, tokens[: int(length) - 1])], total, total / length**length_penalty
            )
            for total, length, _, *tokens in rows.tolist()
            if total > -np.inf
        ]
    return has_ended
