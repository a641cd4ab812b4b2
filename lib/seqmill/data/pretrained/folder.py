"""A pretrained model's files: whether they suit a task, their copy in the store, and opening it."""

import logging
import shutil
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Self

import torch
from safetensors import SafetensorError

from seqmill.data.part import Assets
from seqmill.data.pretrained.library import quietly, transformers
from seqmill.data.pretrained.settings import PretrainedJob, Purpose
from seqmill.errors import UserError, check_format, did_you_mean
from seqmill.files.atomic import link_or_copy, read_json, write_json
from seqmill.files.hub import ORIGIN_FILE, PICKLED_WEIGHTS, model_files, origin_of, weights_files
from seqmill.files.tensors import save_tensors

log = logging.getLogger(__name__)

PRETRAINED_FORMAT = 1
ADDED_FILE = "added.json"
"""Lies beside a tokenizer with added characters, and holds the `first_id` of those."""
# Nothing is fetched while a model is opened, and none of its repository's code is run.
FROM_FOLDER = {"local_files_only": True, "trust_remote_code": False}
NEEDS: dict[Purpose, str] = {
    "speech": "Whisper, or a CTC model such as wav2vec2",
    "speech translation": "a multilingual Whisper",
    "translation": "an encoder-decoder for text, such as T5, Marian, mBART or NLLB, or else a "
    "causal language model with a `prompt`",
    "classes": "a model that can classify a text, such as BERT",
    "dialogue": "a causal language model, such as GPT-2",
    "prompts": "a causal language model, such as SmolLM2",
    "rescoring": "a causal language model, such as GPT-2",
}


