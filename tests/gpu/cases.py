"""The small workloads with which each family is tried on a GPU.

Every registered family needs an entry in CASES, and one in `made_up.EXAMPLE_MAKERS`.
"""

from tests.gpu.made_up import (
    conformer_assets,
    made_up,
    pretrained_assets,
    released,
    released_assets,
)
from tests.huggingface import tiny

SENTENCES, UTTERANCES = [4, 6, 7], [26, 32, 38]
TRANSFORMER = {"layers": 1, "width": 16, "heads": 2, "feed_forward": 16}
DEEPSPEECH2 = {"convolutions": [{"channels": 2, "stride": [2, 3]}], "layers": 1, "width": 8}
CONFORMER = {**TRANSFORMER, "kernel": 3, "channels": 8, "decoder_layers": 1}
STREAM = {"max_seqs": 2, "batch_tokens": 12}


def trained(lengths, **sections):
    return lambda family, folder: released(family, sections, folder, lengths)


def untrained(lengths, **sections):
    return lambda family, folder: made_up(
        family, sections, released_assets(family, folder), lengths
    )


def conformer(lengths, model, **sections):
    sections["model"] = CONFORMER | model
    return lambda family, folder: made_up(family, sections, conformer_assets(folder), lengths)


def pretrained(make, lengths, *arguments, **sections):
    return lambda family, folder: made_up(
        family, sections, pretrained_assets(make, folder, *arguments), lengths
    )


CASES = {
    "transformer": {
        "softmax": trained(SENTENCES, train={"max_seqs": 2, "accumulate": 2}),
        "hmm": untrained(
            SENTENCES,
            model={**TRANSFORMER, "output": "hmm", "attention_dropout": 0.1},
            decode={"beam": 2},
        ),
        "rotary-hmm": untrained(
            SENTENCES,
            model={**TRANSFORMER, "rotary": True, "output": "hmm", "hmm": {"source_word": True}},
            decode={"beam": 2},
        ),
        "muon-and-sampling": untrained(
            SENTENCES,
            model=TRANSFORMER,
            train={"optimizer": "muon"},
            decode={"sampling": True, "top_k": 3},
        ),
    },
    "deepspeech2": {
        "fused-lstm": trained(UTTERANCES, decode={"beam": 1}),
        **{
            cell: untrained(UTTERANCES, model={**DEEPSPEECH2, "cell": cell}, decode={"beam": 1})
            for cell in ("fused-gru", "simple", "gru")
        },
    },
    "conformer": {
        "four-heads": conformer(
            UTTERANCES,
            {"decoders": {"ctc": 1, "attention": 1, "transducer": 1, "lf-mmi": 1}},
            train={"max_seqs": 2, "accumulate": 2},
            decode={"decoder": "transducer", "beam": 2},
        ),
        "joint-hmm": conformer(UTTERANCES, {"output": "hmm"}, decode={"beam": 2}),
    },
    "conformer-translation": {"attention": conformer(UTTERANCES, {}, decode={"beam": 2})},
    "tdnn-lstm": {
        "lf-mmi": untrained(
            UTTERANCES,
            model={"layers": [[-1, 0, 1], "lstm"], "label_delay": 0, "dropout": 0.1}
            | {"width": 16, "cells": 16, "projection": 16, "recurrent": 8},
            objective={"xent": 0.1},
            train={"max_change": {"total": 0.01}, "max_seqs": 2, "accumulate": 2},
        ),
    },
    "tree-lstm": {
        "adagrad": trained(SENTENCES, train={"max_seqs": 2, "accumulate": 2}),
        "muon": trained(SENTENCES, train={"optimizer": "muon", "learning_rate": 0.001}),
    },
    "char-rnn": {
        "gru": trained([12, 16], train=STREAM, decode={"relevance": 0.3, "max_length": 6}),
        "fused-lstm": untrained(
            [12, 16], model={"width": 8, "dropout": 0.1}, train=STREAM, decode={"max_length": 6}
        ),
    },
    "huggingface-translation": {
        "t5": pretrained(tiny.t5, SENTENCES, decode={"beam": 2, "max_length": 5}),
    },
    "huggingface-classes": {
        "bert-with-lora": pretrained(tiny.bert, SENTENCES, model={"lora": {"rank": 2}}),
    },
    "huggingface-dialogue": {
        "gpt2": pretrained(tiny.gpt2, SENTENCES, decode={"temperature": 1, "max_length": 5}),
    },
    "huggingface-prompted-translation": {
        "llama": pretrained(tiny.instruct, SENTENCES, decode={"beam": 2, "max_length": 5}),
    },
    "huggingface-prompted-classes": {"llama": pretrained(tiny.instruct, SENTENCES)},
    "huggingface-prompted-dialogue": {
        "llama": pretrained(tiny.instruct, SENTENCES, decode={"temperature": 1, "max_length": 5}),
    },
    "huggingface-speech-translation": {
        "whisper": pretrained(
            tiny.whisper,
            [26, 28, 30],
            language="de",
            model={"real_length": True},
            decode={"max_length": 5},
        ),
    },
    "huggingface-speech": {
        "wav2vec2": pretrained(
            tiny.wav2vec2, UTTERANCES, "abcd", model={"config": {"layerdrop": 0.0}}
        ),
        "whisper": pretrained(
            tiny.whisper,
            [26, 28, 30],  # These are padded to one length, and so searched as one batch.
            language="en",
            model={"real_length": True},
            decode={"max_length": 5},
        ),
    },
}
