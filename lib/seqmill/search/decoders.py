"""The search that `decode.decoder` names, for a model with several heads."""

from typing import Any

from torch import nn

from seqmill.data.part import Assets
from seqmill.errors import UserError
from seqmill.search.ctc.search import CtcSearch
from seqmill.search.graph.search import GraphSearch
from seqmill.search.joint import JointSearch
from seqmill.search.settings import GraphDecodeSettings
from seqmill.search.speech import SpeechSearch
from seqmill.search.transducer import TransducerSearch
from seqmill.settings import checked


def open_decoder(model: nn.Module, settings: Any, assets: Assets) -> SpeechSearch:
    decode = settings.decode.resolved(settings.model.decoders)
    # Each decoder has its own tuned weights.
    own = {name: folder for name, folder in assets.items() if not name.startswith("tuning")}
    if tuned := assets.get(f"tuning-{decode.decoder}"):
        own["tuning"] = tuned
    if decode.decoder == "lf-mmi":
        if "decoding-graph" not in own and decode.lm_weight is None:
            raise UserError("`decode.decoder: lf-mmi` needs a `language_model`")
        keys = ("lm_weight", "nbest", "batch_tokens", "beam")
        graph = checked(GraphDecodeSettings, decode.model_dump(include=set(keys)), "decode")
        return GraphSearch(model, settings.model_copy(update={"decode": graph}), own)
    kind = {"ctc": CtcSearch, "transducer": TransducerSearch}.get(decode.decoder, JointSearch)
    return kind(model, settings.model_copy(update={"decode": decode}), own)
