"""Tiny models with random weights, saved as transformers saves real ones. Nothing is downloaded.

Each keeps what its real namesake does to text: the kind of tokenizer, its normaliser and its gaps,
and the generation config.
"""

import io
import json
import string
from functools import cache

import torch

from tests.sounds import sentences, write_manifest

GERMAN = ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"]
ENGLISH = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
# The symbols that Whisper never writes.
NOT_SPEECH = '"#()*+/:;<=>@[\\]^_`{|}~'
BART_SIZES = {
    "d_model": 32,
    "init_std": 0.2,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 32 for side in ("encoder", "decoder")},
}
BERT_SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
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
    return [(piece, -1.0) for piece in (*special, "▁", *words, *string.ascii_lowercase, *"ü:?,")]


@cache
def _sentencepiece():
    """A unigram model of the number words, with the usual normaliser, NFKC."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*ENGLISH, *GERMAN, *string.ascii_lowercase, *":?,"]),
        model_writer=model,
        user_defined_symbols=[f"▁{word}" for word in ENGLISH + GERMAN],
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    return model.getvalue()


def _nfkc():
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    normalizer = ModelProto.FromString(_sentencepiece()).normalizer_spec
    return {"_spm_precompiled_charsmap": normalizer.precompiled_charsmap}


def t5(folder):
    from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

    tokenizer = T5Tokenizer(
        vocab=_pieces("<pad>", "</s>", "<unk>"),
        extra_ids=0,
        clean_up_tokenization_spaces=True,
        **_nfkc(),
    )
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = T5Config(**sizes, vocab_size=len(tokenizer) + 2, decoder_start_token_id=0)
    return _save(folder, T5ForConditionalGeneration, config, tokenizer)


def marian(folder):
    """With pickled weights, as most Marian models have."""
    from safetensors.torch import load_file
    from transformers import MarianConfig, MarianMTModel, MarianTokenizer

    folder.mkdir(parents=True)
    (spm := folder / "source.spm").write_bytes(_sentencepiece())
    pieces = [piece for piece, _ in _pieces("</s>", "<unk>")] + ["<pad>"]
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(json.dumps({p: i for i, p in enumerate(pieces)}), encoding="utf-8")
    tokenizer = MarianTokenizer(str(spm), str(spm), str(vocabulary))
    ids = _ids_of(tokenizer) | {"decoder_start_token_id": tokenizer.pad_token_id}
    config = MarianConfig(**BART_SIZES, **ids, max_position_embeddings=24, scale_embedding=True)
    search = {"num_beams": 4, "max_length": 512, "renormalize_logits": True}
    _save(folder, MarianMTModel, config, tokenizer, bad_words_ids=[[ids["pad_token_id"]]], **search)
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = weights["model.shared.weight"]
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def mbart(folder, tokenizer_class="MBartTokenizer", special=("<s>", "<pad>", "</s>", "<unk>")):
    import transformers

    tokenizer = getattr(transformers, tokenizer_class)(vocab=_pieces(*special), **_nfkc())
    config = transformers.MBartConfig(**BART_SIZES, **_ids_of(tokenizer), decoder_start_token_id=2)
    search = {"num_beams": 5, "early_stopping": True, "max_length": 200}
    return _save(folder, transformers.MBartForConditionalGeneration, config, tokenizer, **search)


def mbart50(folder):
    return mbart(folder, "MBart50Tokenizer", ("<unk>", "<s>", "</s>"))


def nllb(folder):
    from transformers import M2M100Config, M2M100ForConditionalGeneration, NllbTokenizer

    units = ["<s>", "<pad>", "</s>", "<unk>", "▁", "ü", "?", *string.ascii_lowercase]
    tokenizer = NllbTokenizer(
        vocab={unit: index for index, unit in enumerate(units)},
        merges=[],
        extra_special_tokens=["eng_Latn", "deu_Latn"],
    )
    config = M2M100Config(**BART_SIZES, **_ids_of(tokenizer))
    return _save(folder, M2M100ForConditionalGeneration, config, tokenizer, max_length=200)


def _roberta_tokenizer():
    from transformers import RobertaTokenizer

    units = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *_bytes()]
    return RobertaTokenizer(vocab={unit: index for index, unit in enumerate(units)}, merges=[])


def bart(folder):
    """A summariser, which writes at length and never repeats itself."""
    from transformers import BartConfig, BartForConditionalGeneration

    tokenizer = _roberta_tokenizer()
    config = BartConfig(**BART_SIZES, **_ids_of(tokenizer))
    search = {"num_beams": 4, "early_stopping": True, "length_penalty": 2.0, "max_length": 142}
    bans = {"min_length": 56, "no_repeat_ngram_size": 3, "forced_bos_token_id": 0}
    return _save(folder, BartForConditionalGeneration, config, tokenizer, **search, **bans)


def _bert_tokenizer():
    from transformers import BertTokenizer

    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    units = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    return BertTokenizer(vocab={unit: index for index, unit in enumerate(units)})


def bert(folder, labels=None):
    """Without `labels` it has no classifier, as after pretraining."""
    import transformers

    tokenizer = _bert_tokenizer()
    config = transformers.BertConfig(
        **BERT_SIZES, vocab_size=len(tokenizer), max_position_embeddings=64, initializer_range=0.5
    )
    if labels is None:
        return _save(folder, transformers.BertForMaskedLM, config, tokenizer)
    config.id2label = dict(enumerate(labels))
    return _save(folder, transformers.BertForSequenceClassification, config, tokenizer)


def classifier(folder, kind):
    """A model of this type with the classes 0, 1 and 2, and with its own way of padding."""
    import transformers

    sizes, tokenizer = BERT_SIZES, _bert_tokenizer()
    if kind == "roberta":  # Its tokenizer states no limit, and 38 of its 40 positions are usable.
        sizes, tokenizer = sizes | {"max_position_embeddings": 40}, _roberta_tokenizer()
    elif kind == "xlnet":
        sizes = {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 32}
        special = ("<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>")
        tokenizer = transformers.XLNetTokenizer(vocab=_pieces(*special))
    elif kind == "gpt2":  # As saved after generating, although its positions count from the left.
        tokenizer = transformers.GPT2Tokenizer(
            vocab=_bytes() | {"<|endoftext|>": 256},
            merges=[],
            pad_token="<|endoftext|>",
            padding_side="left",
        )
        sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2}
    elif kind == "convbert":
        sizes = sizes | {"embedding_size": 32}
    config = transformers.AutoConfig.for_model(
        kind, **sizes, **_ids_of(tokenizer), initializer_range=0.3, id2label=dict(enumerate("012"))
    )
    build = transformers.AutoModelForSequenceClassification.from_config
    return _save(folder, build, config, tokenizer)


def gpt2(folder):
    from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

    tokenizer = GPT2Tokenizer(vocab=_bytes() | {"<|endoftext|>": 256}, merges=[])
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 32}
    config = GPT2Config(**sizes, **_ids_of(tokenizer), initializer_range=0.2)
    return _save(folder, GPT2LMHeadModel, config, tokenizer)


def chatty_gpt2(folder):
    """With the generation config of a model that is meant for chat."""
    from transformers import GenerationConfig

    config = GenerationConfig.from_pretrained(gpt2(folder))
    config.update(do_sample=True, temperature=0.7, top_p=0.8, top_k=20, repetition_penalty=1.5)
    config._from_model_config = False
    config.save_pretrained(folder)
    return folder


CHATML = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def instruct(folder, kind="llama"):
    """A causal model of this type with a chat template. It has a token for each byte."""
    import transformers

    tokenizer = transformers.GPT2Tokenizer(vocab=_bytes() | {"<|endoftext|>": 256}, merges=[])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template, sizes = CHATML, {"max_position_embeddings": 400}
    if kind in ("llama", "mistral"):
        sizes |= {"num_key_value_heads": 1} | ({"sliding_window": 30} if kind == "mistral" else {})
    ids = _ids_of(tokenizer) | {"eos_token_id": [256, 258], "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        kind, **BERT_SIZES, **sizes, **ids, initializer_range=0.3, tie_word_embeddings=False
    )
    return _save(folder, transformers.AutoModelForCausalLM.from_config, config, tokenizer)


def whisper(folder, seconds="30"):
    """It pads its input to so many `seconds`."""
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
        max_source_positions=50 * int(seconds),
        max_target_positions=24,
        begin_suppress_tokens=None,
    )
    space, *symbols = tokenizer(f" {NOT_SPEECH}", add_special_tokens=False).input_ids

    def build(config):
        network = transformers.WhisperForConditionalGeneration(config)
        # LoRA changes neither. The end token is also the padding, whose row would start as zeros.
        network.proj_out.weight.data[config.eos_token_id].normal_(std=config.init_std)
        network.model.decoder.layer_norm.weight.data.fill_(4)
        return network

    return _save(
        folder,
        build,
        config,
        tokenizer,
        transformers.WhisperFeatureExtractor(chunk_length=int(seconds)),
        begin_suppress_tokens=[space, tokenizer.eos_token_id],
        suppress_tokens=[*symbols, start, translate, transcribe],
        max_length=24,
        return_timestamps=False,
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"translate": translate, "transcribe": transcribe},
        no_timestamps_token_id=plain,
    )


def wav2vec2(folder, alphabet=None, kind="Wav2Vec2", norm="group"):
    """Without an `alphabet` it has no output layer and no tokenizer, as after pretraining. Of the
    models with group normalisation, WavLM alone asks for a padding mask."""
    import transformers

    convolutions = {"conv_dim": (8, 8, 8), "conv_stride": (5, 8, 8), "conv_kernel": (10, 8, 8)}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    config = getattr(transformers, f"{kind}Config")(
        **BERT_SIZES, **convolutions, **positions, feat_extract_norm=norm
    )
    has_mask = kind == "WavLM" or norm == "layer"
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=has_mask)
    if alphabet is None:
        return _save(folder, getattr(transformers, f"{kind}Model"), config, extractor)
    folder.mkdir(parents=True)
    units = {unit: index for index, unit in enumerate(["<pad>", "<unk>", "|", *alphabet])}
    (folder / "vocab.json").write_text(json.dumps(units), encoding="utf-8")
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), None, None)
    config.vocab_size, config.initializer_range = len(units), 0.5
    return _save(folder, getattr(transformers, f"{kind}ForCTC"), config, extractor, tokenizer)


def wavlm(folder):
    return wav2vec2(folder, "DCBA", "WavLM")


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
