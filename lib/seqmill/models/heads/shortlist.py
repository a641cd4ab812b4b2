"""The softmax output for beam search on a CPU: the log probabilities of the likeliest words only.

Three passes over all [rows, vocabulary] logits would take as long as computing them. So this goes
through the vocabulary in tiles that stay in the cache, and keeps of each block of words its peak.
The best `count` words of a row lie in the `count` blocks with the best peaks.
"""

from functools import cached_property

import torch
from torch import Tensor, nn

WORDS_PER_BLOCK = 64
WORDS_PER_TILE = 256
# Fewer rows do not repay the loop over tiles.
FEWEST_ROWS = 64


class Shortlist:
    def __init__(self, table: Tensor, count: int) -> None:
        """For a vocabulary matrix [V, D] of which the best `count` words are wanted."""
        self._table, self._count, self._filler = table, count, -len(table) % WORDS_PER_TILE

    @cached_property
    def _tiles(self) -> Tensor:
        """[tiles, D, words]"""
        whole = nn.functional.pad(self._table, (0, 0, 0, self._filler))
        return whole.unflatten(0, (-1, WORDS_PER_TILE)).mT.contiguous()

    @staticmethod
    def is_faster(table: Tensor, count: int) -> bool:
        return table.is_cpu and len(table) >= 4 * (count + 1) * WORDS_PER_BLOCK

    def of(self, states: Tensor) -> tuple[Tensor, Tensor] | None:
        """For states [R, D]: the log probabilities of some blocks of words, and their numbers.

        The first block is always there, so the special words keep their columns. There is no
        result if a logit is too far from 0 for `exp`, or if there are too few rows to gain.
        """
        if (rows := len(states)) < FEWEST_ROWS:
            return None
        tiles, blocks = len(self._tiles), WORDS_PER_TILE // WORDS_PER_BLOCK
        exps = states.new_empty(tiles, rows, WORDS_PER_TILE)
        peaks, sums = states.new_empty(tiles, rows, blocks), states.new_empty(tiles, rows)
        by_block = exps.view(tiles, rows, blocks, WORDS_PER_BLOCK)
        for number, (tile, out) in enumerate(zip(self._tiles, exps, strict=True)):
            torch.mm(states, tile, out=out).exp_()
            if number == tiles - 1:
                out[:, WORDS_PER_TILE - self._filler :] = 0
            torch.amax(by_block[number], 2, out=peaks[number])
            torch.sum(out, 1, out=sums[number])

        others = peaks.transpose(0, 1).flatten(1)[:, 1:].topk(self._count, sorted=False)
        chosen = nn.functional.pad(others.indices + 1, (1, 0))  # [R, count + 1]
        places = (chosen // blocks * rows + torch.arange(rows)[:, None]) * blocks + chosen % blocks
        kept = exps.view(-1, WORDS_PER_BLOCK).index_select(0, places.flatten()).view(rows, -1)
        z = sums.sum(0)[:, None]
        # The first word is the end token, whose probability counts even where it is tiny.
        smallest = torch.minimum(others.values.min(), kept[:, 0].min())
        if not (smallest > torch.finfo(z.dtype).tiny and z.max() < torch.inf):
            return None
        return kept.log_().sub_(z.log()), chosen


def words_at(blocks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The words at these places of a shortlist."""
    return blocks[rows, columns // WORDS_PER_BLOCK] * WORDS_PER_BLOCK + columns % WORDS_PER_BLOCK
