# The HMM-factorised Transformer at the size of RETURNN's English-German run of October 2018:
# 122,126,176 parameters and 33 million pairs. These settings have NOT been trained with seqmill.
# Tests plan it and take one training step. It differs from RETURNN's run in four ways:
# - seqmill learns its own subwords.
# - Gradient accumulation stops at the end of each epoch, so its last update may be smaller.
# - Each output's maximum length follows from its own source, and not from the batch.
# - Embeddings and the vocabulary matrix W start uniform in ±sqrt(3 / width). All other matrices
#   start as in RETURNN's Transformer layers: uniform in ±sqrt(3 × 0.78 / inputs).
#
# Bring your own data, as plain, untokenised text at the paths below.

corpora:
  wmt:
    format: parallel-text
    splits:
      train: {source: data/wmt/train.en.gz, target: data/wmt/train.de.gz}
      dev: {source: data/wmt/dev.en, target: data/wmt/dev.de}
      test: {source: data/wmt/test.en, target: data/wmt/test.de}

experiments:
  wmt-hmm:
    family: transformer
    corpus: wmt
    bpe: {joint: false, size: 46300, target_size: 34908}
    model:
      layers: 6
      width: 512
      heads: 8
      feed_forward: 2048
      tie_embeddings: false
      dropout: 0.1
      dropout_on_embeddings: false
      attention_dropout: 0.1
      activation_dropout: 0.1
      label_smoothing: 0
      output: hmm
      hmm: {width: 1000, previous_word: 2}
    train:
      epochs: 500 # 5 passes
      partition_epoch: 100
      order: laplace:.1000
      batch_tokens: 400
      max_seqs: 50
      max_length: 60
      accumulate: 10
      reduction: sum
      optimizer: adam
      learning_rate: 3e-4
      betas: [0.9, 0.999]
      warmup: 0
      clip_norm: null
      decay: newbob
      newbob:
        num_epochs: 20
        update_interval: 1
        relative_error_threshold: -0.005
        decay: 0.9
        min_num_epochs_per_new_lr: 10
        relative_error_relative_lr: true
    decode: {beam: 12, batch_tokens: 1000}
    resources:
      parse: {runtime: 2h}
      bpe: {memory: 16G}
      train: {gpus: 1, memory: 16G, runtime: 1d}
