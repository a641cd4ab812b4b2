"""The settings of transformers' own search: the model's, as the experiment changes them."""

import copy
import json
from typing import Any, Literal

from seqmill.data.alterations import Alteration
from seqmill.data.pretrained.library import quietly
from seqmill.errors import UserError
from seqmill.models.settings.pretrained import GENERATION_KEYS

_TOKEN_BANS = ("suppress_tokens", "begin_suppress_tokens")
_OUTPUT_BANS = (
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "encoder_no_repeat_ngram_size",
    "sequence_bias",
    "return_timestamps",  # Whisper is then not told `no timestamps`, as it is in training.
)
# These belong to searches other than greedy and beam search. transformers refuses to save a config
# with a setting that its search would ignore.
_OTHER_SEARCHES = (
    *("temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff"),
    *("eta_cutoff", "penalty_alpha", "dola_layers", "num_beam_groups", "diversity_penalty"),
    *("max_time", "max_length", "num_return_sequences", "return_dict_in_generate"),
    *("output_scores", "output_logits", "output_attentions", "output_hidden_states"),
)
_BEAM_SEARCH = ("early_stopping", "length_penalty")


def without_bans(own: Any, tokenizer: Any) -> Any:
    """A generation config under which a fine-tuned model can write all that it has learned.

    Whisper's bans `[`, `:` and the token that starts most Chinese texts, and a summariser's bans
    short outputs. Special tokens stay banned, as no label holds one, except the end of the text.
    """
    config = copy.deepcopy(own)
    special = set(tokenizer.all_special_ids) - {tokenizer.eos_token_id}
    for key in _TOKEN_BANS:
        setattr(config, key, [t for t in getattr(config, key) or () if t in special] or None)
    config.bad_words_ids = [w for w in config.bad_words_ids or () if special & set(w)] or None
    _unset(config, _OUTPUT_BANS)
    return config


def with_settings(own: Any, decode: Any, room: int | None) -> Any:
    """The generation config for this `decode` section, and for at most `room` tokens."""
    config = copy.deepcopy(own)
    _unset(config, _OTHER_SEARCHES)
    config.do_sample = False
    config.max_new_tokens = min(decode.max_length, room or decode.max_length)
    config.num_beams = decode.beam or config.num_beams or 1
    if decode.length_penalty is not None:
        config.length_penalty = decode.length_penalty
    for key, value in decode.generation.items():
        setattr(config, key, value)
    if config.num_beams == 1:
        _unset(config, _BEAM_SEARCH)
    # Otherwise, whoever opens an export would get the values of its config.json again.
    config._from_model_config = False
    try:
        with quietly():
            config.validate(strict=False)
    except ValueError as error:
        raise UserError(f"`decode.generation`: {' '.join(str(error).split())}") from None
    return config


def check_tokens(changes: dict[str, Any], vocabulary_size: int) -> None:
    """Refuse ids in `decode.generation` that the model has no output for."""
    for key, value in changes.items():
        if key == "sequence_bias" and value:
            value = [tokens for tokens, _ in value]
        names_tokens = key.endswith(("suppress_tokens", "_id", "_ids", "_bias"))
        if names_tokens and (highest := _highest(value or 0)) >= vocabulary_size:
            raise UserError(f"`decode.generation.{key}`: the model has no token {highest}")


def _highest(ids: int | list[Any]) -> int:
    return ids if isinstance(ids, int) else max(map(_highest, ids), default=0)


def describe_generation(config: Any) -> str:
    """The settings that shape the output, as `key=value`."""
    shown = []
    for key in ("num_beams", "length_penalty", "max_new_tokens", *GENERATION_KEYS):
        value = getattr(config, key, None)
        if isinstance(value, list) and len(value) > 8:
            shown.append(f"{key}=[{len(value)} entries]")
        elif value is not None:
            shown.append(f"{key}={json.dumps(value, separators=(',', ':'))}")
    return " ".join(shown)


def sees_padding(config: Any, side: Literal["encoder", "decoder"]) -> bool:
    """Whether a setting counts or penalises the tokens of that side's input. transformers takes
    padding for tokens there, so that an output would depend on its batch."""
    penalties, sizes = ["encoder_repetition_penalty"], ["encoder_no_repeat_ngram_size"]
    if side == "decoder":
        penalties += ["repetition_penalty"]
        sizes += ["no_repeat_ngram_size", "min_length"]
    return any(getattr(config, key) not in (None, 1) for key in penalties) or any(
        getattr(config, key) for key in sizes
    )


def cut_output(written: list[int], config: Any) -> set[Alteration]:
    """`CUT_OUTPUT` if the length limit ended an output, given the tokens after its prompt."""
    ends = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    ends = [*ends, config.pad_token_id]  # Whisper drops the end token before it pads.
    # Marian and BART are forced to write the end at the limit, wherever they are in the sentence.
    chosen = written if config.forced_eos_token_id is None else written[: config.max_new_tokens - 1]
    is_cut = len(written) >= config.max_new_tokens and not set(chosen) & set(ends)
    return {Alteration.CUT_OUTPUT} if is_cut else set()


def _unset(config: Any, keys: tuple[str, ...]) -> None:
    for key in keys:
        if hasattr(config, key):
            setattr(config, key, None)
