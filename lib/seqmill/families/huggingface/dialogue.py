"""Conversations as running text, for a causal language model such as GPT-2."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.corpora.dialogue.conversation import MARKER, Conversation, as_turn, turns_answered
from seqmill.encoded.dataset import Example
from seqmill.errors import UserError
from seqmill.families.char_rnn.responder import Reply, reply_files
from seqmill.families.family import Assets
from seqmill.families.huggingface.library import transformers
from seqmill.families.huggingface.model import (
    AS_SPELLED,
    NO_LABEL,
    PretrainedModel,
    padded,
    text_inputs,
)
from seqmill.families.huggingface.pretrained import Pretrained
from seqmill.families.huggingface.settings import (
    DialogueSettings,
    GenerationSettings,
    ReplySettings,
)
from seqmill.families.search import Search
from seqmill.families.trained import TrainedModel
from seqmill.networks.devices import to_device
from seqmill.networks.model import Loss
from seqmill.wording import counted

log = logging.getLogger(__name__)

LONGEST_WINDOW = 2048
"""Newer models have positions for far more tokens than the memory has room for their logits."""


def encode_conversations(
    conversations: Iterable[Conversation], assets: Assets
) -> Iterator[Example]:
    """`tokens` is the transcript that `char-rnn` learns too, and `prompt` asks for a reply."""
    pretrained = Pretrained(assets["pretrained"])
    tokenizer, inexact = pretrained.tokenizer, 0
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise UserError(f"the tokenizer of {pretrained.name} has no token to start a text with")

    def ids_of(text: str) -> np.ndarray:
        # What people wrote stays text, even where it looks like a special token.
        found = tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return np.array([start, *found.input_ids], np.int32)

    for conversation in conversations:
        turns, transcript = conversation.turns, conversation.transcript()
        asked = turns if conversation.is_open else turns[: turns_answered(len(turns))]
        # Without the marker's space, which belongs to the token of the reply's first word.
        prompt = Conversation(asked, is_open=True).transcript() + MARKER.rstrip()
        tokens = ids_of(transcript)
        inexact += tokenizer.decode(tokens[1:], clean_up_tokenization_spaces=False) != transcript
        yield {"tokens": tokens, "prompt": ids_of(prompt)}
    if inexact:
        log.warning(
            f"the tokenizer cannot represent {counted(inexact, 'conversation')} exactly. The model "
            "is not charged for the characters that are lost, so its bits per character are too "
            "low."
        )


class DialogueModel(PretrainedModel):
    length_fields = ("tokens",)

    def __init__(self, settings: DialogueSettings, assets: Assets) -> None:
        pretrained = Pretrained(assets["pretrained"])
        pretrained.change_config(settings.model.config)
        network, new = pretrained.network(transformers.AutoModelForCausalLM)
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.preprocessors = pretrained.tokenizer, [pretrained.tokenizer]
        self.window = min(pretrained.most_tokens or LONGEST_WINDOW, LONGEST_WINDOW)

    @cached_property
    def ends_line(self) -> Tensor:
        """[vocabulary]: the tokens that hold a newline. Search looks them up on its device."""
        count = len(self.tokenizer)
        texts = self.tokenizer.batch_decode([[token] for token in range(count)], **AS_SPELLED)
        spare = self.network.config.get_text_config().vocab_size - count  # No token has these ids.
        return torch.tensor(["\n" in text for text in texts] + [False] * spare)

    def windows(self, tokens: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Inputs and labels that predict each token but the first once. Where the text is longer
        than the model can read, each window repeats the last half of the one before as context."""
        inputs, labels, done = tokens[:-1], tokens[1:], 0
        while done < len(labels):
            start = max(0, done - self.window // 2)
            end = min(start + self.window, len(labels))
            yield (
                inputs[start:end],
                np.concatenate([np.full(done - start, NO_LABEL), labels[done:end]]),
            )
            done = end

    def batch_of(self, windows: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Tensor, Tensor]:
        inputs, labels = zip(*windows, strict=True)
        return padded(inputs, 0), padded(labels, NO_LABEL)

    def nats(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """[windows]. No mask is needed, as no token sees the padding that follows it."""
        logits = self.call(input_ids=inputs, use_cache=False).logits.flatten(0, 1).float()
        each = nn.functional.cross_entropy(logits, labels.flatten(), reduction="none")
        return each.view_as(labels).sum(dim=1)

    def collate(self, examples: Sequence[Example]) -> Any:
        windows = [window for example in examples for window in self.windows(example["tokens"])]
        return self.batch_of(windows), sum(len(example["tokens"]) - 1 for example in examples)

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        windows, count = batch
        return Loss(self.nats(*windows).sum(), count)


class Responder(Search):
    model: DialogueModel

    def __init__(self, model: DialogueModel, decode: ReplySettings) -> None:
        super().__init__(model, decode.batch_tokens)
        self._decode, self._ends_line = decode, to_device(model.ends_line, self.device)

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[Reply]:
        return list(map(Reply, self._replies(examples, numbers), self._bits(examples)))

    def files(self, number: int, item: Conversation, output: Reply) -> dict[str, str]:
        return {**super().files(number, item, output), **reply_files(item, output)}

    def _bits(self, examples: Sequence[Example]) -> list[float]:
        model, nats = self.model, np.zeros(len(examples))
        owned = [(i, w) for i, each in enumerate(examples) for w in model.windows(each["tokens"])]
        for first in range(0, len(owned), len(examples)):  # A long text's windows go in turn.
            owners, windows = zip(*owned[first : first + len(examples)], strict=True)
            found = model.nats(*to_device(model.batch_of(windows), self.device))
            np.add.at(nats, list(owners), found.cpu().numpy())
        return (nats / math.log(2)).tolist()

    def _replies(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[str]:
        model, decode = self.model, self._decode
        room = min(decode.max_length, model.window // 2)
        prompts = [example["prompt"][room - model.window :] for example in examples]
        inputs = to_device(text_inputs(prompts, 0, "left"), self.device)
        processors = transformers.LogitsProcessorList()
        if decode.temperature:
            draws = [np.random.default_rng([decode.seed, number]) for number in numbers]
            processors.append(_Sampling(decode.temperature, draws))
        found = model.generate(
            GenerationSettings(beam=1, max_length=room),
            None,
            **inputs,
            logits_processor=processors,
            stopping_criteria=transformers.StoppingCriteriaList([self._has_ended_its_line]),
            pad_token_id=model.tokenizer.eos_token_id,
        )
        replies = found[:, inputs["input_ids"].shape[1] :]
        texts = model.tokenizer.batch_decode(replies, **AS_SPELLED)
        return [as_turn(text.partition("\n")[0]) for text in texts]

    def _has_ended_its_line(self, tokens: Tensor, scores: object, **_: object) -> Tensor:
        return self._ends_line[tokens[:, -1]]


@dataclass
class _Sampling:
    """Makes greedy search sample, by the Gumbel-max trick. transformers' own sampling has one
    generator for a whole batch, so a reply would depend on its neighbours."""

    temperature: float
    draws: list[np.random.Generator]

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        noise = np.stack([draw.gumbel(size=scores.shape[1]) for draw in self.draws])
        noise_there = to_device(torch.from_numpy(noise).to(scores.dtype), scores.device)
        return scores / self.temperature + noise_there


class Chat:
    """The partner of `seqmill chat`, who remembers the turns so far."""

    def __init__(self, trained: TrainedModel, decode: dict[str, Any]) -> None:
        self._trained, self._decode = trained, {"temperature": 1.0, "seed": 1} | decode
        self._turns: list[str] = []
        trained.search(self._decode)  # A wrong setting is reported before anything is typed.

    def respond(self, line: str) -> Iterator[str]:
        if line.strip() == "--reset":
            self._turns.clear()
            yield "The conversation is forgotten."
        elif line.strip() == "--help":
            yield "--reset forgets the conversation. Any other line is your turn."
        elif turn := as_turn(line):
            decode = self._decode | {"seed": self._decode["seed"] + len(self._turns)}
            [reply] = self._trained.predict([[*self._turns, turn]], **decode)
            self._turns += [turn, reply]
            yield reply
