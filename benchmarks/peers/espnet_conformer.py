"""ESPnet's hybrid Conformer and its joint search, set up to do no more work than seqmill's."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from benchmarks.peers.environment import add_to_path
from seqmill.data.dataset import Example
from seqmill.models.settings.conformer import ModelSettings

# It asks for Python 3.12, but the modules used here also run on 3.11, and need only typeguard.
PACKAGES = ("espnet==202611", "typeguard==4.8.0", "--ignore-requires-python")
WINDOW_MARGIN = 100
"""The default of its `asr_inference`: CTC's prefix score skips frames that are further away."""


def espnet_model(settings: ModelSettings, features: int, units: int) -> nn.Module:
    add_to_path("espnet", *PACKAGES)
    from espnet2.asr.ctc import CTC
    from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
    from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
    from espnet2.asr.espnet_model import ESPnetASRModel

    tokens = ["<blank>", *map(str, range(units)), "<sos/eos>"]
    shared = {
        "attention_heads": settings.heads,
        "dropout_rate": settings.dropout,
        "positional_dropout_rate": settings.dropout,
        "use_flash_attn": False,
        "use_sdpa": True,
    }
    encoder = ConformerEncoder(
        features,
        settings.width,
        linear_units=settings.feed_forward,
        num_blocks=settings.layers,
        macaron_style=True,
        cnn_module_kernel=settings.kernel,
        # It has no rotary positions, and its recipes' relative ones are slower than these.
        pos_enc_layer_type="abs_pos",
        selfattention_layer_type="selfattn",
        rel_pos_type="latest",
        **shared,
    )
    decoder = TransformerDecoder(
        len(tokens),
        settings.width,
        linear_units=settings.of_attention().feed_forward,
        num_blocks=settings.decoder_layers,
        **shared,
    )
    unused = ("frontend", "specaug", "normalize", "preencoder", "postencoder", "joint_network")
    model = ESPnetASRModel(
        len(tokens),
        tokens,
        encoder=encoder,
        decoder=decoder,
        ctc=CTC(len(tokens), settings.width),
        ctc_weight=settings.decoders["ctc"],
        lsm_weight=settings.label_smoothing,
        report_cer=False,
        report_wer=False,
        **dict.fromkeys(unused),
    )
    for name, module in model.named_modules():
        if name.endswith(("feed_forward", "feed_forward_macaron")):
            module.dropout.p = 0.0  # seqmill has no dropout inside these layers.
    return model


def _padded(examples: Sequence[Example], field: str, padding: int) -> tuple[Tensor, Tensor]:
    rows = [torch.tensor(example[field]) for example in examples]
    return nn.utils.rnn.pad_sequence(rows, True, padding), torch.tensor(list(map(len, rows)))


def espnet_step(model: nn.Module, examples: Sequence[Example]) -> Callable[[], None]:
    """One update, without its trainer's bookkeeping, on a batch that is padded beforehand."""
    speech, (labels, lengths) = _padded(examples, "features", 0), _padded(examples, "labels", -1)
    labels = labels.long() + (labels >= 0)  # The blank comes first.
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        model(*speech, labels, lengths)[0].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0, foreach=True)
        optimizer.step()

    return step


def espnet_search(
    model: nn.Module, examples: Sequence[Example], beam: int, ctc_weight: float, labels: int
) -> Callable[[], list[int]]:
    """As `asr_inference`, with at most so many `labels`. It returns each hypothesis's length."""
    from espnet2.legacy.nets.batch_beam_search import BatchBeamSearch
    from espnet2.legacy.nets.scorers.ctc import CTCPrefixScorer

    logging.getLogger("espnet2").setLevel(logging.ERROR)  # It warns of reaching the limit.
    search = BatchBeamSearch(
        {"decoder": model.decoder, "ctc": CTCPrefixScorer(model.ctc, model.eos, WINDOW_MARGIN)},
        {"decoder": 1 - ctc_weight, "ctc": ctc_weight},
        beam,
        model.vocab_size,
        model.sos,
        model.eos,
        pre_beam_score_key="full",
    )
    speech = _padded(examples, "features", 0)
    model.eval()

    @torch.inference_mode()
    def run() -> list[int]:
        states, lengths = model.encode(*speech)
        found = search(states, maxlenratio=-labels, x_lengths=lengths)
        return [int((each.yseq != model.eos).sum()) for nbest in found for each in nbest]

    return run
