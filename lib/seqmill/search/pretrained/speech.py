"""The search of a pretrained recogniser, which is known only once its config has been read."""

from typing import Any

from seqmill.data.part import Assets
from seqmill.errors import UserError
from seqmill.models.ensemble import members_of
from seqmill.models.pretrained.whisper import WhisperModel
from seqmill.search.ctc.search import CtcSearch
from seqmill.search.pretrained.whisper import WhisperRecognizer
from seqmill.search.settings import CtcDecodeSettings
from seqmill.search.speech import SpeechSearch
from seqmill.settings import checked

ONLY_FOR_CTC = ("alpha", "beta", "cutoff_top_n")
ONLY_FOR_WHISPER = ("length_penalty", "generation", "lm_weight")
PLAIN_BEAM = 8
"""The least beam of a CTC search for `nbest` without a language model."""


def open_recognizer(model: Any, settings: Any, assets: Assets) -> SpeechSearch:
    is_whisper = isinstance(members_of(model)[0], WhisperModel)
    written = settings.decode.model_dump(exclude_defaults=True)
    if unused := sorted(written.keys() & set(ONLY_FOR_CTC if is_whisper else ONLY_FOR_WHISPER)):
        kind = "Whisper" if is_whisper else "a CTC model"
        raise UserError(f"`decode.{unused[0]}` has no meaning for {kind}. Remove it.")
    if is_whisper:
        return WhisperRecognizer(model, settings, assets)
    decode = {key: written[key] for key in written.keys() & CtcDecodeSettings.model_fields.keys()}
    if "language-model" not in assets:
        decode.setdefault("beam", max(PLAIN_BEAM, written["nbest"]) if "nbest" in written else 1)
    decode["batch_tokens"] = settings.decode.batch_tokens
    section = checked(CtcDecodeSettings, decode, "decode")
    search = CtcSearch(model, settings.model_copy(update={"decode": section}), assets)
    search.ignored = {**search.ignored, "max_length": "a CTC model writes one label for each frame"}
    return search
