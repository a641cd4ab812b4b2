"""Translation, scored by BLEU, chrF and TER."""

from pathlib import Path
from typing import Any

from seqmill.data.corpora.parallel.pair import Pair
from seqmill.files.atomic import read_json
from seqmill.tasks.task import WITHOUT_AUDIO, Task, refuse_stream


class Translation(Task):
    name, item, side = "translation", Pair, "target"
    scorer = "seqmill.scoring.pairs:score_pairs"
    score_names = ("bleu", "chrf", "ter")
    quick_scorer = "seqmill.scoring.pairs:bleu_and_chrf"
    quick_scores = ("bleu", "chrf")  # TER takes long on the output of a model that has just begun.
    meaningless = WITHOUT_AUDIO

    @classmethod
    def check(cls, settings: Any) -> None:
        refuse_stream(settings, "sentence pairs")

    @classmethod
    def way_of_scoring(cls, sections: dict[str, Any], scored: Path) -> Any:
        """What counts is the tokenizer that BLEU used, whether it was written or chosen."""
        score = dict(sections.get("score", {}))
        written = score.pop("tokenize", "13a")
        # A subclass may have a scorer of its own, without a signature.
        signature = (read_json(scored / "scores.json") or {}).get("bleu", {}).get("signature", "")
        used = signature.partition("tok:")[2].partition("|")[0]
        return {**sections, "score": score, "tokenizer": used or written}
