# English to German on Multi30k (Elliott, Frank, Sima'an and Specia 2016), on a CPU.
#   snakemake --cores 2 multi30k-tiny --configfile config/recipes/multi30k.yaml

corpora:
  multi30k:
    format: parallel-text
    splits:
      train:
        source:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.en.gz
          sha256: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.de.gz
          sha256: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
      dev:
        source:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.en.gz
          sha256: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.de.gz
          sha256: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
      test:
        source:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.en.gz
          sha256: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.de.gz
          sha256: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8

experiments:
  multi30k-tiny:
    family: transformer
    corpus: multi30k
    bpe: {size: 8000}
    model: {layers: 4, width: 128, heads: 4, feed_forward: 256}
    train:
      epochs: 8
      batch_tokens: 1000
      learning_rate: 0.004
      warmup: 0.12
      weight_decay: 0.1

  multi30k-hmm:
    extends: multi30k-tiny
    model: {output: hmm}

  # Trains nothing: search averages the two models' probabilities.
  multi30k-ensemble:
    models: [multi30k-tiny, multi30k-hmm]

  # The best model that we found for the time that `multi30k-hmm` takes. Its settings were chosen
  # on dev. A small target vocabulary of its own halves the cost of the HMM output. The rotary
  # base is low because the sentences are short. So short a training needs no more dropout.
  multi30k-tuned:
    extends: multi30k-hmm
    bpe: {joint: false, size: 4000, target_size: 4500}
    model: {rotary: true, rotary_base: 100, hmm: {source_word: true}, dropout: 0.15}
    train:
      epochs: 9
      batch_tokens: 2000
      optimizer: muon
      learning_rate: 0.01
      warmup: 0.05
      weight_decay: 0.2
    decode: {length_penalty: 1.2}
    sweep: {train.seed: [1, 2, 3]}

  # T5 as it is, and fine-tuned briefly. Both need `seqmill[pretrained]`: see docs/pretrained.md.
  multi30k-t5-as-is:
    family: huggingface
    corpus: multi30k
    pretrained: {hf: google-t5/t5-small}
    prefix: "translate English to German:"
    train: {epochs: 0}
    decode: {beam: 1, max_length: 100}

  multi30k-t5:
    extends: multi30k-t5-as-is
    train:
      epochs: 1
      max_updates: 100
      max_seqs: 24
      learning_rate: 5e-4
      allow_lost_characters: true    # T5 lacks Ä, Ö, ñ and `, which are rare here.

  # A small instruction-tuned language model: see docs/prompts.md. The prompt was not tuned.
  multi30k-zero-shot:
    family: huggingface
    corpus: multi30k
    pretrained: {hf: HuggingFaceTB/SmolLM2-135M-Instruct}
    prompt: {system: "You translate.", user: "Into German: {source}"}
    train: {epochs: 0}
    decode: {max_length: 60}

  multi30k-few-shot:
    extends: multi30k-zero-shot
    prompt: {examples: 3}

  multi30k-lora:
    extends: multi30k-zero-shot
    model: {lora: {rank: 8}}
    train: {epochs: 1, max_updates: 150, max_seqs: 8, learning_rate: 1e-3}
