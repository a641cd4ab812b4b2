# Two recognisers on LibriSpeech (CC BY 4.0): DeepSpeech2 on its 960 hours, after PaddlePaddle's
# recipe, and a Conformer on its clean 100 hours, after ESPnet's. Neither has been trained.

corpora:
  librispeech:
    format: librispeech
    filters: {max_duration: 27}
    splits: &splits
      train:
        - &clean_100
          folder: {url: "https://www.openslr.org/resources/12/train-clean-100.tar.gz", name: train-clean-100.tar.gz, member: LibriSpeech/train-clean-100}
        - folder: {url: "https://www.openslr.org/resources/12/train-clean-360.tar.gz", name: train-clean-360.tar.gz, member: LibriSpeech/train-clean-360}
        - folder: {url: "https://www.openslr.org/resources/12/train-other-500.tar.gz", name: train-other-500.tar.gz, member: LibriSpeech/train-other-500}
      dev:
        folder: {url: "https://www.openslr.org/resources/12/dev-clean.tar.gz", name: dev-clean.tar.gz, member: LibriSpeech/dev-clean}
      test-clean:
        folder: {url: "https://www.openslr.org/resources/12/test-clean.tar.gz", name: test-clean.tar.gz, member: LibriSpeech/test-clean}
      test-other:
        folder: {url: "https://www.openslr.org/resources/12/test-other.tar.gz", name: test-other.tar.gz, member: LibriSpeech/test-other}
  librispeech-100:
    format: librispeech
    splits: {<<: *splits, train: *clean_100}

experiments:
  # It has 45 million parameters, and needs an estimated 400 GB of disk. It has had a dry run, and
  # one update on four utterances.
  librispeech-deepspeech2:
    family: deepspeech2
    corpus: librispeech
    features: {kind: linear, window_ms: 20}
    augment:
      - {type: shift, params: {min_shift_ms: -5, max_shift_ms: 5}}
    model:
      convolutions:
        - {channels: 32, kernel: [41, 11], stride: [2, 3]}
        - {channels: 32, kernel: [21, 11], stride: [2, 1]}
      cell: simple
      layers: 3
      width: 2048
      dropout: 0
      loss_per: frame
    train:
      epochs: 50
      max_seqs: 160
      batch_tokens: null
      sortagrad: true
      order: batch_shuffle_clipped
      optimizer: adam
      learning_rate: 5e-4
      betas: [0.9, 0.999]
      warmup: 0
      decay: none
      clip_norm: null
      clip_value: 400
    # The original decodes with a model of Common Crawl. This is LibriSpeech's own.
    language_model:
      file: {url: "https://www.openslr.org/resources/11/4-gram.arpa.gz", name: 4-gram.arpa.gz}
    tuning:
      alphas: [1.0, 1.4, 1.8, 2.2, 2.5, 2.8, 3.2]
      betas: [0.1, 0.3, 0.45]
    decode: {beam: 500}
    resources:
      prepare: {memory: 16G}
      encode: {memory: 8G, runtime: 12h}
      train: {gpus: 8, memory: 128G, runtime: 1d}
      decode: {memory: 16G}

  # A test plans it and builds its encoder, of 24.7 million parameters. ESPnet reports 6.5% WER on
  # test-clean and 17.3% on test-other, without a language model. The number of layers and the size
  # of the batches are our estimates of ESPnet's, and the speeds are drawn from a range.
  librispeech-100-conformer:
    family: conformer
    corpus: librispeech-100
    features: {mel_bins: 80}
    bpe: {size: 5000}
    augment:
      - {type: speed, params: {min_speed_rate: 0.9, max_speed_rate: 1.1}}
    spec_augment: {frequency_masks: 2, frequency_width: 27, time_masks: 5, time_width: 200, time_share: 0.05}
    model:
      layers: 15
      width: 256
      channels: 256
      feed_forward: 1024
      kernel: 31
      decoder_layers: 6
      decoder_feed_forward: 2048
    train:
      # ESPnet's 70 epochs each go over the corpus at three speeds.
      epochs: 210
      batch_tokens: 45000
      accumulate: 4
      optimizer: adam
      learning_rate: 0.002
      weight_decay: 1e-6
      warmup: 15000
      decay: inverse_sqrt
      clip_norm: 5
      select_by: attention_loss
      keep: average_best
      average: 10
    language_model: false
    decode: {beam: 20}
    resources:
      encode: {memory: 8G, runtime: 4h}
      train: {gpus: 1, memory: 32G, runtime: 2d}
