"""Text as the ids of a pretrained model's tokenizer."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from seqmill.data.classes import CLASSES_SERVE, Classes, ClassesJob
from seqmill.data.corpora.dialogue.conversation import MARKER, Conversation, turns_answered
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.pretrained.settings import AlphabetJob, Purpose, taking_pretrained
from seqmill.data.views.view import View
from seqmill.errors import UserError
from seqmill.settings import Settings

PACKAGE = "seqmill.data.pretrained"
READS = ("pretrained", "parsed.train")


class PretrainedView(View):
    purpose: ClassVar[Purpose]

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        return {"pretrained": taking_pretrained(cls.purpose, settings.pretrained)}

    @classmethod
    def check_training(cls, settings: Any) -> None:
        if settings.pretrained is None and not settings.train.init_from:
            raise UserError(
                "`pretrained` is required: name a model, as in `pretrained: {hf: owner/name}`, or "
                "its folder"
            )


class PretrainedLabels(PretrainedView):
    """A transcript, in Whisper's tokens or in a CTC model's characters."""

    purpose: ClassVar[Purpose] = "speech"
    side: ClassVar[str] = "text"

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.transcripts import open_speller

        self._spell, self._text = open_speller(assets), settings.text

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        jobs = super().preparations(settings)
        if cls.purpose == "speech" and not settings.is_used_as_it_is:
            choose, job = f"{PACKAGE}.transcripts:choose_alphabet", AlphabetJob(text=settings.text)
            jobs["alphabet"] = Preparation("ctc-alphabet", choose, job, READS)
        return jobs

    def encode(self, item: Utterance) -> Example:
        text = self._text.apply(item.text_of(self.side))
        return {"labels": np.array(self._spell(text), np.int32)}


class WhisperTranslation(PretrainedLabels):
    purpose, side = "speech translation", "translation"


class LossyTokens(PretrainedView):
    """The base of the views whose tokenizers may lack characters."""

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        jobs = super().preparations(settings)
        if settings.model.add_characters and not settings.is_used_as_it_is:
            add = f"{PACKAGE}.characters:add_characters"
            jobs["characters"] = Preparation("characters", add, Settings(), READS)
        return jobs

    @classmethod
    def check_training_items(cls, items: Iterable[Any], settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.characters import check_characters

        check_characters(items, settings, assets)


class PretrainedPair(LossyTokens):
    purpose = "translation"

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.tokens import Speller, with_languages

        self._speller = Speller(with_languages(settings, assets))
        self._prefix = settings.prefix.strip()

    def encode(self, item: Pair) -> Example:
        source = self._speller.input_ids(item.source, prefix=self._prefix, with_types=False)
        target = np.array(self._speller.target(item.target or ""), np.int32)
        return {"source": source if item.source else source[:0], "target": target}


class PretrainedSentence(LossyTokens):
    """`label` is empty if the sentence has none of the model's classes."""

    purpose = "classes"

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.folder import Pretrained
        from seqmill.data.pretrained.tokens import Speller

        self._speller, self._classes = Speller(Pretrained.of(assets)), Classes(assets["classes"])

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        jobs = super().preparations(settings)
        if settings.is_used_as_it_is:  # Its classes take the place of the training data's.
            name, job = f"{PACKAGE}.classes:name_classes", ClassesJob(classes=settings.classes)
            jobs["classes"] = Preparation("pretrained-classes", name, job, READS[:1], CLASSES_SERVE)
        return jobs

    def encode(self, item: Tree) -> Example:
        [tree], index = self._classes.as_inputs([item]), self._classes.index
        label = [index[root]] if (root := tree.labels[-1]) in index else []
        tokens = self._speller.input_ids(*tree.sentences())
        return {"tokens": tokens, "label": np.array(label, np.int32)}


class PretrainedTurns(PretrainedView):
    """`tokens` is the transcript that `char-rnn` learns too, and `prompt` asks for a reply."""

    purpose = "dialogue"

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.folder import Pretrained
        from seqmill.data.pretrained.tokens import RunningText

        self._text = RunningText(Pretrained(assets["pretrained"]))

    def encode(self, item: Conversation) -> Example:
        turns = item.turns if item.is_open else item.turns[: turns_answered(len(item.turns))]
        # Without the marker's space, which belongs to the token of the reply's first word.
        prompt = Conversation(turns, is_open=True).transcript() + MARKER.rstrip()
        tokens = self._text.ids(item.transcript(), is_scored=not item.is_open)
        return {"tokens": tokens, "prompt": self._text.ids(prompt)}
