"""Translation, scored by BLEU, chrF and TER."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from seqmill.data.corpora.format import Item
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.files.atomic import read_json
from seqmill.scoring.settings import BleuSettings
from seqmill.settings import Settings
from seqmill.tasks.task import WITHOUT_AUDIO, Task, refuse_stream


class Translation(Task):
    name, side = "translation", "target"
    item: ClassVar[type[Item]] = Pair
    scorer = "seqmill.scoring.translation:score_pairs"
    score_names = ("bleu", "chrf", "ter")
    quick_scorer = "seqmill.scoring.translation:bleu_and_chrf"
    quick_scores = ("bleu", "chrf")  # TER takes long on the output of a model that has just begun.
    lower_is_better = ("ter",)
    sections: ClassVar[Mapping[str, Settings]] = {"score": BleuSettings()}
    meaningless = WITHOUT_AUDIO

    @classmethod
    def check(cls, settings: Any) -> None:
        refuse_stream(settings, "sentence pairs")

    @classmethod
    def way_of_scoring(cls, sections: dict[str, Any], scored: Path) -> Any:
        """What counts is the tokenizer that BLEU used, whether a setting, the language of the
        references or a family's own call of sacreBLEU chose it, and likewise the case."""
        score = BleuSettings().model_dump() | sections.get("score", {})
        tokenizer, _, lowercase = map(score.pop, ("tokenize", "language", "lowercase"))
        # A family may have a scorer of its own, without a signature.
        if signature := (read_json(scored / "scores.json") or {}).get("bleu", {}).get("signature"):
            tokenizer = signature.partition("tok:")[2].partition("|")[0]
            lowercase = "case:lc" in signature
        return {**sections, "score": score, "bleu": [tokenizer.replace("auto", "13a"), lowercase]}
