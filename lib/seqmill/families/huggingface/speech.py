"""Speech: the model's config decides between Whisper and CTC."""

from collections.abc import Iterable, Iterator

import numpy as np

from seqmill.data.corpora.speech.utterance import Utterance
from seqmill.data.dataset import Example
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.views.waveforms import WaveformSearch, encode_waveform
from seqmill.families.family import Assets
from seqmill.models.pretrained.ctc import CtcModel, CtcRecognizer, ctc_speller
from seqmill.models.pretrained.whisper import WhisperModel, WhisperRecognizer, whisper_speller
from seqmill.models.settings.pretrained import SpeechSettings


def encode_utterances(
    utterances: Iterable[Utterance], settings: SpeechSettings, assets: Assets
) -> Iterator[Example]:
    pretrained = Pretrained(assets["pretrained"])
    is_whisper = pretrained.config.model_type == "whisper"
    spell = whisper_speller(pretrained) if is_whisper else ctc_speller(pretrained, assets)
    for utterance in utterances:
        yield {
            **encode_waveform(utterance, pretrained.feature_extractor.sampling_rate),
            "labels": np.array(spell(settings.text.apply(utterance.text or "")), np.int32),
        }


def build_speech_model(settings: SpeechSettings, assets: Assets) -> WhisperModel | CtcModel:
    pretrained = Pretrained(assets["pretrained"])
    pretrained.change_config(settings.model.config)
    if pretrained.config.model_type == "whisper":
        return WhisperModel(pretrained, settings)
    return CtcModel(pretrained, settings, assets)


def build_recognizer(model: WhisperModel | CtcModel, settings: SpeechSettings) -> WaveformSearch:
    if isinstance(model, WhisperModel):
        return WhisperRecognizer(model, settings.decode)
    return CtcRecognizer(model, settings.decode)
