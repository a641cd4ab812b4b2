# Kaldi's dropout schedule against no dropout and against constant dropout, with three seeds each.
# A character LSTM overfits a small part of the Chit-Chat Challenge conversations (Myers, Etchart
# and Fulda, 2020; MIT licence), and is scored on a larger part. docs/dropout.md has the results.
#   snakemake --cores 2 none constant schedule kaldi-schedule --configfile config/recipes/dropout.yaml

corpora:
  small-chitchat:
    format: conversations
    file:
      pypi: chitchat-dataset==0.9.0
      sha256: 7bf89f36645e2d5ec87d53370c8e851b5a688479c7beb7079cb4c87fc5acea3e
      member: chitchat_dataset/dataset.json
    filters: {drop_duplicates: true}
    split: {dev: [0, 0.003], test: [0.01, 0.03], train: [0.1, 0.104]}

experiments:
  none:
    family: char-rnn
    corpus: small-chitchat
    model: {width: 192, embedding: 32}
    train: {epochs: 20, learning_rate: 0.01, warmup: 0.02}
    decode: {beam: 1, max_length: 1}    # Bits per character need no sample replies.
    sweep: {train.seed: [1, 2, 3]}

  # Dropout applies to the embeddings and to the LSTM's output.
  constant:
    extends: none
    inherit_sweep: true
    model: {dropout: 0.15}

  schedule:
    extends: none
    inherit_sweep: true
    train: {dropout_schedule: "0,0@0.20,0.2@0.50,0"}

  # The same schedule with the peak that Kaldi uses.
  kaldi-schedule:
    extends: none
    inherit_sweep: true
    train: {dropout_schedule: "0,0@0.20,0.3@0.50,0"}

  # The constant 0.15 and the peak 0.2 were chosen among these, by the dev loss of one seed.
  constant-choices:
    extends: none
    inherit_sweep: false
    sweep: {model.dropout: [0.05, 0.1, 0.15, 0.3, 0.45]}

  schedule-choices:
    extends: none
    inherit_sweep: false
    sweep:
      train.dropout_schedule:
        - "0,0@0.20,0.1@0.50,0"
        - "0,0@0.20,0.2@0.50,0"
        - "0,0@0.20,0.3@0.50,0"
        - "0,0@0.20,0.5@0.50,0"
