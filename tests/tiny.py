"""A tiny config for each family, on generated data.

Every registered family needs an entry in TINY, through which it joins the tests that all families
must pass. An entry writes its data below `folder`, and returns a corpus and an experiment that has
dropout on and trains for at least 40 quick updates.
"""

import random
from functools import partial

from seqmill.families import RUNNABLE_FAMILIES
from tests.char_rnn.tiny import char_rnn, counting, write_transcript
from tests.huggingface import tiny as pretrained
from tests.sounds import RATE, sentences, spoken, write_manifest
from tests.speech_translation.tiny import (
    conformer_translation,
    transcripts,
    write_translated_speech,
)
from tests.tdnn_lstm.tiny import tdnn_lstm
from tests.tree_lstm.tiny import opinions, tree_lstm, write_trees

NUMBERS = dict(
    zip(
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"],
        ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"],
        strict=True,
    )
)


def number_pairs(count, seed):
    """Lists of English numbers, and the same in German."""
    draw = random.Random(seed)
    sentences = [draw.choices(list(NUMBERS), k=draw.randint(2, 6)) for _ in range(count)]
    return [(" ".join(words), " ".join(NUMBERS[word] for word in words)) for words in sentences]


def write_pairs(folder, name, pairs):
    """Write `data/<name>.en` and `.de`, and return them as a part of a split."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    part = {"source": f"data/{name}.en", "target": f"data/{name}.de"}
    for path, lines in zip(part.values(), zip(*pairs, strict=True), strict=True):
        (folder / path).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return part


def transformer(folder):
    corpus = {
        "format": "parallel-text",
        "splits": {
            "train": write_pairs(folder, "train", number_pairs(300, seed=1)),
            "dev": write_pairs(folder, "dev", number_pairs(12, seed=2)),
        },
    }
    experiment = {
        "family": "transformer",
        "bpe": {"size": 90},
        "model": {"layers": 1, "width": 32, "heads": 2, "feed_forward": 32},
        "train": {"epochs": 4, "batch_tokens": 150, "learning_rate": 0.01},
        "decode": {"beam": 2},
    }
    return corpus, experiment


def deepspeech2(folder):
    corpus = {
        "format": "audio-manifest",
        "splits": {
            "train": write_manifest(folder, "train", sentences(60, seed=1)),
            "dev": write_manifest(folder, "dev", sentences(8, seed=2)),
        },
    }
    experiment = {
        "family": "deepspeech2",
        "features": {"sample_rate": RATE, "mel_bins": 12},
        "augment": [{"type": "speed", "params": {"min_speed_rate": 0.9, "max_speed_rate": 1.1}}],
        "spec_augment": {"time_masks": 1, "time_width": 2},
        "model": {"convolutions": [{"channels": 4}], "layers": 1, "width": 24},
        "train": {
            "epochs": 5,
            "max_seqs": 5,
            "learning_rate": 0.03,
            "order": "batch_shuffle",
            "sortagrad": True,
        },
        "tuning": {"alphas": [0.5, 1], "betas": [0, 1]},
    }
    return corpus, experiment


def write_slow_speech(folder, name, texts):
    """Each letter lasts twice as long, which leaves it three frames after subsampling by 4."""
    sounds = [spoken("".join(2 * letter for letter in text)) for text in texts]
    return write_manifest(folder, name, texts, sounds)


def conformer(folder):
    corpus = {
        "format": "audio-manifest",
        "splits": {
            "train": write_slow_speech(folder, "train", sentences(60, seed=1)),
            "dev": write_slow_speech(folder, "dev", sentences(8, seed=2)),
        },
    }
    experiment = {
        "family": "conformer",
        "features": {"sample_rate": RATE, "mel_bins": 12},
        "spec_augment": {"frequency_masks": 0, "time_masks": 1, "time_width": 2},
        "model": {
            **{"layers": 1, "width": 24, "heads": 2, "feed_forward": 24, "kernel": 3},
            **{"channels": 4, "decoder_layers": 1},
            "decoders": {"ctc": 1, "attention": 1, "transducer": 1, "lf-mmi": 1},
        },
        "train": {"epochs": 5, "max_seqs": 6, "learning_rate": 0.02},
        "tuning": {"alphas": [1], "betas": [0], "lm_weights": [1]},
    }
    return corpus, experiment


TINY = {
    "transformer": transformer,
    "deepspeech2": deepspeech2,
    "conformer": conformer,
    "conformer-translation": conformer_translation,
    "tdnn-lstm": tdnn_lstm,
    "tree-lstm": tree_lstm,
    "char-rnn": char_rnn,
    "huggingface": pretrained.huggingface,
}


def fine_tuned(save_model, corpus_format, write, make, folder, max_seqs=6, **sections):
    splits = {name: write(folder, name, make(n, n)) for name, n in (("train", 12), ("dev", 4))}
    save_model(folder / "data" / "pretrained")
    experiment = {"family": "huggingface", "pretrained": "data/pretrained", "model": {}}
    train = {"epochs": 2, "max_seqs": max_seqs, "learning_rate": 0.01}
    return {"format": corpus_format, "splits": splits}, experiment | {"train": train, **sections}


SPEECH = ("audio-manifest", write_manifest, sentences)
TRANSLATED_SPEECH = ("audio-manifest", write_translated_speech, transcripts)
TINY_PRETRAINED = {
    "huggingface-speech/wav2vec2": partial(
        fine_tuned, partial(pretrained.wav2vec2, alphabet="DCBA"), *SPEECH
    ),
    "huggingface-speech/whisper": partial(
        fine_tuned, partial(pretrained.whisper, seconds="2"), *SPEECH, language="en"
    ),
    "huggingface-speech-translation": partial(
        fine_tuned,
        partial(pretrained.whisper, seconds="2"),
        *TRANSLATED_SPEECH,
        language="de",
        task="translation",
        max_seqs=2,
    ),
    "huggingface-translation": partial(
        fine_tuned, pretrained.marian, "parallel-text", write_pairs, number_pairs
    ),
    "huggingface-classes": partial(fine_tuned, pretrained.bert, "trees", write_trees, opinions),
    "huggingface-dialogue": partial(
        fine_tuned, pretrained.gpt2, "transcript", write_transcript, counting
    ),
    **{
        f"huggingface-prompted-{task}": partial(
            fine_tuned, pretrained.instruct, *corpus, prompt={"examples": 1}
        )
        for task, corpus in {
            "translation": ("parallel-text", write_pairs, number_pairs),
            "classes": ("trees", write_trees, opinions),
            "dialogue": ("transcript", write_transcript, counting),
        }.items()
    },
}
EVERY_KIND = [
    kind
    for family in RUNNABLE_FAMILIES
    for kind in [each for each in TINY_PRETRAINED if each.startswith(f"{family}/")] or [family]
]
"""Each runnable family, once for each kind of network that it has a search for."""


def family_of(kind):
    return RUNNABLE_FAMILIES[kind.partition("/")[0]]()


def tiny_config(folder, family="transformer"):
    """A whole config with the corpus `tiny` and the experiment `base`."""
    corpus, experiment = (TINY | TINY_PRETRAINED)[family](folder)
    return {
        "corpora": {"tiny": corpus},
        "experiments": {"base": {**experiment, "corpus": "tiny"}},
        "tracking": {"enabled": False},
    }
