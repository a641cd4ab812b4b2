"""The search that `decode.decoder` names, for a model with several heads."""

from collections.abc import Callable
from typing import Any

from torch import nn

from seqmill.data.part import Assets
from seqmill.errors import UserError
from seqmill.search.ctc.search import CtcSearch
from seqmill.search.graph.search import GraphSearch
from seqmill.search.joint import JointSearch
from seqmill.search.methods import ChosenDecoder
from seqmill.search.settings import GraphDecodeSettings
from seqmill.search.speech import SpeechSearch
from seqmill.search.transducer import TransducerSearch
from seqmill.search.tuning import read_tuned
from seqmill.settings import checked

SEARCHES: dict[str, Callable[..., SpeechSearch]] = {
    "joint": JointSearch,
    "attention": JointSearch,
    "transducer": TransducerSearch,
    "ctc": CtcSearch,
    "lf-mmi": GraphSearch,
}
READ_BY = {
    "ctc_weight": ("joint",),
    "length_penalty": ("joint", "attention", "transducer"),
    "cutoff_top_n": ("ctc",),
}


def open_decoder(model: nn.Module, settings: Any, assets: Assets) -> SpeechSearch:
    decode = settings.decode.resolved(settings.model.decoders)
    name, settings = decode.decoder, settings.model_copy(update={"decode": decode})
    if read_tuned(assets).get("decoder") != name:
        assets = {key: folder for key, folder in assets.items() if key != "tuning"}
        # Tuning itself is the one job that has the model's `weights` among its assets.
        is_untuned = "language-model" in assets and "weights" not in assets
        if is_untuned and ChosenDecoder.uses_tuning(settings):
            weights = "`lm_weight`" if name == "lf-mmi" else "`alpha` and `beta`"
            raise UserError(
                f"the model's `language_model` was not tuned for the decoder `{name}`. Set "
                f"{weights} too, or run an experiment with `decode.decoder: {name}`."
            )
    if name == "lf-mmi":
        shared = decode.model_dump(include=set(GraphDecodeSettings.model_fields))
        graph = checked(GraphDecodeSettings, shared, "decode")
        settings = settings.model_copy(update={"decode": graph})
    search = SEARCHES[name](model, settings, assets)
    unread = (key for key, decoders in READ_BY.items() if name not in decoders)
    search.ignored = {**search.ignored, **dict.fromkeys(unread, f"the decoder is `{name}`")}
    return search
