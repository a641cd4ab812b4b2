"""A conversation with a person, and chatbot-rnn's commands within it."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.engine.trained.model import TrainedModel
from seqmill.errors import UserError
from seqmill.search.replies.display import displayed
from seqmill.search.replies.sampling import Sampler
from seqmill.search.settings import LOWEST_TEMPERATURE, SamplingSettings
from seqmill.settings import checked

# By command: its setting, what answers call it, and the lowest value, which lower ones become.
SETTERS: dict[str, tuple[str, str, float]] = {
    "--temperature": ("temperature", "Temperature", LOWEST_TEMPERATURE),
    "--relevance": ("relevance", "Relevance", 0.0),
    "--topn": ("top_n", "Top-n filtering", 0),
    "--beam_width": ("beam", "Beam width", 1),
}
HELP = """\
--temperature X   now {temperature}. Below 1 is tamer, and above 1 wilder.
--relevance X     now {relevance}. Up to about 0.4, it favours replies that depend on what was said.
--topn N          now {top_n}. Draw from the N likeliest units only; 0 means all.
--beam_width N    now {beam}. Wider is more coherent, duller and slower.
--reset           Forget the conversation."""


class ChatbotChat:
    def __init__(self, trained: TrainedModel, decode: dict[str, Any]) -> None:
        self._sampler = cast(Sampler, trained.search({}))
        self._sampler.decode = checked(SamplingSettings, decode)
        self._random = np.random.default_rng([self._sampler.decode.seed, 0])
        self._reset()

    def respond(self, line: str) -> Iterator[str]:
        """The answer to a typed line, in pieces as they are found. Commands reach no model."""
        command, *arguments = line.split() or [""]
        if command in SETTERS:
            yield f"[{self._set(command, ' '.join(arguments))}]"
        elif command == "--reset":
            self._reset()
            yield "[Model state reset]"
        elif command == "--help":
            yield HELP.format(**dict(self._sampler.decode))
        else:
            yield from self._reply(line)

    def _reset(self) -> None:
        self.said, self._cache = np.zeros(0, int), dict[Any, Any]()

    def _set(self, command: str, argument: str) -> str:
        key, name, lowest = SETTERS[command]
        try:
            value = type(lowest)(argument)
            if not math.isfinite(value):
                raise ValueError
            self._sampler.decode = checked(
                SamplingSettings, {**dict(self._sampler.decode), key: max(lowest, value)}
            )
        except UserError as error:
            return f"Nothing changed. {error}"
        except (ValueError, OverflowError):
            return f"Nothing changed. {command} needs a {'whole ' * isinstance(lowest, int)}number"
        value = getattr(self._sampler.decode, key)
        return f"{name} set to {value}" if value else f"{name} disabled"

    @torch.inference_mode()
    def _reply(self, line: str) -> Iterator[str]:
        """A reply that is broken off leaves the conversation as it was before the line."""
        vocabulary, cache = self._sampler.vocabulary, dict(self._cache)
        prompt = np.append(self.said, vocabulary.encode(Conversation.from_input(line)))
        beam, shown = self._sampler.beam(self._random), 0
        for _ in self._sampler.grow([prompt], [beam], cache):
            text = displayed(vocabulary.decode(beam.settled), is_whole=beam.is_done)
            if len(text) > shown:
                yield text[shown:]
                shown = len(text)
        self.said = np.append(prompt, [*vocabulary.marker, *beam.settled, vocabulary.newline])
        self._cache = cache
