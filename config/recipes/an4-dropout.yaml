# Kaldi's dropout-schedule experiment on AN4: three settings with three seeds each, and a model small
# enough for nine trainings on a laptop. AN4's test set is too small to tell them apart: see
# docs/dropout.md, and dropout.yaml for an experiment that can.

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
  no-dropout:
    family: tdnn-lstm
    corpus: an4
    features: {normalize: utterance}
    units:
      lexicon: {<<: *archive, member: "*/etc/an4.dic"}
      long_histories: 0
    model:
      layers: [[-2, -1, 0, 1, 2], [-3, 0, 3], [-3, 0, 3], lstm]
      width: 128
      cells: 128
      projection: 96
      recurrent: 48
    train: {epochs: 8, batch_tokens: 2000, learning_rate: 0.004, weight_decay: 0.1, keep: last}
    sweep: &seeds {train.seed: [1, 2, 3]}

  per-frame:
    extends: no-dropout
    train: {dropout_schedule: "0,0@0.20,0.5@0.50,0@0.50,0"}
    sweep: *seeds

  per-element:
    extends: per-frame
    model: {dropout_per: element}
    sweep: *seeds
