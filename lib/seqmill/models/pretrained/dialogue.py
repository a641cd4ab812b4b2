"""Conversations as running text, for a causal language model such as GPT-2."""

import inspect
import json
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.corpora.dialogue.conversation import MARKER, Conversation, as_turn, turns_answered
from seqmill.data.dataset import Example
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import transformers
from seqmill.data.pretrained.tokens import AS_SPELLED
from seqmill.engine.trained.model import TrainedModel
from seqmill.errors import UserError
from seqmill.families.family import Assets
from seqmill.models.hardware.devices import to_device
from seqmill.models.model import Loss
from seqmill.models.pretrained.generation import is_cut, sees_padding
from seqmill.models.pretrained.model import (
    NO_LABEL,
    PretrainedModel,
    groups_of,
    padded,
    text_inputs,
)
from seqmill.models.settings.pretrained import (
    DialogueSettings,
    GenerationSettings,
    ReplySettings,
)
from seqmill.search.replies.search import Reply, reply_files
from seqmill.search.search import Search
from seqmill.tasks.alterations import Alteration, alteration_files

LONGEST_WINDOW = 2048
"""Newer models have positions for far more tokens than the memory has room for their logits."""


def encode_conversations(
    conversations: Iterable[Conversation], assets: Assets
) -> Iterator[Example]:
    """`tokens` is the transcript that `char-rnn` learns too, and `prompt` asks for a reply."""
    pretrained = Pretrained(assets["pretrained"])
    tokenizer, start = pretrained.tokenizer, _start_token(pretrained)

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
        if not conversation.is_open:
            spelled = tokenizer.decode(tokens[1:], clean_up_tokenization_spaces=False)
            _check_spelled(transcript, spelled, pretrained.name)
        yield {"tokens": tokens, "prompt": ids_of(prompt)}


def _start_token(pretrained: Pretrained) -> int:
    tokenizer = pretrained.tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise UserError(f"the tokenizer of {pretrained.name} has no token to start a text with")
    return start


def _check_spelled(transcript: str, spelled: str, name: str) -> None:
    """A model is not charged for characters that it never has to predict."""
    wanted, found = (unicodedata.normalize("NFC", text) for text in (transcript, spelled))
    if wanted != found:
        lost = " ".join(map(repr, sorted(set(wanted) - set(found)))) or "its spacing"
        raise UserError(
            f"the tokenizer of {name} loses {lost} in the conversation {transcript[:60]!r}, so "
            "the bits per character would be too low. Choose a model whose tokenizer spells all "
            "text, as GPT-2's does, or change the text."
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
        self._start = _start_token(pretrained)
        # Any other model would count the padding before a prompt as positions, or read it.
        self.skips_padding = {"attention_mask", "position_ids"} <= set(
            inspect.signature(network.forward).parameters
        )

    def reply_generation(self, decode: ReplySettings) -> Any:
        """The generation config of a greedy search that ends with the line."""
        greedy = GenerationSettings(
            beam=1, max_length=decode.max_length, generation=decode.generation
        )
        config = self.generation(greedy, self.window // 2)
        config.pad_token_id = self.tokenizer.eos_token_id
        return config

    def prepare_export(self, settings: DialogueSettings) -> list[str]:
        """The chat template writes the transcript that the model reads here."""
        config = self.network.generation_config = self.reply_generation(settings.decode)
        own = [] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist()
        config.eos_token_id = own + self.ends_line.nonzero().flatten().tolist()
        if temperature := settings.decode.temperature:
            config.do_sample, config.temperature, config.top_k = True, temperature, 0
        start, marker = map(json.dumps, (self.tokenizer.decode([self._start]), MARKER))
        self.tokenizer.chat_template = (
            f"{{{{ {start} }}}}{{% for turn in messages %}}"
            f"{{{{ {marker} + turn.content + '\\n' }}}}{{% endfor %}}"
            f"{{% if add_generation_prompt %}}{{{{ {marker}.rstrip() }}}}{{% endif %}}"
        )
        self.save_with_tokenizer(clean_up_tokenization_spaces=False)
        return []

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


@dataclass
class CheckedReply(Reply):
    alterations: set[Alteration]


class Responder(Search):
    model: DialogueModel

    def __init__(self, model: DialogueModel, decode: ReplySettings) -> None:
        super().__init__(model, decode.batch_tokens)
        self._decode, self._ends_line = decode, to_device(model.ends_line, self.device)
        self._generation = model.reply_generation(decode)
        if not decode.temperature:
            self.ignored = {"seed": "the search is greedy without a `temperature`"}

    def search(self, examples: Sequence[Example], numbers: Sequence[int]) -> list[CheckedReply]:
        model, config = self.model, self._generation
        longest = model.window - config.max_new_tokens
        prompts = [example["prompt"][-longest:] for example in examples]
        written: dict[int, list[int]] = {}
        may_pad = model.skips_padding and not sees_padding(config, "decoder")
        for group in groups_of(prompts, may_pad):
            found = self._continue([prompts[i] for i in group], [numbers[i] for i in group])
            written.update(zip(group, found, strict=True))
        replies = []
        for index, (example, bits) in enumerate(zip(examples, self._bits(examples), strict=True)):
            text, newline, _ = model.tokenizer.decode(written[index], **AS_SPELLED).partition("\n")
            alterations = {Alteration.CUT_INPUT} if len(example["prompt"]) > longest else set()
            if not newline and is_cut(written[index], config):
                alterations.add(Alteration.CUT_OUTPUT)
            replies.append(CheckedReply(as_turn(text), bits, alterations))
        return replies

    def files(self, number: int, item: Conversation, output: CheckedReply) -> dict[str, str]:
        return {
            **super().files(number, item, output),
            **reply_files(item, output),
            **alteration_files(number, output.alterations),
        }

    def _bits(self, examples: Sequence[Example]) -> list[float]:
        model, nats = self.model, np.zeros(len(examples))
        owned = [(i, w) for i, each in enumerate(examples) for w in model.windows(each["tokens"])]
        for first in range(0, len(owned), len(examples)):  # A long text's windows go in turn.
            owners, windows = zip(*owned[first : first + len(examples)], strict=True)
            found = model.nats(*to_device(model.batch_of(windows), self.device))
            np.add.at(nats, list(owners), found.cpu().numpy())
        return (nats / math.log(2)).tolist()

    def _continue(self, prompts: list[np.ndarray], numbers: list[int]) -> list[list[int]]:
        """The tokens that the model writes after each prompt."""
        decode, inputs = self._decode, to_device(text_inputs(prompts, 0, "left"), self.device)
        processors = transformers.LogitsProcessorList()
        if decode.temperature:
            draws = [np.random.default_rng([decode.seed, number]) for number in numbers]
            processors.append(_Sampling(decode.temperature, draws))
        found = self.model.generate(
            self._generation,
            **inputs,
            logits_processor=processors,
            stopping_criteria=transformers.StoppingCriteriaList([self._has_ended_its_line]),
        )
        return found[:, inputs["input_ids"].shape[1] :].tolist()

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
