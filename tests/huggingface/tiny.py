"""Tiny models with random weights, saved as transformers saves real ones. Nothing is downloaded."""

import io
import json
import string

import torch

from tests.sounds import sentences, write_manifest

GERMAN = ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"]
ENGLISH = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
BART_SIZES = {
    "d_model": 16,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 16 for side in ("encoder", "decoder")},
}
BERT_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def _save(folder, network_class, config, *preprocessors, **generation):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = network_class(config)
    for key, value in generation.items():
        setattr(network.generation_config, key, value)
    if generation:
        network.generation_config._from_model_config = False
    for part in (network, *preprocessors):
        part.save_pretrained(folder)
    return folder


def _bytes():
    from tokenizers.pre_tokenizers import ByteLevel

    return {unit: index for index, unit in enumerate(sorted(ByteLevel.alphabet()))}


def _ids_of(tokenizer):
    names = ("pad_token_id", "eos_token_id", "bos_token_id")
    return {"vocab_size": len(tokenizer), **{name: getattr(tokenizer, name) for name in names}}


def _pieces(*special):
    words = [f"▁{word}" for word in ENGLISH + GERMAN]
    return [(piece, -1.0) for piece in (*special, "▁", *words, *string.ascii_lowercase, ":")]


def t5(folder):
    from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

    tokenizer = T5Tokenizer(vocab=_pieces("<pad>", "</s>", "<unk>"), extra_ids=0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = T5Config(**sizes, vocab_size=len(tokenizer), decoder_start_token_id=0)
    return _save(folder, T5ForConditionalGeneration, config, tokenizer)


def marian(folder):
    """With pickled weights, as most Marian models have."""
    import sentencepiece
    from safetensors.torch import load_file
    from transformers import MarianConfig, MarianMTModel, MarianTokenizer

    folder.mkdir(parents=True)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(ENGLISH + GERMAN),
        model_writer=model,
        model_type="word",
        vocab_size=23,
        minloglevel=2,
    )
    (spm := folder / "source.spm").write_bytes(model.getvalue())
    pieces = [piece for piece, _ in _pieces("</s>", "<unk>")] + ["<pad>"]
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({p: i for i, p in enumerate(pieces)}), encoding="utf-8")
    tokenizer = MarianTokenizer(str(spm), str(spm), str(vocabulary))
    ids = _ids_of(tokenizer) | {"decoder_start_token_id": tokenizer.pad_token_id}
    config = MarianConfig(**BART_SIZES, **ids, max_position_embeddings=24)
    _save(folder, MarianMTModel, config, tokenizer)
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = weights["model.shared.weight"]
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def mbart(folder, tokenizer_class="MBartTokenizer"):
    import transformers

    tokenizer = getattr(transformers, tokenizer_class)(
        vocab=_pieces("<s>", "<pad>", "</s>", "<unk>")
    )
    config = transformers.MBartConfig(**BART_SIZES, **_ids_of(tokenizer), decoder_start_token_id=2)
    return _save(folder, transformers.MBartForConditionalGeneration, config, tokenizer)


def mbart50(folder):
    return mbart(folder, "MBart50Tokenizer")


def nllb(folder):
    from transformers import M2M100Config, M2M100ForConditionalGeneration, NllbTokenizer

    units = ["<s>", "<pad>", "</s>", "<unk>", "▁", "ü", *string.ascii_lowercase]
    tokenizer = NllbTokenizer(
        vocab={unit: index for index, unit in enumerate(units)},
        merges=[],
        extra_special_tokens=["eng_Latn", "deu_Latn"],
    )
    config = M2M100Config(**BART_SIZES, **_ids_of(tokenizer))
    return _save(folder, M2M100ForConditionalGeneration, config, tokenizer)


def bert(folder, labels=None):
    """Without `labels` it has no classifier, as after pretraining."""
    import transformers

    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    units = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    tokenizer = transformers.BertTokenizer(vocab={unit: index for index, unit in enumerate(units)})
    config = transformers.BertConfig(
        **BERT_SIZES, vocab_size=len(units), max_position_embeddings=64, initializer_range=0.5
    )
    if labels is None:
        return _save(folder, transformers.BertForMaskedLM, config, tokenizer)
    config.id2label = dict(enumerate(labels))
    return _save(folder, transformers.BertForSequenceClassification, config, tokenizer)


def gpt2(folder):
    from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

    tokenizer = GPT2Tokenizer(vocab=_bytes() | {"<|endoftext|>": 256}, merges=[])
    config = GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=32, **_ids_of(tokenizer))
    return _save(folder, GPT2LMHeadModel, config, tokenizer)


def whisper(folder):
    import transformers

    marks = ["startoftranscript", "en", "de", "translate", "transcribe", "notimestamps"]
    marks = [f"<|{mark}|>" for mark in marks]
    tokenizer = transformers.WhisperTokenizer(
        vocab=_bytes() | {"<|endoftext|>": 256}, merges=[], pad_token="<|endoftext|>"
    )
    tokenizer.add_special_tokens({"extra_special_tokens": marks})
    start, english, german, translate, transcribe, plain = tokenizer.convert_tokens_to_ids(marks)
    config = transformers.WhisperConfig(
        **BART_SIZES,
        **_ids_of(tokenizer),
        decoder_start_token_id=start,
        max_target_positions=24,
        begin_suppress_tokens=None,
    )
    return _save(
        folder,
        transformers.WhisperForConditionalGeneration,
        config,
        tokenizer,
        transformers.WhisperFeatureExtractor(),
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"translate": translate, "transcribe": transcribe},
        no_timestamps_token_id=plain,
    )


def wav2vec2(folder, alphabet=None):
    """Without an `alphabet` it has no output layer and no tokenizer, as after pretraining."""
    import transformers

    convolutions = {"conv_dim": (8, 8, 8), "conv_stride": (5, 8, 8), "conv_kernel": (10, 8, 8)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(**BERT_SIZES, **convolutions, **positions)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    if alphabet is None:
        return _save(folder, transformers.Wav2Vec2Model, config, extractor)
    folder.mkdir(parents=True)
    units = {unit: index for index, unit in enumerate(["<pad>", "<unk>", "|", *alphabet])}
    (folder / "vocab.json").write_text(json.dumps(units), encoding="utf-8")
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), None, None)
    config.vocab_size, config.initializer_range = len(units), 0.5
    return _save(folder, transformers.Wav2Vec2ForCTC, config, extractor, tokenizer)


def speech_corpus(folder, train=12, dev=4):
    splits = {
        "train": write_manifest(folder, "train", sentences(train, seed=1)),
        "dev": write_manifest(folder, "dev", sentences(dev, seed=2)),
    }
    return {"format": "audio-manifest", "splits": splits}


def huggingface(folder):
    """wav2vec2 has the most that a resume can get wrong: a new output layer, frozen layers that
    checkpoints leave out, LayerDrop, and masks that are drawn with numpy."""
    wav2vec2(folder / "data" / "wav2vec2")
    experiment = {
        "family": "huggingface",
        "pretrained": "data/wav2vec2",
        "model": {"config": {"mask_time_length": 2, "mask_time_prob": 0.2}},
        "train": {
            "epochs": 4,
            "max_seqs": 3,
            "learning_rate": 0.01,
            "freeze": "*.feature_extractor",
            "dropout_schedule": "0.1,0.3,0",
        },
    }
    return speech_corpus(folder, train=36), experiment
