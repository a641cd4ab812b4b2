"""BLEU, chrF and TER by sacreBLEU, on detokenised text."""

import logging
import unicodedata
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import regex
from sacrebleu.metrics import BLEU, CHRF, TER

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.part import Assets
from seqmill.data.text.scripts import (
    UNSPACED,
    evident_language,
    lacks_word_spaces,
    mean_run,
    primary_language,
)
from seqmill.errors import UserError
from seqmill.scoring.bootstrap import ItemStatistics
from seqmill.scoring.decoded import check_one_for_each, read_outputs
from seqmill.scoring.settings import BleuSettings
from seqmill.scoring.ter import count_edits

log = logging.getLogger(__name__)

TOKENIZER_OF_LANGUAGE = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
"""What `sacrebleu -l` chooses, and Cantonese."""
WITHOUT_TOKENIZER = UNSPACED - TOKENIZER_OF_LANGUAGE.keys()
"""Thai, Lao, Khmer, Burmese and Tibetan, whose words sacreBLEU cannot find."""
BLEU_ORDER = 4
LONG_SEGMENT_WORDS = 40
"""From here on, `ter.count_edits` is faster than sacreBLEU's own search."""

References = Sequence[Sequence[str]]
"""All the references of each item."""


def score_translations(
    hypotheses: Sequence[str],
    references: Sequence[str],
    sources: Sequence[str] | None = None,
    tokenize: str | None = "auto",
    lowercase: bool = False,
    *,
    more_references: References | None = None,
    language: str | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores against each item's reference, and its `more_references` if it has any.

    With `sources`, also what copying them would score. The tokenizer `auto` follows `language`,
    which by default is told from the script of the references.
    """
    by_item = _references_by_item(hypotheses, references, more_references)
    chosen = _tokenizer(tokenize, references, language)
    _check_word_spaces(hypotheses, references, chosen, is_written=chosen == tokenize)
    if chosen not in (tokenize, "13a"):
        log.info(f"for the references' language, BLEU uses the tokenizer `{chosen}`")
    metrics = {
        "bleu": _bleu(chosen, lowercase, by_item),
        "chrf": CHRF(lowercase=lowercase),
        "ter": _ter(chosen, references, language),
    }
    scores = {}
    for name, metric in metrics.items():
        # TER is slow on text as unlike the references as the sources are.
        systems = [hypotheses] if sources is None or name == "ter" else [hypotheses, sources]
        scores[name] = _score(metric, systems, by_item)
    return scores


def score_pairs(
    pairs: Iterable[Pair], decoded: Path, settings: Any, assets: Assets, out: Path
) -> dict[str, dict[str, Any]]:
    pairs, score = list(pairs), getattr(settings, "score", BleuSettings())
    return score_translations(
        hypotheses=read_outputs(decoded),
        references=[pair.target or "" for pair in pairs],
        sources=[pair.source for pair in pairs],
        tokenize=score.tokenize,
        lowercase=score.lowercase,
        more_references=[pair.more_targets for pair in pairs],
        language=score.language,
    )


def bleu_and_chrf(outputs: list[str], pairs: list[Pair], settings: Any) -> dict[str, float]:
    return corpus_scores(outputs, [pair.references for pair in pairs], settings)


def corpus_scores(outputs: list[str], references: References, settings: Any) -> dict[str, float]:
    """The BLEU and chrF of `score_translations` alone, without intervals or messages."""
    score = getattr(settings, "score", BleuSettings())
    chosen = _tokenizer(score.tokenize, [each[0] for each in references], score.language)
    bleu, chrf = _bleu(chosen, score.lowercase, references), CHRF(lowercase=score.lowercase)
    return {
        name: _value(metric, _statistics(metric, [outputs], references)[0].sum(axis=0))
        for name, metric in (("bleu", bleu), ("chrf", chrf))
    }


def _references_by_item(
    hypotheses: Sequence[str], references: Sequence[str], more_references: References | None
) -> References:
    if not all(isinstance(text, str) for text in (*hypotheses, *references)):
        raise UserError(
            "hypotheses and references must each be one flat list of sentences. Give further "
            "references as `more_references`, with a list for each item."
        )
    check_one_for_each(hypotheses, references)
    more = [()] * len(references) if more_references is None else more_references
    if len(more) != len(references) or any(isinstance(each, str) for each in more):
        raise UserError(f"`more_references` needs a list for each of the {len(references):,} items")
    by_item = [(first, *others) for first, others in zip(references, more, strict=True)]
    if not any(text.strip() for each in by_item for text in each):
        raise UserError(
            "all references are empty, so no score would mean anything. Check their file or "
            "column. To decode a split without scoring it, give it no target."
        )
    return by_item


def _tokenizer(written: str | None, references: Sequence[str], language: str | None) -> str:
    if written and written != "auto":
        return written
    script = evident_language(references) or ""
    if script in WITHOUT_TOKENIZER:
        return "char" if lacks_word_spaces(references) else "13a"
    chosen = TOKENIZER_OF_LANGUAGE.get(primary_language(language or script), "13a")
    if chosen == "13a" and script in TOKENIZER_OF_LANGUAGE:
        raise UserError(
            f"the references look like `{script}`, but their language is given as `{language}`. "
            "`score.language` or `--language` names the language of the references alone. To "
            "choose BLEU's tokenizer yourself, set `score.tokenize` or `--tokenize`."
        )
    return chosen


def _check_word_spaces(
    hypotheses: Sequence[str], references: Sequence[str], tokenize: str, is_written: bool
) -> None:
    """A tokenizer that goes by spaces needs both sides of a script without them segmented."""
    if tokenize not in ("13a", "intl", "none") or evident_language(references) not in UNSPACED:
        return
    if lacks_word_spaces(references) or mean_run(hypotheses) > 2 * mean_run(references):
        if not is_written:
            raise UserError(
                "the references are segmented into words and the outputs are not, so BLEU would "
                "match next to nothing. Set `score.tokenize` or `--tokenize` to `char`."
            )
        log.warning(f"the text has no spaces between words, so BLEU with `{tokenize}` means little")


def _bleu(tokenize: str, lowercase: bool, references: References) -> BLEU:
    try:
        metric = BLEU(tokenize=tokenize, lowercase=lowercase, force=True)
    except RuntimeError:
        if not tokenize.endswith("-mecab"):
            raise
        raise UserError(
            f"BLEU for `{tokenize[:2]}` needs the tokenizer `{tokenize}`. Install it with `pip "
            f"install 'seqmill[{tokenize[:2]}]'`, or set `score.tokenize` or `--tokenize` to "
            "`char`."
        ) from None
    # Against references without any 4-gram, such as single words, even they would score 0.
    lengths = (len(metric.tokenizer(text).split()) for each in references for text in each)
    if all(length < BLEU_ORDER for length in lengths):
        metric.effective_order = not lacks_word_spaces([each[0] for each in references])
    return metric


def _ter(tokenize: str, references: Sequence[str], language: str | None) -> TER:
    script = evident_language(references) or ""
    if script in WITHOUT_TOKENIZER and (tokenize == "char" or lacks_word_spaces(references)):
        return _CharacterTER()
    language = primary_language(language or script)
    is_asian = bool({tokenize, TOKENIZER_OF_LANGUAGE.get(language)} & {"zh", "ja-mecab"})
    return _LongSegmentTER(normalized=is_asian, asian_support=is_asian)


class _LongSegmentTER(TER):
    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict) -> list[float]:
        words, references = hypothesis.split(), ref_kwargs["ref_words"]
        if max(map(len, [words, *references])) < LONG_SEGMENT_WORDS:
            return super()._compute_segment_statistics(hypothesis, ref_kwargs)
        edits = min(count_edits(words, reference) for reference in references)
        return [edits, sum(map(len, references)) / len(references)]


class _CharacterTER(_LongSegmentTER):
    """sacreBLEU's TER of the text with a space after each character."""

    def __init__(self) -> None:
        super().__init__()
        self.tokenizer_signature = "char"

    def _preprocess_segment(self, sent: str) -> str:
        return " ".join("".join(sent.lower().split()))


def _score(metric: Any, systems: list[Sequence[str]], references: References) -> dict[str, Any]:
    own, *copied = _statistics(metric, systems, references)
    of_sentence = copy(metric)
    if isinstance(metric, BLEU):  # As in `sentence_bleu`, or a short sentence would score 0.
        of_sentence.effective_order = True
    score = ItemStatistics(
        own,
        lambda total, _: _value(metric, total),
        is_percentage=True,
        item_score=lambda row: _value(of_sentence, row),
    ).with_interval()
    counts = set(map(len, references))
    metric.num_refs = counts.pop() if len(counts) == 1 else -1  # The signature shows -1 as `var`.
    score["signature"] = str(metric.get_signature())
    if copied:
        score["baselines"] = {"copying the source": _value(metric, copied[0].sum(axis=0))}
    return score


def _statistics(metric: Any, systems: list[Sequence[str]], references: References) -> np.ndarray:
    """[systems, items, counts]. sacreBLEU's public methods give no counts by item, and hold the
    n-grams of all references at once, which takes gigabytes. These are the steps within them."""
    table = np.empty(0)
    for index, (texts, *outputs) in enumerate(zip(references, *systems, strict=True)):
        ngrams = metric._extract_reference_info(list(map(metric._preprocess_segment, texts)))
        outputs = [_encoded_like(output, texts) for output in outputs]
        counts = [
            metric._compute_segment_statistics(metric._preprocess_segment(output), ngrams)
            for output in outputs
        ]
        if index == 0:
            table = np.empty((len(systems), len(references), len(counts[0])))
        table[:, index] = counts
    return table


def _encoded_like(output: str, references: Sequence[str]) -> str:
    """Unicode has several encodings of `é` or `क़`, which sacreBLEU takes for different letters.
    The output gets those of its references, which stay as everybody else scores against them."""
    if all(unicodedata.is_normalized("NFC", text) for text in (output, *references)):
        return output
    letters = dict.fromkeys(regex.findall(r"\X", " ".join(references)))
    encodings = {unicodedata.normalize("NFC", letter): letter for letter in letters}
    return "".join(
        letter if letter in letters else encodings.get(unicodedata.normalize("NFC", letter), letter)
        for letter in regex.findall(r"\X", output)
    )


def _value(metric: Any, total: np.ndarray) -> float:
    return metric._compute_score_from_stats(total.tolist()).score
