"""A causal language model that answers prompts, and learns from the answers alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from string import Formatter
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from seqmill.data.alterations import Alteration
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.pretrained.chat import jinja_literal
from seqmill.data.pretrained.library import changed, quietly
from seqmill.data.views.prompts import Prompted, PromptedPair, PromptedSentence, PromptedTurns
from seqmill.errors import UserError
from seqmill.models.hardware.devices import device_of, to_device
from seqmill.models.pretrained.causal import CausalModel, Context, Row
from seqmill.models.scorers import Rows, StepScorer

Processor = Callable[[Tensor, Tensor], Tensor]


class PromptedModel(CausalModel):
    length_fields = ("prompt", "tokens")
    view_class: ClassVar[type[Prompted]]
    without_answer: ClassVar[str]

    def __init__(self, settings: Any, assets: Assets) -> None:
        view = self.view_class(settings, assets)
        super().__init__(view.prompter.pretrained, settings)
        self.view: Any = view
        self.prompter, self._shared = view.prompter, list[Context]()

    def train(self, mode: bool = True) -> Self:
        self._shared = []  # The weights may change.
        return super().train(mode)

    def match_units(self, first: Self) -> bool:
        if self.prompter.examples != first.prompter.examples:
            raise UserError(
                "`models`: the members have different `prompt.examples`, as their seeds or their "
                "training data differ. An ensemble reads one prompt."
            )
        return True

    def alterations(self, item: Any) -> set[Alteration]:
        return self.view.prompt(item).alterations

    def prompt_as_read(self, item: Any) -> str:
        tokens = self.view.prompt(item).tokens
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        return {self.without_answer: data.lengths("exchanges") == 0}

    def rows_of(self, example: Example) -> Iterator[Row]:
        lengths = example["exchanges"]
        exchanges = np.split(example["tokens"], lengths.sum(axis=1).cumsum())
        for tokens, asked in zip(exchanges, lengths[:, 0], strict=False):
            yield tokens[:-1], tokens[asked:]

    @property
    def shared(self) -> Context:
        """After the tokens with which all prompts start. They are read once, for all batches."""
        if not self._shared:
            tokens = np.array(self.prompter.shared or [0])
            self._shared.append(Context(self).read_rows([tokens]))
        return self._shared[0]

    @property
    def may_pad(self) -> bool:
        """A layer of the user's own may mix padding into a text."""
        return self.skips_padding and self.shared.has_full_attention and not self.has_own_layers

    def _shared_length(self, prompt: np.ndarray) -> int:
        shared = self.prompter.shared
        is_whole = prompt[: len(shared)].tolist() == shared
        return len(shared) * (is_whole and self.shared.has_full_attention)

    def groups_of(self, examples: Sequence[Example]) -> list[list[int]]:
        """The places of the examples whose prompts can be read together. Empty ones are in none."""
        groups = defaultdict(list)
        for place, prompt in enumerate(example["prompt"] for example in examples):
            if len(prompt):
                groups[self._shared_length(prompt), self.may_pad or len(prompt)].append(place)
        return list(groups.values())

    def read(self, examples: Sequence[Example]) -> Context:
        """The state after the prompts of one group."""
        known = self._shared_length(examples[0]["prompt"])
        start = self.shared.branch() if known else Context(self)
        return start.read_rows([example["prompt"][known:] for example in examples])

    def generation(self, decode: Any) -> Any:
        """The generation config of a greedy search that stops at the end of the turn."""
        greedy = SimpleNamespace(**dict(decode) | {"beam": 1, "length_penalty": None})
        config, chat = super().generation(greedy), self.prompter.chat
        own = [] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist()
        ends = [chat.end, *own, *(self.line_ends() if chat.is_plain else ())]
        config.eos_token_id, config.pad_token_id = list(dict.fromkeys(ends)), chat.end
        return config

    def step_scorer(self, examples: Sequence[Example], config: Any, **options: Any) -> StepScorer:
        """For one of `groups_of`, with the penalties and bans of a `generation` config."""
        prompts = [torch.from_numpy(example["prompt"].astype(np.int64)) for example in examples]
        penalties = None
        if self._processors(config, prompts[0]):
            penalties = [(self._processors(config, prompt), prompt) for prompt in prompts]
        return _Answers(self.read(examples), config.eos_token_id, penalties)

    def _processors(self, config: Any, prompt: Tensor) -> Any:
        """What transformers' own search would apply to the logits after this prompt."""
        with quietly(), changed(self.network, generation_config=config):
            return self.network.generate(
                to_device(prompt[None], device_of(self)),
                custom_generate=lambda *_, logits_processor, **__: logits_processor,
            )

    def prepare_export(self, settings: Any) -> list[str]:
        """The chat template puts the prompt around the messages that it is given."""
        decode, template = settings.decode, self.prompter.chat.template
        self.tokenizer.chat_template = self._wrapping_messages() + template
        self.save_with_tokenizer(clean_up_tokenization_spaces=False)
        differences = ["its chat template writes the date"] * ("strftime_now" in template)
        if not hasattr(decode, "max_length"):
            return [*differences, "transformers writes an answer, where seqmill chooses a class"]
        config = self.network.generation_config = self.generation(decode)
        if temperature := getattr(decode, "temperature", None):
            config.do_sample, config.temperature, config.top_k = True, temperature, 0
        if (beam := getattr(decode, "beam", 1)) > 1:
            config.num_beams, config.length_penalty = beam, decode.length_penalty
            differences.append("transformers' beam search is not the same as seqmill's")
        return differences

    def _wrapping_messages(self) -> str:
        prompt = self.prompter.settings
        keys = dict(zip(prompt.item_fields, ("content", *prompt.item_fields[1:]), strict=True))
        asked = " ~ ".join(
            jinja_literal(text) + f" ~ turn.{keys.get(field or '')}" * bool(field)
            for text, field, *_ in Formatter().parse(prompt.user)
        )
        opening = jinja_literal(self.prompter.opening(len(self.prompter.examples)))
        return (
            f"{{% set prompt = namespace(messages={opening}) %}}{{% for turn in messages %}}"
            "{% set prompt.messages = prompt.messages + [{'role': turn.role, 'content': "
            f"({asked}) if turn.role == 'user' else turn.content}}] %}}"
            "{% endfor %}{% set messages = prompt.messages %}"
        )


