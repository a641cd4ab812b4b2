"""The language-model step, and the loading of its result."""

import logging
import mmap
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.text.arpa import END, START, UNKNOWN, copy_for_kenlm, read_arpa
from seqmill.data.text.kneser_ney import estimate_arpa
from seqmill.data.text.ngram_model import NgramModel
from seqmill.data.text.settings import LanguageModelJob
from seqmill.data.text.units import SPACE
from seqmill.errors import UserError
from seqmill.files.atomic import read_json, write_json
from seqmill.files.lines import read_lines
from seqmill.files.streams import open_binary

log = logging.getLogger(__name__)

ARPA_FILE, BINARY_FILE, DESCRIPTION_FILE = "model.arpa", "model.kenlm", "language_model.json"
KENLM_MARK = b"mmap lm "
MARKERS = {START, END, UNKNOWN, UNKNOWN.upper()}
# A model that lacks this share of the training text's tokens is for other text.
MOST_UNKNOWN = 0.5


def build_language_model(job: LanguageModelJob, inputs: Mapping[str, Any], out: Path) -> None:
    settings = job.language_model
    of_items = (item.text_of(job.side) for item in inputs.get("parsed.train", ()))
    texts = chain(
        of_items, *(read_lines(file.local, settings.encoding) for file in settings.extra_text)
    )
    sentences = filter(None, (tokens_of(job.text.apply(text), settings.unit) for text in texts))
    write_json(out / DESCRIPTION_FILE, {"unit": settings.unit})
    if settings.file is None:
        sizes = estimate_arpa(sentences, settings.order, out / ARPA_FILE)
        log.info(", ".join(f"{size:,} {length}-grams" for length, size in enumerate(sizes, 1)))
        return
    _copy_model(settings.file.local, settings.encoding, out)
    try:
        model = LanguageModel(out)
        if has_flashlight():  # Either way, a model that search could not load is refused here.
            model.load_kenlm([])
        else:
            model.load_arpa()
        _check_coverage(model, Counter(chain.from_iterable(sentences)), job.side)
    except UserError as error:
        raise UserError(f"{settings.file.local}: {error}") from None


def has_flashlight() -> bool:
    """Whether flashlight-text, which bundles KenLM, is installed. Its wheels end at Python 3.12."""
    return find_spec("flashlight") is not None


def tokens_of(text: str, unit: str) -> Sequence[str]:
    """Text with single spaces, as a model of `words` or of `characters` sees it."""
    if unit == "characters":
        return text.replace(" ", SPACE)
    return text.replace(UNKNOWN.upper(), UNKNOWN).split()  # KenLM takes the two for one word.


class LanguageModel:
    """The folder that `build_language_model` wrote."""

    def __init__(self, folder: Path) -> None:
        self.unit: str = read_json(folder / DESCRIPTION_FILE)["unit"]
        self._is_binary = (folder / BINARY_FILE).exists()
        self.path = folder / (BINARY_FILE if self._is_binary else ARPA_FILE)

    def vocabulary(self) -> list[str]:
        if self._is_binary:
            words = _words_of_binary(self.path)
        else:
            words = [word for _, word, _ in next(read_arpa(self.path)[1])]
        return [word for word in words if word not in MARKERS]

    def word_scorer(self, vocabulary: Sequence[str]) -> "NgramModel | KenLmWords":
        has_kenlm = self._is_binary and has_flashlight()
        return KenLmWords(self, vocabulary) if has_kenlm else self.load_arpa()

    def load_arpa(self) -> NgramModel:
        if self._is_binary:
            raise UserError(
                "the language model is in KenLM's binary format, which only the package "
                "flashlight-text reads, and that is not installed. Use Python 3.11 or 3.12, where "
                "seqmill installs it, or give the ARPA file that the model was built from as "
                "`language_model.file`."
            )
        return NgramModel(self.path)

    def load_kenlm(self, tokens: Sequence[str]) -> Any:
        """flashlight's `KenLM`, which scores these different tokens by their index, in log10."""
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary

        try:
            with without_chatter():
                return KenLM(str(self.path), Dictionary(list(tokens)))
        except (RuntimeError, ValueError) as error:
            said = str(error).strip().splitlines()[-1]
            raise UserError(f"KenLM cannot load this language model. It says: {said}") from None


class KenLmWords:
    """A binary model, with the `start` and `score_words` of an `NgramModel`."""

    def __init__(self, model: LanguageModel, vocabulary: Sequence[str]) -> None:
        self._ids = {word: index for index, word in enumerate([*vocabulary, END, UNKNOWN])}
        self._kenlm = model.load_kenlm(list(self._ids))

    def start(self, *, is_sentence: bool) -> Any:
        """A state holds all that have followed it, so it should not outlive its search."""
        return self._kenlm.start(not is_sentence)

    def score_words(self, states: Sequence[Any], words: Sequence[str]) -> tuple[np.ndarray, Any]:
        found = map(self._kenlm.score, states, [self._ids[word] for word in words])
        after, scores = zip(*found, strict=True)
        return np.array(scores), after


def _copy_model(source: Path, encoding: str | None, out: Path) -> None:
    with open_binary(source) as stream:
        if stream.peek().startswith(KENLM_MARK):
            with (out / BINARY_FILE).open("wb") as file:
                shutil.copyfileobj(stream, file)
            return
    copy_for_kenlm(source, encoding, out / ARPA_FILE)


def _check_coverage(model: LanguageModel, tokens: Counter[str], side: str) -> None:
    known = set(model.vocabulary())
    unknown = Counter({token: count for token, count in tokens.items() if token not in known})
    share = unknown.total() / max(1, tokens.total())
    texts, remedy = "transcripts", "Set `text.case` and `language_model.unit` to match it"
    if side != "text":
        texts, remedy = (
            "translations",
            "Give a model of the target language, as it is written there",
        )
    facts = f"the language model lacks {share:.1%} of the training {texts}' {model.unit}"
    if share > MOST_UNKNOWN:
        raise UserError(f"{facts}, such as `{unknown.most_common(1)[0][0]}`. {remedy}.")
    log.info(facts)


def _words_of_binary(path: Path) -> list[str]:
    """The file ends with its words, the unknown one first, each closed by a zero byte."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if (start := content.rfind(UNKNOWN.encode() + b"\0")) < 0:
            raise UserError("it does not list its words. Run build_binary again, without `-v`.")
        return content[start:].decode(errors="replace").split("\0")[:-1]


@contextmanager
def without_chatter() -> Iterator[None]:
    """KenLM and kaldilm report progress on the process's standard error, and have no switch."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
