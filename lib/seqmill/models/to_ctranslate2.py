"""A softmax Transformer in CTranslate2's format."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqmill.data.part import Assets
from seqmill.data.text.bpe import END, UNKNOWN
from seqmill.errors import UserError
from seqmill.models.layers.transformer import position_signal
from seqmill.models.transformer import Transformer

MOST_POSITIONS = 2048


def to_ctranslate2(
    model: nn.Module, settings: object, assets: Assets, folder: Path, quantization: str
) -> list[str]:
    """Write the model, with `source.spm` and `target.spm` for sentencepiece."""
    if not isinstance(model, Transformer):
        raise UserError("CTranslate2 cannot run an ensemble. Export one of its members.")
    if model.settings.replace:
        raise UserError("CTranslate2 cannot run the layers of `model.replace`")
    if model.hmm:
        raise UserError("CTranslate2 has no mixture output: only `model.output: softmax` exports")
    if model.settings.rotary:
        raise UserError("a model with `model.rotary: true` cannot be exported to CTranslate2")
    try:
        from ctranslate2.specs import TransformerSpec, model_spec
    except ImportError:
        raise UserError('exporting needs CTranslate2: run `pip install ".[export]"`') from None
    if quantization not in model_spec.ACCEPTED_MODEL_TYPES:
        known = ", ".join(model_spec.ACCEPTED_MODEL_TYPES)
        raise UserError(f"there is no quantization `{quantization}`. Choose from: {known}.")

    depths = (len(model.encoder.layers), len(model.decoder.layers))
    spec = TransformerSpec.from_config(depths, model.settings.heads, pre_norm=True)
    _copy_stack(spec.encoder, spec.encoder.embeddings[0], model.encoder)
    _copy_stack(spec.decoder, spec.decoder.embeddings, model.decoder)
    spec.decoder.projection.weight = model.output_table.detach()

    source, target = model.words.source, model.words.target
    spec.register_source_vocabulary(source.pieces(range(len(source))))
    spec.register_target_vocabulary(target.pieces(range(len(target))))
    config = spec.config
    end, config.unk_token = target.pieces([END, UNKNOWN])
    config.bos_token = config.eos_token = config.decoder_start_token = end
    config.add_source_eos = True
    config.layer_norm_epsilon = model.encoder.norm.eps

    spec.validate()
    spec.optimize(quantization)
    spec.save(str(folder))
    for side, subwords in (("source", source), ("target", target)):
        (folder / f"{side}.spm").write_bytes(subwords.processor.serialized_model_proto())
    tags = "you must put the corpus's tag before each source's subwords, as a token of its own"
    without = "CTranslate2 has no `language_model`"
    return [tags] * bool(source.tags) + [without] * ("language-model" in assets)


def _copy_stack(spec: Any, embeddings: Any, stack: Any) -> None:
    embeddings.weight = table = stack.embedding.table.detach()
    signal = position_signal(MOST_POSITIONS, table.shape[1], torch.device("cpu"))
    spec.position_encodings.encodings = signal
    _copy_norm(spec.layer_norm, stack.norm)
    for layer_spec, layer in zip(spec.layer, stack.layers, strict=True):
        own, forward = layer.self_attention, layer.feed_forward
        _copy_sublayer(layer_spec.self_attention, own, [own.query_key_value, own.output])
        if cross := getattr(layer, "cross_attention", None):
            _copy_sublayer(
                layer_spec.attention, cross, [cross.query, cross.key_value, cross.output]
            )
        _copy_norm(layer_spec.ffn.layer_norm, forward.norm)
        _copy_linear(layer_spec.ffn.linear_0, forward.expand)
        _copy_linear(layer_spec.ffn.linear_1, forward.contract)


def _copy_sublayer(spec: Any, attention: Any, linears: list[nn.Linear]) -> None:
    _copy_norm(spec.layer_norm, attention.norm)
    for linear_spec, linear in zip(spec.linear, linears, strict=True):
        _copy_linear(linear_spec, linear)


def _copy_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.gamma, spec.beta = norm.weight.detach(), norm.bias.detach()


def _copy_linear(spec: Any, linear: nn.Linear) -> None:
    spec.weight = linear.weight.detach()
    if linear.bias is not None:
        spec.bias = linear.bias.detach()
