# Pseudo-labelling on CMU's AN4, with the transcripts of four fifths of its training data withheld.
#   snakemake --cores 1 all --configfile config/recipes/an4-pseudo-labels.yaml
# docs/speech.md has the results.

corpora:
  an4-fifth:
    format: sphinx
    folder: &archive
      url: https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz
      name: an4.tar.gz
      member: "*"
    subset: an4_train
    splits:
      train: &transcribed
        speakers: [fbbh, fjam, flmm2, fplp, mblb, mcfl, mdmc,
                   meht, mjda, mjhp, mmaf, mmtm, mrjc2, msjr]
      dev: &dev {speakers: [fjmd, mblw, mewl, mmdg, msmn]}
      test: &test {subset: an4_test}
      untranscribed:
        exclude_speakers: [fbbh, fjam, flmm2, fplp, mblb, mcfl, mdmc,
                           meht, mjda, mjhp, mmaf, mmtm, mrjc2, msjr,
                           fjmd, mblw, mewl, mmdg, msmn]
        transcribed: false

  an4-pseudo-labelled:
    format: sphinx
    folder: *archive
    subset: an4_train
    splits:
      train:
        - *transcribed
        - format: pseudo-labels
          manifest: {corpus: an4-fifth, split: untranscribed}
          transcripts: {experiment: an4-teacher, output: untranscribed.jsonl}
          min_confidence: 0.8    # Chosen on dev.
      dev: *dev
      test: *test

experiments:
  an4-teacher:
    family: deepspeech2
    corpus: an4-fifth
    features: {normalize: utterance}
    spec_augment: {frequency_masks: 2, time_masks: 2, time_stretch: 0.2, frequency_warp: 0.1}
    model:
      convolutions:
        - {channels: 16, kernel: [5, 5], stride: [2, 3]}
        - {channels: 16, kernel: [5, 5], stride: [2, 1]}
      layers: 2
      width: 96
      dropout: 0.15
    train:
      epochs: 100
      batch_tokens: 1500
      learning_rate: 0.004
      weight_decay: 0.1
      keep: average_last

  an4-student:
    corpus: an4-pseudo-labelled
    train: {init_from: an4-teacher, epochs: 12, learning_rate: 0.002}

  # About as many further updates as the student has, on the transcribed fifth alone.
  an4-control:
    extends: an4-student
    corpus: an4-fifth
    train: {epochs: 45}
