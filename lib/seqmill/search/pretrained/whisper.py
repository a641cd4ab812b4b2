"""Whisper's search, with word times on request."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch import nn

from seqmill.data.alterations import AlterationWarnings
from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.part import Assets
from seqmill.data.pretrained.tokens import AS_SPELLED
from seqmill.data.views.waveforms import waveform_of
from seqmill.models.hardware.devices import to_device
from seqmill.models.pretrained.generation import cut_output
from seqmill.models.pretrained.whisper import FRAMES_PER_POSITION, WhisperModel
from seqmill.scoring.nist import TimedWord
from seqmill.search.pretrained.generator import Generator
from seqmill.search.speech import SpeechSearch
from seqmill.search.tuning import weights_for
from seqmill.tasks.outputs import Transcript

MOST_CLIPS_AT_ONCE = 16


class WhisperRecognizer(SpeechSearch):
    def __init__(self, model: nn.Module, settings: Any, assets: Assets) -> None:
        super().__init__(model, (decode := settings.decode).batch_tokens)
        self._generator, self.nbest = Generator(model, settings, assets), decode.nbest
        self._leader: WhisperModel = self._generator.leader
        self.weights = weights_for(decode, assets, "lm_weight")
        self.needs_word_times, self._warn = decode.word_times, AlterationWarnings()
        # Padded, a short piece costs as much as a long one, and has less context. But a model that
        # was fine-tuned on single utterances stops writing after the first in a piece.
        self.prefers_long_pieces = not self._leader.real_length and not self._leader.is_fine_tuned

    def files(self, number: int, item: Utterance, output: Transcript) -> dict[str, str]:
        files = super().files(number, item, output)
        del files["jsonl"]  # It is there for its confidences, and Whisper's words have none.
        if not self.needs_word_times:
            del files["ctm"]
        return files

    def transcribe(self, examples: Sequence[Example]) -> Callable[[], list[Transcript]]:
        return partial(self._transcripts, list(map(waveform_of, examples)))

    def _transcripts(self, waveforms: list[np.ndarray]) -> list[Transcript]:
        if self.needs_word_times:  # One by one, as a batch's padding would shift the alignment.
            return list(map(self._timed_words, waveforms))
        by_length = defaultdict(list)
        for index, waveform in enumerate(waveforms):
            by_length[self._leader.padded_frames(len(waveform))].append(index)
        transcripts: dict[int, Transcript] = {}
        for alike in by_length.values():
            for first in range(0, len(alike), MOST_CLIPS_AT_ONCE):
                batch = alike[first : first + MOST_CLIPS_AT_ONCE]
                found = self._generate([waveforms[index] for index in batch])
                for row, (index, tokens) in enumerate(zip(batch, found.tolist(), strict=True)):
                    words = [TimedWord(word, 0, 0, None) for word in self._text(tokens).split()]
                    transcripts[index] = self._transcript(words, tokens, row)
        return [transcripts[index] for index in range(len(waveforms))]

    def _transcript(self, words: list[TimedWord], tokens: list[int], row: int = 0) -> Transcript:
        """For this row of the last `_generate`."""
        self._warn(alterations := cut_output(tokens, self._generator.config))
        entries = self._generator.nbest(row, lambda ids: " ".join(self._text(ids).split()))
        return replace(Transcript.of(words), nbest_entries=entries, alterations=alterations)

    def _generate(self, waveforms: list[np.ndarray], **options: Any) -> Any:
        inputs = to_device(self._leader.features(waveforms), self.device)
        with ExitStack() as stack:
            for member in self._generator.members:
                stack.enter_context(member.reading(inputs["input_features"]))
            return self._generator.generate(self.weights.get("lm_weight"), **inputs, **options)

    def _text(self, tokens: list[int]) -> str:
        return self._leader.tokenizer.decode(tokens, **AS_SPELLED)

    def _timed_words(self, waveform: np.ndarray) -> Transcript:
        """Times by dynamic time warping over the cross-attention, which gives each token's end."""
        config, generation = self._leader.network.config, self._generator.config
        if not getattr(generation, "alignment_heads", None):
            layers = range(config.decoder_layers // 2, config.decoder_layers)
            heads = range(config.decoder_attention_heads)
            generation.alignment_heads = [[layer, head] for layer in layers for head in heads]
        length_s = max(1, len(waveform)) / self._leader.waveform.rate
        shortest = 2 * FRAMES_PER_POSITION * self._leader.extractor.hop_length  # To align with.
        waveform = np.pad(waveform, (0, max(0, shortest - len(waveform))))
        found = self._generate([waveform], return_token_timestamps=True)
        tokens, edges_s = (
            found["sequences"][0].tolist(),
            [0, *found["token_timestamps"][0].tolist()],
        )
        starts = [i for i, token in enumerate(tokens) if i and self._text([token]).startswith(" ")]
        words = []
        for first, last in pairwise([0, *starts, len(tokens)]):
            texts, times_s = self._text(tokens[first:last]).split(), edges_s[first : last + 1]
            parts = self._parts(tokens[first:last], times_s) if len(texts) == 1 else ()
            start, end = (min(1.0, time_s / length_s) for time_s in (times_s[0], max(times_s)))
            words += [TimedWord(text, start, end, None, parts) for text in texts]
        return self._transcript(words, tokens)

    def _parts(
        self, tokens: list[int], edges_s: list[float]
    ) -> tuple[tuple[str, float, float], ...]:
        """A token may hold only some bytes of a character, and is then joined with the next."""
        parts, first = [], 0
        for last in range(1, len(tokens) + 1):
            text = self._text(tokens[first:last]).strip()
            if last == len(tokens) or not text.endswith("\ufffd"):
                parts += [(text, edges_s[first], max(edges_s[first : last + 1]))] * bool(text)
                first = last
        return tuple(parts)
