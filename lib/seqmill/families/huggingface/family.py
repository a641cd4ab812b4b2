"""The registration of `huggingface`: one family to a config, and one class for each task."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from seqmill.corpora.dialogue.conversation import Conversation
from seqmill.corpora.labelled.tree import Tree
from seqmill.corpora.parallel.pair import Pair
from seqmill.errors import UserError
from seqmill.families.char_rnn.family import CharRnnFamily, baselines_preparation
from seqmill.families.family import Assets, Family, Preparation
from seqmill.families.huggingface.settings import (
    AlphabetJob,
    ClassSettings,
    DialogueSettings,
    HuggingFaceSettings,
    PretrainedJob,
    SpeechSettings,
    Task,
    TranslationSettings,
)
from seqmill.families.speech.family import SpeechFamily
from seqmill.families.transformer.family import TransformerFamily
from seqmill.families.tree_lstm.family import TreeLstmFamily, classes_preparation
from seqmill.families.tree_lstm.settings import ClassesJob

if TYPE_CHECKING:
    from seqmill.encoded.dataset import Example
    from seqmill.families.search import Search
    from seqmill.families.trained import TrainedModel
    from seqmill.networks.model import Model

Sections = dict[str, tuple[str, ...]]
LANGUAGES = ("source_language", "target_language")


class PretrainedFamily(Family):
    """What the four tasks share."""

    task: ClassVar[Task]
    extra = "pretrained"

    def export_model(self, trained: "TrainedModel", folder: Path, quantization: str) -> None:
        from seqmill.families.huggingface.export import export_to_transformers

        export_to_transformers(trained, folder, quantization)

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


class PretrainedTranslationFamily(PretrainedFamily):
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
    score_for_selection = TransformerFamily().score_for_selection

    def encode_items(self, items: Any, settings: Any, assets: Assets) -> Iterator["Example"]:
        from seqmill.families.huggingface.translation import encode_pairs

        return encode_pairs(items, settings, assets)

    def build_model(self, settings: TranslationSettings, assets: Assets) -> "Model":
        from seqmill.families.huggingface.translation import TranslationModel

        return TranslationModel(settings, assets)

    def build_search(self, model: Any, settings: TranslationSettings, assets: Assets) -> "Search":
        from seqmill.families.huggingface.translation import Translator

        return Translator(model, settings.decode)


class PretrainedClassesFamily(PretrainedFamily):
    name = "huggingface-classes"
    task = "classes"
    item = Tree
    settings = ClassSettings

    statistics = ("loss", "root_accuracy")
    score_names = ("root_accuracy", "root_binary_accuracy")
    sections: ClassVar[Sections] = TreeLstmFamily.sections
    score_outputs = TreeLstmFamily.score_outputs

    def encode_items(self, items: Any, settings: Any, assets: Assets) -> Iterator["Example"]:
        from seqmill.families.huggingface.classes import encode_sentences

        return encode_sentences(items, assets)

    def build_model(self, settings: ClassSettings, assets: Assets) -> "Model":
        from seqmill.families.huggingface.classes import ClassModel

        return ClassModel(settings, assets)

    def build_search(self, model: Any, settings: ClassSettings, assets: Assets) -> "Search":
        from seqmill.families.huggingface.classes import Classifier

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
        from seqmill.families.huggingface.dialogue import encode_conversations

        return encode_conversations(items, assets)

    def build_model(self, settings: DialogueSettings, assets: Assets) -> "Model":
        from seqmill.families.huggingface.dialogue import DialogueModel

        return DialogueModel(settings, assets)

    def build_search(self, model: Any, settings: DialogueSettings, assets: Assets) -> "Search":
        from seqmill.families.huggingface.dialogue import Responder

        return Responder(model, settings.decode)

    def open_chat(self, trained: "TrainedModel", decode: dict[str, Any]) -> Any:
        from seqmill.families.huggingface.dialogue import Chat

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
    from seqmill.families.huggingface.pretrained import take_pretrained

    take_pretrained(job, out)


def _choose_alphabet(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.families.huggingface.ctc import choose_alphabet

    choose_alphabet(job, inputs, out)


def _name_classes(job: Any, inputs: Any, out: Path) -> None:
    from seqmill.families.huggingface.classes import name_classes

    name_classes(job, inputs, out)