class _Answers(StepScorer):
    """Search knows one end token, the first of `ends`. Any of the others is followed by it."""

    def __init__(
        self, context: Context, ends: list[int], penalties: list[tuple[Processor, Tensor]] | None
    ) -> None:
        """`penalties` has each row's processor and tokens. They go row by row, as they would take
        padding for tokens."""
        self._context, self._end, self._penalties = context, ends[0], penalties
        self._other_ends = to_device(torch.tensor(ends[1:]).long(), context.logits.device)
        self._has_begun = False

    def step(self, tokens: Tensor, parents: Tensor, rows: Rows | None = None) -> Tensor:
        context, newest = self._context, tokens.flatten()
        if self._has_begun:
            # Without a beam, the rows change places only when some have ended.
            if tokens.shape[1] > 1 or len(newest) != len(context.logits):
                context.keep(parents.flatten())
            context.read(newest[:, None])
        logits = context.logits
        if self._penalties:
            logits = self._penalised(logits, newest, parents.flatten())
        scores = logits.log_softmax(1)
        if self._has_begun and len(self._other_ends):
            has_ended = (newest[:, None] == self._other_ends).any(dim=1)
            scores.masked_fill_(has_ended[:, None], -torch.inf)
            scores[:, self._end].masked_fill_(has_ended, 0)
        self._has_begun = True
        return scores.view(*tokens.shape, -1)

    def _penalised(self, logits: Tensor, newest: Tensor, parents: Tensor) -> Tensor:
        rows = self._penalties or []
        if self._has_begun:
            origins, added = torch.stack([parents, newest]).cpu()
            rows = self._penalties = [
                (rows[origin][0], torch.cat([rows[origin][1], token[None]]))
                for origin, token in zip(origins.tolist(), added, strict=True)
            ]
        return torch.cat(
            [
                process(to_device(tokens[None], logits.device), row[None])
                for (process, tokens), row in zip(rows, logits, strict=True)
            ]
        )


class PromptedTranslator(PromptedModel):
    view_class = PromptedPair
    without_answer = "an empty side, or a target that does not fit after its prompt"


class PromptedResponder(PromptedModel):
    view_class, without_answer = PromptedTurns, "no turn"


class PromptedClassifier(PromptedModel):
    view_class, without_answer = PromptedSentence, "no label that the model knows"
    labels_phrases = False

    @cached_property
    def classes(self) -> Any:
        return self.view.classes

    def match_units(self, first: Self) -> bool:
        return super().match_units(first) and self.classes.names == first.classes.names

    def class_probabilities(self, examples: Sequence[Example]) -> list[np.ndarray]:
        likelihoods = torch.from_numpy(self.class_likelihoods(examples))
        return list(likelihoods.softmax(1).numpy()[:, None])

    def class_likelihoods(self, examples: Sequence[Example]) -> np.ndarray:
        """[examples, classes]: the log probability of each name, with the end of the turn."""
        found = np.zeros((len(examples), len(self.view.answers)), np.float32)
        for group in self.groups_of(examples):
            context = self.read([examples[place] for place in group])
            scores = [_score_of(answer, context.branch()) for answer in self.view.answers]
            found[group] = torch.stack(scores, dim=1).cpu().numpy()
        return found


def _score_of(answer: list[int], context: Context) -> Tensor:
    """[rows]. It goes token by token, which is all that some caches can do."""
    rows, device = len(context.logits), context.logits.device
    total = context.logits.log_softmax(1)[:, answer[0]]
    for token, following in pairwise(answer):
        context.read(torch.full((rows, 1), token, device=device))
        total = total + context.logits.log_softmax(1)[:, following]
    return total
