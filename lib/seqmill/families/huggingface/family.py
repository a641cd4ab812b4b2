"""The registration of `huggingface`: one family to a config, and one class for each task."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.errors import UserError
from seqmill.families.char_rnn.family import CharRnnFamily, baselines_preparation
from seqmill.families.family import Assets, Family, Preparation
from seqmill.families.speech.family import SpeechFamily
from seqmill.families.transformer.family import TransformerFamily
from seqmill.families.tree_lstm.family import TreeLstmFamily, classes_preparation
from seqmill.models.settings.pretrained import (
    AlphabetJob,
    CharactersJob,
    ClassSettings,
    DialogueSettings,
    HuggingFaceSettings,
    PretrainedJob,
    SpeechSettings,
    Task,
    TranslationSettings,
)
from seqmill.models.settings.tree_lstm import ClassesJob

if TYPE_CHECKING:
    from seqmill.data.dataset import Example
    from seqmill.engine.trained.model import TrainedModel
    from seqmill.models.model import Model
    from seqmill.search.search import Search

Sections = dict[str, tuple[str, ...]]
LANGUAGES = ("source_language", "target_language")


class PretrainedFamily(Family):
    """What the four tasks share."""

    task: ClassVar[Task]
    extra = "pretrained"
    may_change: ClassVar[tuple[str, ...]] = (
        # These describe the data that is trained on now, or apply in training only.
        *("language", *LANGUAGES, "prefix", "text"),
        *("model.config.apply_spec_augment", "model.config.ctc_zero_infinity"),
        *(
            f"model.config.mask_{axis}_{key}"
            for axis in ("time", "feature")
            for key in ("prob", "length", "min_masks")
        ),
    )

    def export_model(self, trained: "TrainedModel", folder: Path, quantization: str) -> list[str]:
        from seqmill.models.pretrained.export import export_to_transformers

        return export_to_transformers(trained, folder, quantization)

    def preparations(self, settings: Any) -> dict[str, Preparation]:
        job = PretrainedJob(task=self.task, folder=settings.pretrained)
        return {"pretrained": Preparation("pretrained-model", _take_pretrained, job, reads=())}

    def check_training(self, settings: HuggingFaceSettings) -> None:
        if settings.pretrained is None and not settings.train.init_from:
            raise UserError(
                "`pretrained` is required: name a model, as in `pretrained: {hf: owner/name}`, or "
                "its folder"
            )
        if settings.train.order == "stream":
            raise UserError("`train.order: stream` is for recurrent models")
        if settings.train.keep not in ("best", "last"):
            self.check_averaging(settings)

    def check_origin(self, before: Any, now: Any) -> None:
        if bool(before.model.lora) != bool(now.model.lora):
            raise UserError(
                "a training keeps the `model.lora` of the model that it starts from. To add or "
                "remove adapters, `seqmill export` that model and name the export in `pretrained`."
            )

    def check_averaging(self, settings: HuggingFaceSettings) -> None:
        if settings.model.lora:
            raise UserError(
                "models with `model.lora` cannot be averaged: an adapter is the product of two "
                "matrices, and the product of their means is not the mean of the adapters. Keep "
                "one epoch, with `train.keep: best` or `last`, and do not use `combine: weights`."
            )


class PretrainedTextFamily(PretrainedFamily):
    """The tasks whose tokenizers may lack characters."""

    def preparations(self, settings: Any) -> dict[str, Preparation]:
        jobs = super().preparations(settings)
        if settings.model.add_characters and not settings.is_used_as_it_is:
            reads = ("pretrained", "parsed.train")
            jobs["characters"] = Preparation("characters", _add_characters, CharactersJob(), reads)
        return jobs

    def check_training_items(self, items: Iterable[Any], settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.characters import check_characters

        check_characters(items, settings, assets)


class PretrainedSpeechFamily(PretrainedFamily, SpeechFamily):
    name = "huggingface-speech"
    task = "speech"
    settings = SpeechSettings

    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1}
    sections: ClassVar[Sections] = {
        "encode": ("text",),
        "train": ("language", "model", "train"),
        "package": ("language", "text", "model"),
        "decode": ("decode",),
        "score": ("text", "score"),
    }

    def encode_items(self, items: Any, settings: Any, assets: Assets) -> Iterator["Example"]:
        from seqmill.families.huggingface.speech import encode_utterances

        return encode_utterances(items, settings, assets)

    def build_model(self, settings: SpeechSettings, assets: Assets) -> "Model":
        from seqmill.families.huggingface.speech import build_speech_model

        return build_speech_model(settings, assets)

    def build_search(self, model: Any, settings: SpeechSettings, assets: Assets) -> "Search":
        from seqmill.families.huggingface.speech import build_recognizer

        return build_recognizer(model, settings)

    def preparations(self, settings: SpeechSettings) -> dict[str, Preparation]:
        jobs = super().preparations(settings)
        if not settings.is_used_as_it_is:
            job, reads = AlphabetJob(text=settings.text), ("pretrained", "parsed.train")
            jobs["alphabet"] = Preparation("ctc-alphabet", _choose_alphabet, job, reads)
        return jobs


class PretrainedTranslationFamily(PretrainedTextFamily):
    name = "huggingface-translation"
    task = "translation"
    item = Pair
    settings = TranslationSettings

    score_names = TransformerFamily.score_names
    greedy_decode: ClassVar[dict[str, Any]] = {"beam": 1}
    sections: ClassVar[Sections] = {
        **Family.sections,
        "encode": ("prefix", *LANGUAGES),
        "train": (*LANGUAGES, "model", "train"),
        "package": ("prefix", *LANGUAGES, "model"),
    }
    score_outputs = TransformerFamily.score_outputs
    way_of_scoring = TransformerFamily().way_of_scoring
    score_for_selection = TransformerFamily().score_for_selection

    def encode_items(self, items: Any, settings: Any, assets: Assets) -> Iterator["Example"]:
        from seqmill.models.pretrained.translation import encode_pairs

        return encode_pairs(items, settings, assets)

    def build_model(self, settings: TranslationSettings, assets: Assets) -> "Model":
        from seqmill.models.pretrained.translation import TranslationModel

        return TranslationModel(settings, assets)

    def build_search(self, model: Any, settings: TranslationSettings, assets: Assets) -> "Search":
        from seqmill.models.pretrained.translation import Translator

        return Translator(model, settings)


class PretrainedClassesFamily(PretrainedTextFamily):
    name = "huggingface-classes"
    task = "classes"
    item = Tree
    settings = ClassSettings

    statistics = ("loss", "root_accuracy")
    score_names = ("root_accuracy", "root_binary_accuracy")
    sections: ClassVar[Sections] = TreeLstmFamily.sections
    score_outputs = TreeLstmFamily.score_outputs

    def encode_items(self, items: Any, settings: Any, assets: Assets) -> Iterator["Example"]:
        from seqmill.models.pretrained.classes import encode_sentences

        return encode_sentences(items, assets)

    def build_model(self, settings: ClassSettings, assets: Assets) -> "Model":
        from seqmill.models.pretrained.classes import ClassModel

        return ClassModel(settings, assets)

    def build_search(self, model: Any, settings: ClassSettings, assets: Assets) -> "Search":
        from seqmill.models.pretrained.classes import Classifier

        return Classifier(model, settings.decode.batch_tokens)

    def preparations(self, settings: ClassSettings) -> dict[str, Preparation]:
        job = ClassesJob(classes=settings.classes)
        classes = classes_preparation(job)
        if settings.is_used_as_it_is:
            classes = Preparation(
                "pretrained-classes", _name_classes, job, ("pretrained",), classes.serves
            )
        return {**super().preparations(settings), "classes": classes}


class PretrainedDialogueFamily(PretrainedFamily):
    name = "huggingface-dialogue"
    task = "dialogue"
    item = Conversation
    settings = DialogueSettings

    scores_lines = False
    score_names = CharRnnFamily.score_names
    sections: ClassVar[Sections] = CharRnnFamily.sections
    score_outputs = CharRnnFamily.score_outputs

    def encode_items(self, items: Any, settings: Any, assets: Assets) -> Iterator["Example"]:
        from seqmill.models.pretrained.dialogue import encode_conversations

        return encode_conversations(items, assets)

    def build_model(self, settings: DialogueSettings, assets: Assets) -> "Model":
        from seqmill.models.pretrained.dialogue import DialogueModel

        return DialogueModel(settings, assets)

    def build_search(self, model: Any, settings: DialogueSettings, assets: Assets) -> "Search":
        from seqmill.models.pretrained.dialogue import Responder

        return Responder(model, settings.decode)

    def open_chat(self, trained: "TrainedModel", decode: dict[str, Any]) -> Any:
        from seqmill.models.pretrained.dialogue import Chat

        return Chat(trained, decode)

    def preparations(self, settings: DialogueSettings) -> dict[str, Preparation]:
        baselines = {"baselines": baselines_preparation()} if settings.train.epochs else {}
        return super().preparations(settings) | baselines


class HuggingFaceFamily(Family):
    name = "huggingface"
    settings = HuggingFaceSettings
    tasks = (
        PretrainedSpeechFamily,
        PretrainedTranslationFamily,
        PretrainedClassesFamily,
        PretrainedDialogueFamily,
    )


def _take_pretrained(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.pretrained.folder import take_pretrained

    take_pretrained(job, out)


def _add_characters(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.data.pretrained.characters import add_characters

    add_characters(job, inputs, out)


def _choose_alphabet(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.models.pretrained.ctc import choose_alphabet

    choose_alphabet(job, inputs, out)


def _name_classes(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.models.pretrained.classes import name_classes

    name_classes(job, inputs, out)
