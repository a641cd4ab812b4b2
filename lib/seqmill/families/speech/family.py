"""The base class of the families that recognise speech."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from seqmill.data.audio.augmentation_settings import SoundsJob
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.text.normalization import Normalization
from seqmill.data.text.settings import LanguageModelJob, LanguageModelSettings
from seqmill.errors import UserError
from seqmill.families.family import Assets, Family, Preparation, Scores
from seqmill.families.speech.settings import SpeechSettings
from seqmill.files.atomic import read_json


class SpeechFamily(Family):
    item = Utterance
    score_names = ("wer", "cer")
    may_change: ClassVar[tuple[str, ...]] = ("augment", "spec_augment")
    decode_for_files = ("nbest", "lattice_beam", "word_times")

    def score_outputs(
        self,
        items: Iterable[Utterance],
        decoded: Path,
        settings: SpeechSettings,
        assets: Assets,
        out: Path,
    ) -> Scores:
        from seqmill.scoring.recognition import score_utterances

        return score_utterances(items, decoded, settings, assets, out)

    def score_for_selection(
        self, name: str, items: list[Utterance], decoded: Path, settings: Any, assets: Assets
    ) -> float:
        from seqmill.scoring.recognition import wer_or_cer

        return wer_or_cer(name, items, decoded, settings)

    def way_of_scoring(self, sections: dict[str, Any], scored: Path) -> Any:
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

    def tuned_error(self, assets: Assets) -> float:
        return read_json(assets["tuning"] / "tuned.json")["wer"]

    def check_training_items(self, items: Iterable[Any], settings: Any, assets: Assets) -> None:
        settings.text.check_casing(items)
        _check_volume(settings)  # Not in `check`, by which stored models would no longer open.

    def check(self, settings: Any) -> None:
        if settings.train.order == "stream":
            raise UserError("`train.order: stream` is for running text, not for utterances")


def _check_volume(settings: Any) -> None:
    if not any(each.type == "volume" and each.prob for each in getattr(settings, "augment", ())):
        return
    if settings.features.level_db is not None:
        cause, remedy = "`features.level_db`", "Set that to `null`"
    elif settings.features.normalize == "utterance":
        cause, remedy = "`features.normalize: utterance`", "Normalise in another way"
    else:
        return
    raise UserError(
        f"the augmentation `volume` has no effect, as {cause} undoes any gain. {remedy}, or "
        "remove `volume` from `augment`."
    )


def audio_preparations(settings: SpeechSettings) -> dict[str, Preparation]:
    jobs = {"statistics": Preparation("feature-statistics", _measure_features, settings.features)}
    if settings.augment:
        jobs["sounds"] = Preparation(
            "sounds",
            _gather_sounds,
            SoundsJob.of(settings.augment),
            reads=(),
            serves=("encode", "train"),
        )
    return jobs


def language_model_preparation(
    text: Normalization, language_model: LanguageModelSettings, serves: tuple[str, ...]
) -> Preparation:
    return Preparation(
        "language-model",
        _build_language_model,
        LanguageModelJob(text=text, language_model=language_model),
        serves=serves,
    )


def _measure_features(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.audio.front_end import measure_features

    measure_features(job, inputs, out)


def _gather_sounds(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.audio.augmentation import gather_sounds

    gather_sounds(job, inputs, out)


def _build_language_model(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.text.language_model import build_language_model

    build_language_model(job, inputs, out)
