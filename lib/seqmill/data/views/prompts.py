"""An item within a prompt, and its answer, as the tokens of a causal language model.

Search continues the field `prompt`. `tokens` holds exchanges, one after the other: each is a prompt
and its answer, whose lengths are a row of `exchanges`. Only the answers are learned.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from seqmill.data.alterations import AlterationWarnings
from seqmill.data.classes import CLASSES_SERVE, Classes, ClassesJob, take_classes
from seqmill.data.corpora.dialogue.conversation import Conversation, turns_answered
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.dataset import Example
from seqmill.data.part import Assets, Preparation
from seqmill.data.pretrained.prompt_settings import ExamplesJob
from seqmill.data.views.pretrained import PACKAGE, PretrainedView
from seqmill.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from seqmill.data.pretrained.prompts import Prompt

Exchange = tuple[list[int], list[int]]


class Prompted(PretrainedView):
    purpose = "prompts"

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.prompts import Prompter

        self.prompter, self._warn = Prompter(settings.prompt, assets), AlterationWarnings()

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        jobs = super().preparations(settings)
        if count := settings.prompt.examples:
            job = ExamplesJob(count=count, seed=settings.train.seed)
            draw = f"{PACKAGE}.prompts:draw_examples"
            jobs["examples"] = Preparation("prompt-examples", draw, job, is_inherited=False)
        return jobs

    @abstractmethod
    def prompt(self, item: Any) -> "Prompt": ...

    @abstractmethod
    def exchanges(self, item: Any, prompt: list[int]) -> Iterator[Exchange]:
        """None if the item has no answer."""

    def encode(self, item: Any) -> Example:
        prompt, alterations = self.prompt(item)
        self._warn(alterations)
        exchanges = list(self.exchanges(item, prompt))
        lengths = [(len(asked), len(answer)) for asked, answer in exchanges]
        return {
            "prompt": np.array(prompt, np.int32),
            "tokens": np.fromiter(chain(*chain(*exchanges)), np.int32),
            "exchanges": np.array(lengths, np.int32).reshape(-1, 2),
        }


class PromptedPair(Prompted):
    """An empty source has an empty prompt, and is translated as an empty line."""

    def prompt(self, item: Pair) -> "Prompt":
        prompt = self.prompter.prompt([item.source])
        return prompt if item.source else prompt._replace(tokens=[])

    def exchanges(self, item: Pair, prompt: list[int]) -> Iterator[Exchange]:
        if prompt and item.target:
            answer, context = self.prompter.chat.answer(item.target), self.prompter.context
            if not context or len(prompt) + len(answer) <= context:
                yield prompt, answer


class PromptedSentence(Prompted):
    def __init__(self, settings: Any, assets: Assets) -> None:
        super().__init__(settings, assets)
        self.classes, named = Classes(assets["classes"]), settings.prompt.class_names
        labels = self.classes.names
        for label in named.keys() - set(labels):
            raise UserError(
                f"`prompt.class_names`: there is no class `{label}`. {did_you_mean(label, labels)}"
            )
        if named and (unnamed := [label for label in labels if label not in named]):
            raise UserError(f"`prompt.class_names` lacks a name for the class `{unnamed[0]}`")
        self.answers = [self.prompter.chat.answer(self.prompter.name_of(each)) for each in labels]
        if len(set(map(tuple, self.answers))) < len(labels):
            raise UserError("`prompt.class_names`: two classes have the same name")
        if max(map(len, self.answers)) > self.prompter.room:
            raise UserError(
                "`prompt`: a class's name does not fit after it. Lower `prompt.max_length`."
            )

    @classmethod
    def preparations(cls, settings: Any) -> dict[str, Preparation]:
        jobs = super().preparations(settings)
        if examples := jobs.get("examples"):
            jobs["examples"] = replace(examples, reads=(*examples.reads, "classes"))
        if settings.classes and settings.is_used_as_it_is:  # Its corpus may have no `train`.
            job = ClassesJob(classes=settings.classes)
            jobs["classes"] = Preparation("given-classes", take_classes, job, (), CLASSES_SERVE)
        return jobs

    def prompt(self, item: Tree) -> "Prompt":
        return self.prompter.prompt(item.sentences())

    def exchanges(self, item: Tree, prompt: list[int]) -> Iterator[Exchange]:
        if (label := self.classes.spelling(item.labels[-1] or "")) in self.classes.index:
            yield prompt, self.answers[self.classes.index[label]]


class PromptedTurns(Prompted):
    """Each turn is the assistant's answer to the turns before it, so all of them are scored."""

    def __init__(self, settings: Any, assets: Assets) -> None:
        from seqmill.data.pretrained.tokens import RunningText

        super().__init__(settings, assets)
        self._text = RunningText(self.prompter.pretrained)

    def prompt(self, item: Conversation) -> "Prompt":
        return self._after(item.turns[: None if item.is_open else turns_answered(len(item.turns))])

    def _after(self, turns: list[str]) -> "Prompt":
        return self.prompter.prompt(turns[-1:] or [""], turns[:-1])

    def exchanges(self, item: Conversation, prompt: list[int]) -> Iterator[Exchange]:
        if item.is_open:
            return
        self._text.ids(item.transcript(), is_scored=True)  # It refuses a tokenizer that loses text.
        context, room = self.prompter.context, self.prompter.room
        for place, turn in enumerate(item.turns):
            asked, answer = self._after(item.turns[:place]).tokens, self.prompter.chat.answer(turn)
            while context and len(asked) + len(answer) > context:  # The window moves on.
                yield asked, answer[:room]
                asked, answer = (asked + answer[:room])[room - context :], answer[room:]
            yield asked, answer