class Pretrained:
    """A folder that `from_pretrained` opens."""

    def __init__(self, folder: Path, characters: Path | None = None) -> None:
        """`characters` holds the tokenizer, if characters were added to it."""
        self.folder, self._characters = folder, characters
        self.has_added_characters = characters is not None
        origin = read_json(folder / ORIGIN_FILE) or {"format": PRETRAINED_FORMAT}
        check_format(origin.get("format"), PRETRAINED_FORMAT, folder)
        self.name = "the pretrained model"
        if origin.get("hf"):
            self.name = f"{origin['hf']} (commit {origin['commit']})"

    @classmethod
    def of(cls, assets: Assets) -> Self:
        return cls(assets["pretrained"], assets.get("characters"))

    def _open(self, auto_class: Any, what: str, folder: Path | None = None, **options: Any) -> Any:
        folder = folder or self.folder
        try:
            with quietly():
                return auto_class.from_pretrained(folder, **FROM_FOLDER, **options)
        except (OSError, ValueError, TypeError, ImportError, SafetensorError) as error:
            cause = " ".join(str(error).replace(str(folder), "its folder").split())[:300]
            raise UserError(
                f"transformers cannot open the {what} of {self.name}: {cause}"
            ) from None

    @cached_property
    def config(self) -> Any:
        config = self._open(transformers.AutoConfig, "config.json")
        # A config may name a repository of attention kernels here, which would be fetched and run.
        config._attn_implementation = config._experts_implementation = None
        return config

    @cached_property
    def tokenizer(self) -> Any:
        return self.open_tokenizer()

    def open_tokenizer(self) -> Any:
        options = {"config": self.config} if self._characters else {}
        tokenizer = self._open(transformers.AutoTokenizer, "tokenizer", self._characters, **options)
        # Without its files, a tokenizer comes out empty and with no complaint.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise UserError(
                f"{self.name} has no tokenizer. Save one beside it with `save_pretrained`."
            )
        return tokenizer

    @cached_property
    def feature_extractor(self) -> Any:
        return self._open(transformers.AutoFeatureExtractor, "preprocessor_config.json")

    @cached_property
    def most_tokens(self) -> int | None:
        """The longest text that the model has positions for. Relative positions have no end: T5
        states none, and XLNet states -1."""
        positions = getattr(self.config, "max_position_embeddings", None)
        if not positions or positions < 0:
            return None
        if self.tokenizer.model_max_length <= positions:
            return self.tokenizer.model_max_length
        # The tokenizer does not know the limit. RoBERTa's positions start after its padding id.
        with torch.device("meta"), quietly():
            outline = transformers.AutoModel.from_config(self.config, trust_remote_code=False)
        table = getattr(getattr(outline, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        return positions if padding is None else positions - padding - 1

    def has_head(self, kind: str) -> bool:
        """Whether it was saved with an output layer of this kind, such as `ForCTC`."""
        return any(name.endswith(kind) for name in self.config.architectures or ())

    def change_config(self, changes: Mapping[str, Any]) -> None:
        known = [key for key in self.config.to_dict() if not key.startswith("_")]
        for key, value in changes.items():
            if key not in known:
                raise UserError(
                    f"`model.config`: {self.name} has no `{key}`. {did_you_mean(key, known)}"
                )
            try:
                setattr(self.config, key, value)
            except Exception as error:  # Configs check their types with a class of the hub's.
                raise UserError(f"`model.config.{key}`: {' '.join(str(error).split())}") from None

    def network(self, auto_class: Any, resized_head: bool = False) -> tuple[Any, set[str]]:
        """The network in float32, and the names of the parameters that the files did not fill."""
        if torch.get_default_device().type == "meta":  # An outline, to measure its size.
            with quietly():
                return auto_class.from_config(self.config, trust_remote_code=False), set()
        network, report = self._open(
            auto_class,
            "weights",
            config=self.config,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        resized = {name for name, *_ in report["mismatched_keys"]}
        new = {*report["missing_keys"], *resized}
        for name in resized:
            if not resized_head or name.startswith(f"{network.base_model_prefix}."):
                raise UserError(
                    f"the weights of {self.name} do not fit its config: `{name}` has another "
                    "shape. `model.config` cannot change sizes."
                )
        if 2 * len(new) > len(network.state_dict()):
            raise UserError(
                f"the weights of {self.name} lack most of a {type(network).__name__}, such as "
                f"`{min(new)}`. Check that they belong with its config.json."
            )
        if self._characters:
            first = read_json(self._characters / ADDED_FILE)["first_id"]
            new |= _add_embeddings(network, range(first, len(self.tokenizer)), self.tokenizer)
        return network, new


@torch.no_grad()
def _add_embeddings(network: Any, ids: range, tokenizer: Any) -> set[str]:
    """Give each added character its rows, and return the names of the parameters that have them.

    A row starts as the unknown token's, which stood for the character in pretraining, mixed with
    noise of the other rows' size. Fine-tuning moves weights too little to tell equal rows apart.
    """
    if not ids:
        return set()
    if ids.stop > network.get_input_embeddings().weight.shape[0]:  # T5 has a few rows to spare.
        with quietly():
            network.resize_token_embeddings(ids.stop, mean_resizing=False)
    layers = filter(None, (network.get_input_embeddings(), network.get_output_embeddings()))
    tables = dict.fromkeys(layer.weight for layer in layers)  # Each is [tokens, width].
    for table in tables:
        known = table[: ids.start]
        mean, noise = known.mean(dim=0), torch.randn(len(ids), table.shape[1]) * known.std(dim=0)
        unknown = mean if tokenizer.unk_token_id is None else known[tokenizer.unk_token_id]
        table[ids.start : ids.stop] = mean + (unknown - mean + noise) / 2**0.5
    return {name for name, each in network.named_parameters() if each in tables}


def tasks_of(config: Any) -> list[Purpose]:
    known = import_module("transformers.models.auto.modeling_auto")

    def has(head: str) -> bool:
        return config.model_type in getattr(known, f"MODEL_FOR_{head}_MAPPING_NAMES")

    # BERT and its kin are listed as causal too, but would see the text that they are to predict.
    sees_ahead = has("MASKED_LM") and not getattr(config, "is_decoder", False)
    is_causal = has("CAUSAL_LM") and not config.is_encoder_decoder and not sees_ahead
    fits: dict[Purpose, bool] = {
        "speech": config.model_type == "whisper" or has("CTC"),
        "speech translation": config.model_type == "whisper",
        "translation": has("SEQ_TO_SEQ_CAUSAL_LM") and config.is_encoder_decoder,
        "classes": has("SEQUENCE_CLASSIFICATION"),
        "dialogue": is_causal,
        "prompts": is_causal,
        "rescoring": is_causal,
    }
    return [task for task, fit in fits.items() if fit]


def take_pretrained(job: PretrainedJob, inputs: object, out: Path) -> None:
    """Check that the model suits the task, and keep its files, with no code and no pickle."""
    assert job.folder is not None
    folder, origin = job.folder.local, origin_of(job.folder.local)
    shown = origin.get("hf", folder)
    present = [path.name for path in folder.glob("*") if path.is_file()]
    weights = weights_files(present, folder.joinpath)
    _check_files(folder, present, weights, shown)
    for name in model_files(present, folder.joinpath):
        if name in weights and name.endswith((".bin", ".bin.index.json")):
            _convert_to_safetensors(folder / name, out)
        elif origin and name in weights:  # What was downloaded never changes. A user's file may.
            link_or_copy(folder / name, out / name)
        else:
            shutil.copyfile(folder / name, out / name)
    write_json(out / ORIGIN_FILE, {"format": PRETRAINED_FORMAT, **origin})

    pretrained = Pretrained(out)
    if job.task not in (tasks := tasks_of(pretrained.config)):
        raise UserError(
            f"{shown} is a `{pretrained.config.model_type}` model, which suits "
            f"{' or '.join(tasks) or 'none of the tasks that seqmill has'}. It is wanted for "
            f"{job.task}, which needs {NEEDS[job.task]}."
        )
    log.info(f"{pretrained.name} is a `{pretrained.config.model_type}` model, for {job.task}")


def _check_files(folder: Path, names: list[str], weights: list[str], shown: object) -> None:
    if (folder / "model.json").is_file() and "config.json" not in names:
        raise UserError(
            f"`pretrained`: {shown} is one of seqmill's model folders. Name it in "
            "`train.init_from`, or name here the folder that `seqmill export` makes of it."
        )
    config = read_json(folder / "config.json") if folder.is_dir() else None
    if not isinstance(config, dict) or not weights:
        raise UserError(
            f"`pretrained`: {shown} is no transformers model. That is a folder with a valid "
            "config.json, and model.safetensors or pytorch_model.bin."
        )
    if (kind := config.get("model_type")) not in transformers.CONFIG_MAPPING:
        remedy = "A later release of transformers may have it."
        if "auto_map" in config:
            remedy = "The model brings code of its own, which seqmill never runs."
        raise UserError(
            f"`pretrained`: {shown} is a `{kind}` model, which transformers "
            f"{transformers.__version__} does not know. {remedy}"
        )


def _convert_to_safetensors(path: Path, out: Path) -> None:
    """A file of pickled weights, or the index of several."""

    def renamed(name: str) -> str:
        return name.replace(PICKLED_WEIGHTS, "model").replace(".bin", ".safetensors")

    if path.suffix == ".json":
        index = read_json(path)
        index["weight_map"] = {key: renamed(name) for key, name in index["weight_map"].items()}
        write_json(out / renamed(path.name), index)
        return
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except (UnpicklingError, RuntimeError, EOFError):
        raise UserError(
            f"{path} is damaged, or holds more than tensors and so cannot be read safely. Get the "
            "model again, as safetensors if you can."
        ) from None
    # Cloned, because safetensors refuses tied weights that share their memory.
    save_tensors(out / renamed(path.name), {key: each.clone() for key, each in tensors.items()})
