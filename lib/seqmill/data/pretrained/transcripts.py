"""The units in which a pretrained recogniser spells transcripts."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from seqmill.data.part import Assets
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import transformers
from seqmill.data.pretrained.settings import AlphabetJob
from seqmill.data.pretrained.tokens import plain_ids
from seqmill.data.text.units import SPACE, Characters
from seqmill.errors import UserError
from seqmill.files.atomic import write_json

log = logging.getLogger(__name__)


CTC_HEAD, ALPHABET_FILE = "ForCTC", "vocab.json"
BLANK, UNKNOWN = "<pad>", "<unk>"
WORD_DELIMITER = "|"  # transformers forgets any other when it opens a saved tokenizer.


def choose_alphabet(job: AlphabetJob, inputs: Mapping[str, Any], out: Path) -> None:
    """Write a tokenizer for the training transcripts, unless the model's own spells them."""
    pretrained = Pretrained(inputs["pretrained"])
    is_new = False
    if pretrained.config.model_type != "whisper":
        characters: set[str] = set()
        for utterance in inputs["parsed.train"]:
            characters.update(job.text.apply(utterance.text or "").replace(" ", ""))
            if WORD_DELIMITER in characters:
                raise UserError(
                    f"the transcript of `{utterance.id}` has a `|`, which a CTC model of "
                    "transformers would learn as a space. Replace it in the training transcripts."
                )
        lacking = characters - own_units(pretrained).keys()
        if is_new := bool(lacking):
            units = [BLANK, UNKNOWN, WORD_DELIMITER, *sorted(characters)]
            write_json(out / ALPHABET_FILE, {unit: index for index, unit in enumerate(units)})
            transformers.Wav2Vec2CTCTokenizer(
                str(out / ALPHABET_FILE), None, None, UNKNOWN, BLANK, WORD_DELIMITER
            ).save_pretrained(out)
            log.info(
                f"the model gets a new alphabet of {len(characters):,} characters, as its own "
                f"lacks {len(lacking):,} of them: {''.join(sorted(lacking)[:80])}"
            )
    write_json(out / "alphabet.json", {"format": 1, "is_new": is_new})


def own_units(pretrained: Pretrained) -> dict[str, int]:
    return pretrained.tokenizer.get_vocab() if pretrained.has_head(CTC_HEAD) else {}


def new_tokenizer(assets: Assets) -> Any:
    if "alphabet" in assets and (assets["alphabet"] / ALPHABET_FILE).is_file():
        return transformers.Wav2Vec2CTCTokenizer.from_pretrained(assets["alphabet"])
    return None


def ctc_tokenizer(pretrained: Pretrained, assets: Assets) -> Any:
    if (tokenizer := new_tokenizer(assets)) is not None:
        return tokenizer
    if not pretrained.has_head(CTC_HEAD):
        raise UserError(
            f"{pretrained.name} has not been trained to transcribe. Fine-tune it with "
            "`train.epochs` above 0, or name a fine-tuned model."
        )
    return pretrained.tokenizer


def open_speller(assets: Assets) -> Callable[[str], list[int]]:
    pretrained = Pretrained(assets["pretrained"])
    if pretrained.config.model_type == "whisper":
        # All of Whisper's own transcripts begin with a space.
        return lambda text: plain_ids(pretrained.tokenizer, f" {text}" if text else "")
    tokenizer = ctc_tokenizer(pretrained, assets)
    units = tokenizer.get_vocab() | {" ": getattr(tokenizer, "word_delimiter_token_id", None)}
    if units[" "] is None:
        raise UserError(f"{pretrained.name} does not spell in characters, as seqmill's CTC must")
    return lambda text: [units.get(character, tokenizer.unk_token_id) for character in text]


class TokenizerUnits(Characters):
    """A CTC tokenizer's units, in its order but without its blank."""

    rates_every_frame = True

    def __init__(self, tokenizer: Any, outputs: int) -> None:
        """`outputs` is the size of the output layer."""
        blank = tokenizer.pad_token_id
        self.columns = [*(index for index in range(outputs) if index != blank), blank]
        """The network's outputs in the order of these units, and then the blank."""
        names = tokenizer.convert_ids_to_tokens(self.columns[:-1])
        cased = str.lower if getattr(tokenizer, "do_lower_case", False) else str
        delimiter = tokenizer.word_delimiter_token
        super().__init__([SPACE if name == delimiter else cased(name) for name in names])

    def spelling(self, word: str) -> list[int] | None:
        """Such a model writes in one case, which need not be that of the corpus."""
        forms = (word, word.upper(), word.lower())
        return next(filter(None, map(super().spelling, forms)), None)
