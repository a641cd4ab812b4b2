"""transformers' `generate`, with an ensemble's probabilities, a word n-gram model and n-best lists.

One member runs the search and hooks bring in the rest, so all of its generation config holds.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from seqmill.data.part import Assets
from seqmill.data.pretrained.library import caches_in, changed, transformers
from seqmill.data.pretrained.tokens import spellings
from seqmill.data.text.language_model import LanguageModel
from seqmill.data.text.normalization import Normalization
from seqmill.errors import UserError
from seqmill.models.ensemble import log_mean_exp, members_of
from seqmill.models.hardware.devices import to_device
from seqmill.search.fusion import History, WordModel
from seqmill.tasks.outputs import NbestEntry


class Generator:
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        self.members = members_of(model)
        # If any member is fine-tuned, the search must be able to write what that one has learned.
        self.leader = leader = max(self.members, key=lambda member: member.is_fine_tuned)
        self.config = leader.generation(settings.decode)
        self.nbest_size = nbest = settings.decode.nbest
        if nbest and leader.network.config.is_encoder_decoder:  # Replies are drawn one by one.
            if self.config.num_beams < (least := max(2, nbest)):
                raise UserError(f"`decode.nbest: {nbest}` needs a `beam` of {least} or more")
            if getattr(self.config, "return_timestamps", None):
                raise UserError("`decode.nbest` needs `generation: {return_timestamps: false}`")
        self.may_pad = not any(member.has_own_layers for member in self.members)
        self._beams: list[tuple[Tensor, ...]] = []
        if folder := assets.get("language-model"):
            if LanguageModel(folder).unit != "words":
                raise UserError("`language_model.unit`: this search needs a model of `words`")
            pieces = spellings(leader.tokenizer, leader.vocabulary_size)
            text = getattr(settings, "text", Normalization())
            self._words = WordModel(folder, pieces, leader.tokenizer.eos_token_id, text)

    def generate(self, lm_weight: float | None = None, **inputs: Any) -> Any:
        network, config, self._lm_weight = self.leader.network, self.config, lm_weight
        with ExitStack() as stack:
            if others := [each.network for each in self.members if each is not self.leader]:
                stack.enter_context(_MeanOfNetworks(others).within(network))
            if lm_weight:
                fusion = _Fusion(self._words, lm_weight, bool(config.renormalize_logits))
                inputs["logits_processor"] = transformers.LogitsProcessorList([fusion])
                stack.enter_context(changed(config, renormalize_logits=None))
            # Whisper's `generate` returns the best hypothesis alone, and the others return scores
            # only with those of all tokens at all steps. So the beam is read where it is updated.
            update, self._beams = network._update_finished_beams, []

            def read_beam(**state: Any) -> tuple[Tensor, ...]:
                if state["cur_len"] > state["decoder_prompt_len"]:
                    self._beams.pop()
                self._beams.append(update(**state))
                self._prompt_length = state["decoder_prompt_len"]
                return self._beams[-1]

            stack.enter_context(changed(network, _update_finished_beams=read_beam))
            return self.leader.generate(config, **inputs)

    def nbest(self, row: int, text_of: Callable[[list[int]], str]) -> list[NbestEntry] | None:
        """With `decode.nbest`, the best different texts for one input of the last `generate`."""
        if not self.nbest_size:
            return None
        penalty, by_text = self.config.length_penalty, dict[str, NbestEntry]()
        beam = (each[row].tolist() for each in self._beams[0])
        for tokens, score, parents, is_finished in zip(*beam, strict=True):
            if is_finished:
                written = tokens[self._prompt_length :][: len(parents) - parents.count(-1)]
                total = score * len(written) ** (1 if penalty is None else penalty)
                features = {"log_probability": total}
                if self._lm_weight:
                    features["language_model"] = self._word_score(written)
                    features["log_probability"] -= self._lm_weight * features["language_model"]
                text = text_of(written)
                by_text.setdefault(text, NbestEntry(text, features, score))
        return list(by_text.values())[: self.nbest_size]

    def _word_score(self, tokens: list[int]) -> float:
        """Token by token, as an output that was cut has no end."""
        histories = [self._words.start]
        for token in tokens[:-1]:
            histories += self._words.advance(histories[-1:], [token])
        return float(self._words.next_scores(histories)[range(len(tokens)), tokens].sum())


class _MeanOfNetworks:
    """Repeats each call of a network on the others, with their own encoder states and caches."""

    def __init__(self, others: list[Any]) -> None:
        self._others = others
        self._states: list[dict[str, Any]] = [{} for _ in others]

    @contextmanager
    def within(self, network: Any) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(network.register_forward_hook(self._mix, with_kwargs=True))
            if network.config.is_encoder_decoder:
                encoder = network.get_encoder()
                stack.enter_context(encoder.register_forward_hook(self._encode, with_kwargs=True))
            # Beam search leaves the reordering of the cache to a network that has this method.
            stack.enter_context(changed(network, _reorder_cache=self._reorder))
            yield

    def _encode(self, encoder: nn.Module, arguments: tuple, inputs: dict, output: Any) -> None:
        encoders = (other.get_encoder() for other in self._others)
        self._states = [{"encoder_outputs": each(*arguments, **inputs)} for each in encoders]

    def _mix(self, network: nn.Module, arguments: tuple, inputs: dict, output: Any) -> None:
        logits = output.logits[:, -1]  # [hypotheses, vocabulary]
        shared = {key: inputs[key] for key in inputs.keys() - caches_in(inputs).keys()}
        scores = [logits.log_softmax(1)]
        for other, state in zip(self._others, self._states, strict=True):
            if (encoded := state.get("encoder_outputs")) and len(encoded[0]) < len(logits):
                beam = len(logits) // len(encoded[0])
                encoded.last_hidden_state = encoded[0].repeat_interleave(beam, dim=0)
            theirs = other(*arguments, **shared | state)
            state |= caches_in(theirs)
            scores.append(theirs.logits[:, -1].log_softmax(1))
        # The logits keep their level, on which the effect of `repetition_penalty` depends.
        logits += (log_mean_exp(scores) - scores[0]).nan_to_num_()

    def _reorder(self, cache: Any, parents: Tensor) -> Any:
        for each in (cache, *(c for state in self._states for c in caches_in(state).values())):
            each.reorder_cache(parents)
        return cache


class _Fusion:
    """A logits processor that adds the word model's scores. Special tokens spell nothing."""

    def __init__(self, words: WordModel, weight: float, renormalizes: bool) -> None:
        """Renormalising comes first, as afterwards it would take back what all tokens pay."""
        self._words, self._weight, self._renormalizes = words, weight, renormalizes
        self._histories: dict[tuple[int, ...], History] = {}

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        rows = list(map(tuple, tokens.tolist()))
        before = [self._histories.get(row[:-1], self._words.start) for row in rows]
        histories = self._words.advance(before, [row[-1] for row in rows])
        self._histories = dict(zip(rows, histories, strict=True))
        added = to_device(torch.from_numpy(self._words.next_scores(histories)), scores.device)
        own = scores.log_softmax(1) if self._renormalizes else scores
        return own + self._weight * added.to(scores.dtype)
