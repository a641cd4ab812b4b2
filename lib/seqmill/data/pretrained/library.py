"""The transformers library, which is an optional extra. All of the family imports it from here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from seqmill.own_code import import_extra

transformers = import_extra("transformers", "pretrained", "the family `huggingface`")


def caches_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """Of a network's inputs or outputs. Their name differs from model to model."""
    return {key: each for key, each in values.items() if isinstance(each, transformers.Cache)}


@contextmanager
def changed(target: Any, **attributes: Any) -> Iterator[None]:
    """Give an object other attributes for the moment."""
    before = {key: vars(target)[key] for key in attributes.keys() & vars(target).keys()}
    vars(target).update(attributes)
    try:
        yield
    finally:
        for key in attributes:
            del vars(target)[key]
        vars(target).update(before)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the library's progress bars and advice, which is about calls that users never see."""
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


@contextmanager
def without_looking_at_masks(is_on_gpu: bool) -> Iterator[None]:
    """transformers looks at each padding mask, to leave it out if it hides nothing. On a GPU the
    host must wait for that answer at every decoded token, so here the mask is always used."""
    builders = import_module("transformers.masking_utils").ALL_MASK_ATTENTION_FUNCTIONS
    usual = builders["sdpa"]

    def build(**options: Any) -> Any:
        if is_on_gpu and options.get("attention_mask") is not None:
            options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        return usual(**options)

    builders["sdpa"] = build
    try:
        yield
    finally:
        builders["sdpa"] = usual
