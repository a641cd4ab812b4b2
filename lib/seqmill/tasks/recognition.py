"""Speech recognition, scored by WER and CER."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.part import Assets
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.tasks.task import Task, refuse_stream


class Recognition(Task):
    name, item, side = "recognition", Utterance, "text"
    scorer = "seqmill.scoring.recognition:score_utterances"
    quick_scorer = "seqmill.scoring.recognition:error_rates"
    score_names = quick_scores = lower_is_better = ("wer", "cer")
    sections = {"text": Normalization(), "score": ScoreNormalization()}

    @classmethod
    def check(cls, settings: Any) -> None:
        refuse_stream(settings, "utterances")

    @classmethod
    def check_training_items(cls, items: Iterable[Any], settings: Any, assets: Assets) -> None:
        getattr(settings, "text", Normalization()).check_casing(items)

    @classmethod
    def way_of_scoring(cls, sections: dict[str, Any], scored: Path) -> Any:
        """Ignore `text.case` unless it changes whether the references are all in one case. So on an
        all-uppercase corpus, a model that is trained on lower case is comparable with the
        others."""
        if not (scored / "stm").is_file():
            return sections
        lines = (scored / "stm").read_text(encoding="utf-8").splitlines()
        references = "\n".join(line.partition(" <o> ")[2] for line in lines)
        is_one_case = references in (references.lower(), references.upper())
        text = {key: value for key, value in sections.get("text", {}).items() if key != "case"}
        return {**sections, "text": text, "references are in one case": is_one_case}
