"""The transformers library, which is an optional extra. All of the family imports it from here."""

from collections.abc import Iterator
from contextlib import contextmanager

from seqmill.own_code import import_extra

transformers = import_extra("transformers", "pretrained", "the family `huggingface`")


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
