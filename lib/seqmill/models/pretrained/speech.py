"""A pretrained recogniser. Its config decides between Whisper and CTC."""

from typing import Any

from seqmill.data.part import Assets
from seqmill.data.pretrained.folder import Pretrained
from seqmill.models.pretrained.ctc import CtcModel
from seqmill.models.pretrained.whisper import TranslatingWhisper, WhisperModel


def build_recognizer(settings: Any, assets: Assets) -> WhisperModel | CtcModel:
    pretrained = Pretrained(assets["pretrained"])
    pretrained.change_config(settings.model.config)
    kind = WhisperModel if pretrained.config.model_type == "whisper" else CtcModel
    return kind(pretrained, settings, assets)


def build_translator(settings: Any, assets: Assets) -> TranslatingWhisper:
    pretrained = Pretrained(assets["pretrained"])
    pretrained.change_config(settings.model.config)
    return TranslatingWhisper(pretrained, settings, assets)
