# Recognisers on CMU's AN4 (42 minutes of spelled names, numbers and addresses; BSD-style
# licence). They train on a laptop. docs/speech.md and docs/conformer.md have the results.

corpora:
  an4:
    format: sphinx
    folder: &archive
      url: https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz
      name: an4.tar.gz
      member: "*"
    splits:
      train: {subset: an4_train, exclude_speakers: &dev_speakers [fjmd, mblw, mewl, mmdg, msmn]}
      dev:   {subset: an4_train, speakers: *dev_speakers}
      test:  {subset: an4_test}

experiments:
  an4-deepspeech2:
    family: deepspeech2
    corpus: an4
    features: {normalize: utterance}
    spec_augment: {frequency_masks: 2, time_masks: 2, time_stretch: 0.2, frequency_warp: 0.1}
    model:
      convolutions:
        - {channels: 32, kernel: [5, 5], stride: [2, 3]}
        - {channels: 32, kernel: [5, 5], stride: [2, 1]}
      width: 128
      dropout: 0.15
    train:
      epochs: 44
      batch_tokens: 2000
      learning_rate: 0.003
      weight_decay: 0.1
      keep: average_last
    sweep: &seeds {train.seed: [1, 2, 3]}

  # The same model without its trigram.
  an4-deepspeech2-greedy:
    extends: an4-deepspeech2
    decode: {beam: 1}
    sweep: *seeds

  # The same model after 16 epochs of Muon. It makes more errors.
  an4-deepspeech2-quick:
    extends: an4-deepspeech2
    train:
      epochs: 16
      batch_tokens: 3000
      optimizer: muon
      learning_rate: 0.005
      weight_decay: 0.2
      keep: last
    sweep: *seeds

  # Its settings were chosen with 15 training speakers held out as a larger dev set.
  an4-tdnn-lstm:
    family: tdnn-lstm
    corpus: an4
    spec_augment: {frequency_masks: 2, time_masks: 2, time_stretch: 0.2, frequency_warp: 0.1}
    units: &phones
      lexicon: {<<: *archive, member: "*/etc/an4.dic"}
      long_histories: 0
    objective: {xent: 0.1, xent_from: 0.2}
    train:
      epochs: 34
      batch_tokens: 4000
      optimizer: muon
      learning_rate: 0.008
      weight_decay: 0.2
      keep: combine
    # This dev set is too small to choose among more weights. On a larger one, about 0.7 was best.
    tuning: {lm_weights: [0.6, 0.75, 0.9]}
    sweep: *seeds

  an4-conformer:
    family: conformer
    corpus: an4
    features: {normalize: utterance}
    spec_augment: {frequency_masks: 1, time_stretch: 0.2, frequency_warp: 0.1}
    units: *phones
    objective: {xent: 0.1, xent_from: 0.2}
    model:
      layers: 4
      width: 96
      feed_forward: 256
      decoder_layers: 1
      decoders: {ctc: 0.3, attention: 0.3, transducer: 0.3, lf-mmi: 0.5}
    train:
      epochs: 36
      batch_tokens: 3000
      sortagrad: true
      optimizer: muon
      learning_rate: 0.005
      warmup: 0.02
      weight_decay: 0.2
      keep: average_last
    decode: {decoder: lf-mmi}
    seeds: 3

  # The same three models, with their other heads.
  an4-conformer-decoders:
    extends: an4-conformer
    sweep: {decode.decoder: [joint, attention, transducer, ctc]}

  # Whisper as it is, and fine-tuned. Both need `seqmill[pretrained]`: see docs/pretrained.md.
  # The first has not been run in full. Their lower case changes no score, as AN4's references are
  # all in one case, so `seqmill compare` puts them in one table with the others.
  an4-whisper-as-is:
    family: huggingface
    corpus: an4
    pretrained: {hf: openai/whisper-tiny}
    language: en
    text: {case: lower}
    train: {epochs: 0}
    score: {normalizer: whisper-english}

  an4-whisper:
    extends: an4-whisper-as-is
    model: {real_length: true}
    train: {epochs: 2, max_seqs: 8, learning_rate: 1e-4}
    score: {normalizer: null}
    sweep: *seeds
