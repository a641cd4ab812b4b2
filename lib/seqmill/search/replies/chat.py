"""A conversation with a person, and chatbot-rnn's commands within it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.engine.trained.model import TrainedModel
from seqmill.errors import UserError
from seqmill.families.char_rnn.reading import read, start_state
from seqmill.models.char_rnn import predictor_of
from seqmill.models.settings.char_rnn import LOWEST_TEMPERATURE, DecodeSettings
from seqmill.search.replies.display import displayed
from seqmill.search.replies.sampling import Sampler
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


class Chat:
    def __init__(self, trained: TrainedModel, decode: dict[str, Any]) -> None:
        self._model = predictor_of(trained.model)
        self._vocabulary = self._model.vocabulary
        self._settings = checked(DecodeSettings, decode)
        self._random = np.random.default_rng([self._settings.seed, 0])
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
            yield HELP.format(**dict(self._settings))
        else:
            yield from self._reply(line)

    @torch.inference_mode()
    def _reset(self) -> None:
        self.state = start_state(self._model)

    def _set(self, command: str, argument: str) -> str:
        key, name, lowest = SETTERS[command]
        try:
            value = type(lowest)(argument)
            if not math.isfinite(value):
                raise ValueError
            self._settings = checked(
                DecodeSettings, {**dict(self._settings), key: max(lowest, value)}
            )
        except UserError as error:
            return f"Nothing changed. {error}"
        except (ValueError, OverflowError):
            return f"Nothing changed. {command} needs a {'whole ' * isinstance(lowest, int)}number"
        value = getattr(self._settings, key)
        return f"{name} set to {value}" if value else f"{name} disabled"

    @torch.inference_mode()
    def _reply(self, line: str) -> Iterator[str]:
        """A reply that is broken off leaves the conversation as it was before the line."""
        vocabulary, sampler = self._vocabulary, Sampler(self._model, self._settings)
        _, state = read(self._model, [vocabulary.encode(Conversation.from_input(line))], self.state)
        beam, shown = sampler.beam(self._random), 0
        for _ in sampler.reply(state, [beam]):
            text = displayed(vocabulary.decode(beam.settled), is_whole=beam.is_done)
            if len(text) > shown:
                yield text[shown:]
                shown = len(text)
        said = np.array([*vocabulary.marker, *beam.settled, vocabulary.newline])
        _, self.state = read(self._model, [said], state)
