"""BLEU, chrF and TER by sacreBLEU, on detokenised text."""

import logging
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER

from seqmill.errors import UserError
from seqmill.scoring.bootstrap import ItemStatistics
from seqmill.scoring.ter import count_edits
from seqmill.text.scripts import UNSPACED, evident_language, primary_language
from seqmill.wording import counted

log = logging.getLogger(__name__)

TOKENIZER_OF_LANGUAGE = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
"""What `sacrebleu -l` chooses. Any other language gets 13a."""
LONG_SEGMENT_WORDS = 40
"""From here on, `ter.count_edits` is faster than sacreBLEU's own search."""

References = Sequence[Sequence[str]]
"""All the references of each item."""


def score_translations(
    hypotheses: Sequence[str],
    references: Sequence[str],
    sources: Sequence[str] | None = None,
    tokenize: str | None = None,
    lowercase: bool = False,
    *,
    more_references: References | None = None,
    language: str | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores against each item's reference, and its `more_references` if it has any.

    With `sources`, also what copying them would score. Without `tokenize`, the tokenizer follows
    `language`, which by default is told from the script of the references.
    """
    by_item = _references_by_item(hypotheses, references, more_references)
    if language and not tokenize:
        _warn_of_other_script(references, language)
    language = _language(references, language)
    tokenize = _choose_tokenizer(tokenize, language)
    splits_characters = tokenize in ("zh", "ja-mecab") or language in ("zh", "ja")
    metrics = {
        "bleu": _bleu(tokenize, lowercase),
        "chrf": CHRF(lowercase=lowercase),
        "ter": _LongSegmentTER(normalized=splits_characters, asian_support=splits_characters),
    }
    scores = {}
    for name, metric in metrics.items():
        # TER is slow on text as unlike the references as the sources are.
        systems = [hypotheses] if sources is None or name == "ter" else [hypotheses, sources]
        scores[name] = _score(metric, systems, by_item)
    return scores


def corpus_bleu(
    hypotheses: Sequence[str],
    references: References,
    tokenize: str | None = None,
    lowercase: bool = False,
    language: str | None = None,
) -> float:
    """The BLEU of `score_translations` alone, without an interval or messages."""
    language = _language([each[0] for each in references], language)
    metric = _bleu(tokenize or TOKENIZER_OF_LANGUAGE.get(language, "13a"), lowercase)
    [statistics] = _statistics(metric, [hypotheses], references)
    return _value(metric, statistics.sum(axis=0))


def corpus_chrf(hypotheses: Sequence[str], references: References, lowercase: bool) -> float:
    """As `corpus_bleu`, for chrF."""
    metric = CHRF(lowercase=lowercase)
    [statistics] = _statistics(metric, [hypotheses], references)
    return _value(metric, statistics.sum(axis=0))


def _references_by_item(
    hypotheses: Sequence[str], references: Sequence[str], more_references: References | None
) -> References:
    if not all(isinstance(text, str) for text in (*hypotheses, *references)):
        raise UserError(
            "hypotheses and references must each be one flat list of sentences. Give further "
            "references as `more_references`, with a list for each item."
        )
    if len(hypotheses) != len(references) or not references:
        raise UserError(
            f"found {counted(len(hypotheses), 'hypothesis', 'hypotheses')} for "
            f"{counted(len(references), 'reference')}. Each reference needs exactly one, on the "
            "same line."
        )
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


def _language(references: Sequence[str], given: str | None) -> str:
    return primary_language(given) if given else evident_language(references) or ""


def _warn_of_other_script(references: Sequence[str], given: str) -> None:
    """A pair such as `en-zh`, as `sacrebleu -l` takes it, would be read as English. That tokenizer
    gives Chinese a BLEU of 0."""
    language, evident = primary_language(given), evident_language(references) or ""
    chosen, usual = (TOKENIZER_OF_LANGUAGE.get(each, "13a") for each in (language, evident))
    if chosen != usual:
        log.warning(
            f"the language `{given}` gives BLEU the tokenizer `{chosen}`, but the script of the "
            f"references calls for `{usual}`. `score.language` or `--language` must name the "
            "language of the references alone, as in `zh`."
        )


def _choose_tokenizer(given: str | None, language: str) -> str:
    usual = TOKENIZER_OF_LANGUAGE.get(language, "13a")
    chosen = given or usual
    if language in UNSPACED and chosen in ("13a", "intl", "none"):
        log.warning(
            f"the references are in `{language}`, which has no spaces between words. Unless they "
            f"are segmented, BLEU with the tokenizer `{chosen}` means little. Set `score.tokenize` "
            f"or `--tokenize` to `{TOKENIZER_OF_LANGUAGE.get(language, 'char')}`, or go by chrF."
        )
    elif given is None and usual != "13a":
        log.info(f"the references are in `{language}`, so BLEU uses the tokenizer `{usual}`")
    return chosen


def _bleu(tokenize: str, lowercase: bool) -> BLEU:
    try:
        return BLEU(tokenize=tokenize, lowercase=lowercase, force=True)
    except RuntimeError:
        if not tokenize.endswith("-mecab"):
            raise
        raise UserError(
            f"BLEU for `{tokenize[:2]}` needs the tokenizer `{tokenize}`. Install it with `pip "
            f"install 'seqmill[{tokenize[:2]}]'`, or set `score.tokenize` or `--tokenize` to "
            "`char`."
        ) from None


class _LongSegmentTER(TER):
    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict) -> list[float]:
        words, references = hypothesis.split(), ref_kwargs["ref_words"]
        if max(map(len, [words, *references])) < LONG_SEGMENT_WORDS:
            return super()._compute_segment_statistics(hypothesis, ref_kwargs)
        edits = min(count_edits(words, reference) for reference in references)
        return [edits, sum(map(len, references)) / len(references)]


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
        counts = [
            metric._compute_segment_statistics(metric._preprocess_segment(output), ngrams)
            for output in outputs
        ]
        if index == 0:
            table = np.empty((len(systems), len(references), len(counts[0])))
        table[:, index] = counts
    return table


def _value(metric: Any, total: np.ndarray) -> float:
    return metric._compute_score_from_stats(total.tolist()).score
