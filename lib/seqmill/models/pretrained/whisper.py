"""Whisper, on clips that are padded to 30 s or that keep their real length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.part import Assets
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import changed, transformers
from seqmill.data.views.waveforms import Waveform, waveform_of
from seqmill.errors import UserError, did_you_mean
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import NO_LABEL, PretrainedModel, padded

FRAMES_PER_POSITION = 2
# In frames of 10 ms. Whisper takes the silence after speech as its cue to stop. Lengths are rounded
# up to a step, so that clips can share a batch and still get the output that they would get alone.
SILENCE, LENGTH_STEP = 50, 20
LONGEST_PROMPT = 4  # The start, the language, the task and `no timestamps`.


class WhisperModel(PretrainedModel):
    length_fields = ("frames",)
    length_unit = "frames"
    task = "transcribe"

    def __init__(self, pretrained: Pretrained, settings: Any, assets: Assets) -> None:
        network, new = pretrained.network(transformers.AutoModelForSpeechSeq2Seq)
        network.model.encoder.embed_positions.requires_grad_(False)  # They are fixed sinusoids.
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.extractor = pretrained.tokenizer, pretrained.feature_extractor
        self.preprocessors = [self.tokenizer, self.extractor]
        self.waveform, self.real_length = Waveform(settings, assets), settings.model.real_length
        self._most_frames = FRAMES_PER_POSITION * network.config.max_source_positions
        self.room = network.config.max_target_positions - LONGEST_PROMPT
        if torch.get_default_device().type != "meta":  # An outline has no generation config.
            self._prompt = self._set_language(settings.language)

    def _set_language(self, language: str | None) -> list[int] | None:
        """Tell generation of it, and return the tokens before each transcript if they are known."""
        generation = self.network.generation_config
        if not hasattr(generation, "no_timestamps_token_id"):
            raise UserError(
                f"the generation_config.json of {self._name} is missing or too old. Copy it from "
                "the Whisper model that this one was made from."
            )
        start, plain = generation.decoder_start_token_id, generation.no_timestamps_token_id
        if not getattr(generation, "is_multilingual", False):
            if self.task == "translate":
                raise UserError(f"{self._name} knows English only, so it cannot translate")
            if language not in (None, "en"):
                raise UserError(f"`language`: {self._name} knows English only")
            return [start, plain]
        if self.task == "translate":  # Also if the language is left to be detected.
            generation.task, generation.forced_decoder_ids = self.task, None
        if language is None:
            return None
        codes = {token.strip("<|>"): index for token, index in generation.lang_to_id.items()}
        if language not in codes:
            raise UserError(
                f"`language`: Whisper has no code `{language}`. {did_you_mean(language[:2], codes)}"
            )
        generation.language, generation.task = language, self.task
        generation.forced_decoder_ids = None
        return [start, codes[language], generation.task_to_id[self.task], plain]

    def prepare_export(self, settings: Any) -> list[str]:
        self.network.generation_config = self.generation(settings.decode)
        self.save_with_tokenizer(clean_up_tokenization_spaces=False)
        if self.real_length:
            return ["transformers pads each clip to 30 s, and cannot be told of `real_length`"]
        return []

    def padded_frames(self, num_samples: int) -> int:
        """How many frames the encoder reads for a clip of this length."""
        if not self.real_length:
            return self._most_frames
        frames = num_samples // self.extractor.hop_length + SILENCE
        return min(self._most_frames, -(-frames // LENGTH_STEP) * LENGTH_STEP)

    def features(self, waveforms: Sequence[np.ndarray]) -> dict[str, Tensor]:
        """`input_features` [clips, mel bins, frames], and which frames are real."""
        extractor = self.extractor
        found = extractor(
            list(waveforms),
            sampling_rate=extractor.sampling_rate,
            max_length=self.padded_frames(max(map(len, waveforms))) * extractor.hop_length,
            return_attention_mask=True,
            return_tensors="pt",
        )
        return dict(found)

    @contextmanager
    def reading(self, features: Tensor) -> Iterator[None]:
        """transformers insists on 30 s of input. For the moment, make these features all of it."""
        count = features.shape[-1] // FRAMES_PER_POSITION
        with (
            changed(self.network.config, max_source_positions=count),
            changed(self.network.model.encoder.embed_positions, num_embeddings=count),
        ):
            yield

    def whole_and_stepwise(self) -> tuple[Tensor, Tensor]:
        features = torch.randn(2, self.network.config.num_mel_bins, self.padded_frames(0))
        with self.reading(features):
            return self.decoded_both_ways(input_features=features)

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        return {
            "longer than Whisper's 30 s": data.lengths("frames") > self._most_frames,
            "a transcript longer than Whisper allows": data.lengths("labels") > self.room,
        }

    def augment(self, example: Example, random: np.random.Generator) -> Example:
        augmented = self.waveform.augment(example, random)
        return augmented if len(augmented["frames"]) <= self._most_frames else example

    def collate(self, examples: Sequence[Example]) -> Any:
        if (prompt := self._prompt) is None:
            raise UserError("to train a multilingual Whisper, set `language`, as in `language: en`")
        end, texts = self.tokenizer.eos_token_id, [each["labels"].tolist() for each in examples]
        inputs = self.features(list(map(waveform_of, examples)))
        inputs["decoder_input_ids"] = padded([np.array(prompt + text) for text in texts], end)
        unscored = [NO_LABEL] * (len(prompt) - 1)
        labels = padded([np.array([*unscored, *text, end]) for text in texts], NO_LABEL).flatten()
        places = (labels != NO_LABEL).nonzero().flatten()
        return inputs, places, labels[places]

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        inputs, places, labels = batch
        with self.reading(inputs["input_features"]):
            states = self.call(self.network.model, **inputs, use_cache=False).last_hidden_state
        # The output layer is the largest, so it skips the prompt and the padding.
        logits = self.network.proj_out(states.flatten(0, 1)[places])  # [labels, vocabulary]
        total = nn.functional.cross_entropy(logits.float(), labels, reduction="sum")
        return Loss(total, len(labels))


class TranslatingWhisper(WhisperModel):
    """As published it translates into English. Fine-tuning teaches it any other target."""

    task = "translate"
