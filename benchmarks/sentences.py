"""Generated sentences, whose words follow Zipf's law."""

import numpy as np

WORDS = 50_000
LETTERS = list("eeeeetttaaaoooiiinnnsssrrhhlldducmfpgwybvkäxjqz")


def random_sentences(count: int, mean_words: int, seed: int = 0) -> list[list[str]]:
    random, ranks = np.random.default_rng(seed), np.arange(1, WORDS + 1)
    sizes = (2.2 + 0.6 * np.log(ranks)).astype(int).tolist()
    spellings = np.random.default_rng(0).choice(LETTERS, (WORDS, max(sizes))).tolist()
    words = np.array(["".join(s[:size]) for s, size in zip(spellings, sizes, strict=True)], object)
    lengths = 1 + random.negative_binomial(8, 8 / (7 + mean_words), count)
    drawn = random.choice(words, lengths.sum(), p=1 / ranks / (1 / ranks).sum())
    return [each.tolist() for each in np.split(drawn, lengths.cumsum()[:-1])]
