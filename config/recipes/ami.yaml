# Kaldi's TDNN+LSTM for AMI (run_tdnn_lstm_1i.sh) at its original size, with and without a dropout
# schedule. It has 43,447,156 parameters with 3,770 outputs. It has not been trained: it has had a
# dry run, and one update on four utterances.
#
# docs/lf-mmi.md has the main differences from Kaldi. These are the smaller ones:
# - Denominator paths start and end where the phone model allows, as no chunk cuts an utterance.
#   The leaky HMM uses Kaldi's initial probabilities.
# - The phone model has expected counts over all paths, where Kaldi samples one per transcript.
# - The input is normalised by mean and variance, and not by an LDA-like transform.
# - Biases and peepholes start at 0, and a constant is subtracted from each TDNN layer's output.
# - An utterance gets a random frame shift each time, where Kaldi cycles through the three.
# - `clip_norm` and `max_change` replace the clipping of the LSTM's gradient at each frame.
# - Each language model weight has its own search, where Kaldi rescores one lattice.
#
# The paths are those of Kaldi's egs/ami/s5b for the single distant microphone. Its i-vectors are
# online ones; extract one for each speaker instead, or remove the lines that name them.

corpora:
  ami:
    format: kaldi
    allow_commands: true    # Its wav.scp calls sox.
    filters: {max_duration: 30}
    splits:
      train: {folder: data/sdm1/train_cleaned, speaker_vectors: exp/sdm1/ivectors_train.ark}
      dev:   {folder: data/sdm1/dev,           speaker_vectors: exp/sdm1/ivectors_dev.ark}
      eval:  {folder: data/sdm1/eval,          speaker_vectors: exp/sdm1/ivectors_eval.ark}

experiments:
  ami-tdnn-lstm:
    family: tdnn-lstm
    corpus: ami
    features: {kind: kaldi-mfcc, level_db: null}
    augment:
      - {type: speed, params: {min_speed_rate: 0.9, max_speed_rate: 1.1}}
      - {type: volume, params: {min_gain_dBFS: -18, max_gain_dBFS: 6}}
    speaker_vector_size: 100
    units: {lexicon: data/local/dict/lexicon.txt, biphones: 1800, long_histories: 2000}
    objective: {xent: 0.1}    # As in the original. If the loss stalls early, try 0.
    model:
      layers: [
        [-1, 0, 1], [-1, 0, 1], [-1, 0, 1], lstm,
        [-3, 0, 3], [-3, 0, 3], [-3, 0, 3], lstm,
        [-3, 0, 3], [-3, 0, 3], [-3, 0, 3], lstm,
      ]
      width: 1024
      cells: 1024
      projection: 512
      recurrent: 256
    train:
      epochs: 144    # Kaldi's 4 cover 3 speeds and 3 frame shifts each: 36 passes.
      partition_epoch: 4
      batch_tokens: 9600
      sortagrad: true
      # These rates are for Adam, and untuned. Kaldi's are for natural-gradient SGD.
      learning_rate: 5e-4
      warmup: 1000
      decay: exponential
      final_learning_rate: 5e-5
      max_change: {components: {"tdnn*": 0.75, "lstm*": 0.75, "output*": 1.5}, total: 2.0}
      shrinkage: {factor: 0.99, saturation: 0.4}
      keep: combine
      average: 20
      select_by: mmi_loss
    resources:
      prepare: {memory: 16G}
      encode: {memory: 8G, runtime: 4h}
      train: {gpus: 1, memory: 32G, runtime: 1d}

  ami-tdnn-lstm-dropout:
    extends: ami-tdnn-lstm
    train: {dropout_schedule: "0,0@0.20,0.5@0.50,0@0.50,0"}
