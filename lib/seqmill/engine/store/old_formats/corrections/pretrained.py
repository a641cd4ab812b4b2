"""What releases up to 0.2.0 could get wrong with pretrained models."""

import re
from array import array
from pathlib import Path
from typing import Any

from seqmill.engine.store.folder import JobFolder
from seqmill.engine.store.job import JobSpec
from seqmill.engine.store.old_formats.corrections.stored import (
    Check,
    first_items,
    section,
    texts_read,
)
from seqmill.errors import UserError
from seqmill.files.atomic import read_json_object
from seqmill.files.hub import INDEX_SUFFIX, shards_in

MOST_TOKENS = 250_000
HEAD_BYTES = 1 << 16

_FIELD_OF_LABELS = {"speech": "labels", "translation": "target", "dialogue": "tokens"}
_OUTPUT_BANS = (
    *("min_length", "min_new_tokens", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"),
    *("sequence_bias", "return_timestamps"),
)
_CLASSIFIERS_THAT_MASK_PADDING = re.compile(
    r"(distil|ro|xlm-ro|camem|al|modern|de)?berta?(-v2)?|electra|mpnet|m?bart|m?t5|gpt.*|opt|bloom"
    r"|llama|mistral|qwen.*|gemma.*|phi.*"
)
_SPECIAL_TOKEN = re.compile(
    r"</?s>|<(unk|pad|mask|extra_id_\d+)>|\b[a-z]{2,3}_[A-Z][A-Za-z]{1,3}\b"
)
_TIDIED_SPACE = re.compile(r" (?:[.?!,]|' |n't|'(?:m|s|ve|re))")
# The unknown token's id in tokenizer.json, or in Marian's vocab.json.
_UNKNOWN_ID = re.compile(rb'"id":\s*(\d+),\s*"content":\s*"<unk>"|"<unk>":\s*(\d+)')


def _task_of(spec: JobSpec) -> str:
    """`speech`, `translation`, `classes` or `dialogue`, or "" for another family."""
    return spec.settings.get("family", "").partition("huggingface-")[2]


def _of_download(folder: JobFolder, spec: JobSpec) -> str | None:
    for index in folder.out.glob(f"*@*/*{INDEX_SUFFIX}"):
        if not all((index.parent / shard).is_file() for shard in shards_in(index)):
            return "it left out shards of the weights that have unusual names"
    return None


def _of_alphabet(folder: JobFolder, spec: JobSpec) -> str | None:
    if spec.settings.get("kind") != "ctc-alphabet":
        return None
    config = read_json_object(folder.sibling(spec.inputs["pretrained"]).out / "config.json")
    if config.get("model_type") != "whisper" and "|" in texts_read(folder, spec):
        return "it took the `|` in a transcript for a space"
    return None


def _of_encoding(folder: JobFolder, spec: JobSpec) -> str | None:
    task = _task_of(spec)
    logs = (path.read_bytes() for path in (folder.log, folder.origin_log) if path.is_file())
    if task == "dialogue" and any(b"the tokenizer cannot represent" in log for log in logs):
        return "it did not charge the model for characters that its tokenizer loses"
    if task == "translation":
        pairs = first_items(folder.sibling(spec.inputs["parsed"]))
        if _SPECIAL_TOKEN.search("\n".join(text or "" for pair in pairs for text in pair[:2])):
            return "it took text such as `</s>` for the tokenizer's special tokens"
    if task == "classes" and _config_of_asset(folder, spec).get("model_type") == "funnel":
        return "it left out the types of the tokens"
    return None


def _of_training(folder: JobFolder, spec: JobSpec) -> str | None:
    model = section(spec.settings.get("sections", {}), "model")
    if _task_of(spec) != "speech" or model.get("lora") is None or "train" not in spec.inputs:
        return None
    modules = model["lora"].get("modules")
    if _config_of_asset(folder, spec).get("model_type") == "wavlm" and (
        not modules or any(name.endswith("_proj") for name in modules)
    ):
        return "it did not train the adapters in WavLM's attention"
    return None


def _config_of_asset(folder: JobFolder, spec: JobSpec) -> dict[str, Any]:
    return read_json_object(folder.sibling(spec.inputs["asset:pretrained"]).out / "config.json")


def _of_decoding(folder: JobFolder, spec: JobSpec) -> str | None:
    if not (task := _task_of(spec)):
        return None
    model = folder.sibling(spec.inputs["model"])
    files = model.out / "pretrained"
    # Older models have their generation settings in config.json.
    config = read_json_object(files / "config.json")
    config |= read_json_object(files / "generation_config.json")
    if _depends_on_batch(task, config, files):
        return "its outputs could depend on which inputs shared a batch"
    if task == "speech" and _has_long_clips(folder.sibling(spec.inputs["parsed"])):
        return "it could miss the pauses in a clip of over 30 s, and lose the words after them"
    is_ctc = task == "speech" and config["model_type"] != "whisper"
    if task == "classes" or is_ctc or not _is_fine_tuned(model.out):
        return None
    labels, are_all = _labels_learned(model, _FIELD_OF_LABELS[task])
    banned = {*(config.get("suppress_tokens") or ()), *(config.get("begin_suppress_tokens") or ())}
    banned |= {token for words in config.get("bad_words_ids") or () for token in words}
    banned -= {config.get("pad_token_id")}
    if any(map(config.get, _OUTPUT_BANS)) or (banned & labels if are_all else banned):
        return "its generation config banned outputs that the model had learned"
    if task != "translation":
        return None
    if _unknown_id(files) in labels:
        return "it did not count the references with characters that the model cannot write"
    tidies = read_json_object(files / "tokenizer_config.json").get("clean_up_tokenization_spaces")
    if tidies is not False and _TIDIED_SPACE.search(texts_read(folder, spec)):
        return "it could delete the space before a punctuation mark"
    return None


def _has_long_clips(parsed: JobFolder) -> bool:
    return parsed.out.is_dir() and any(item[3] > 30 for item in first_items(parsed))


def _depends_on_batch(task: str, config: dict[str, Any], files: Path) -> bool:
    kind = config["model_type"]
    if task == "classes":
        return not _CLASSIFIERS_THAT_MASK_PADDING.fullmatch(kind)
    if task == "speech":
        extractor = read_json_object(files / "preprocessor_config.json")
        is_masked = kind in ("wav2vec2", "hubert", "wavlm") and not config.get("add_adapter")
        return bool(kind != "whisper" and extractor.get("return_attention_mask")) and not (
            is_masked and config.get("feat_extract_norm") == "layer"
        )
    prefix = "encoder_" if task == "translation" else ""
    return bool(
        config.get(f"{prefix}repetition_penalty") not in (None, 1)
        or config.get(f"{prefix}no_repeat_ngram_size")
        or (task == "dialogue" and config.get("min_length"))
    )


def _is_fine_tuned(model: Path) -> bool:
    """A model that is used as it is stores no weights, as it has them in `pretrained/`."""
    with (model / "model.safetensors").open("rb") as file:
        header = file.read(int.from_bytes(file.read(8), "little"))
    return b'.weight"' in header


def _labels_learned(model: JobFolder, field: str) -> tuple[set[int], bool]:
    """The token ids of the training's first labels, and whether there are no others."""
    try:
        training = model.sibling(model.spec().inputs["weights"]).spec()
        path = model.sibling(training.inputs["train"]).out / f"{field}.values"
        with path.open("rb") as file:
            ids = array("i", file.read(4 * MOST_TOKENS))
    except (KeyError, OSError, UserError):  # Purged, or the model came from elsewhere.
        return set(), False
    return set(ids), len(ids) < MOST_TOKENS


def _unknown_id(files: Path) -> int | None:
    for name in ("tokenizer.json", "vocab.json"):
        if (files / name).is_file():
            with (files / name).open("rb") as file:
                if found := _UNKNOWN_ID.search(file.read(HEAD_BYTES)):
                    return int(found[1] or found[2])
    return None


CHECKS: dict[str, Check] = {
    "download": _of_download,
    "prepare": _of_alphabet,
    "encode": _of_encoding,
    "train": _of_training,
    "decode": _of_decoding,
}
