# TensorFlow Fold's binary Tree-LSTM on the Stanford Sentiment Treebank (Socher et al. 2013), with
# the original's settings. It trains on a laptop. docs/trees.md has the results.

corpora:
  sst:
    format: trees
    splits:
      train:
        file: &treebank
          url: https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip
          sha256: 5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc
          member: trees/train.txt
      dev:  {file: {<<: *treebank, member: trees/dev.txt}}
      test: {file: {<<: *treebank, member: trees/test.txt}}

experiments:
  sst-tree-lstm:
    family: tree-lstm
    corpus: sst
    # GloVe 840B (Pennington et al. 2014), 2 GB. For a file that you have: `vectors: <its path>`.
    # The results in docs/trees.md are with the 300-dimensional vectors of spaCy's en_core_web_lg
    # 3.8.0 instead, cut down to 19,895 words of the treebank and rounded to three decimals. Those
    # cover 99.0% of the training text.
    vectors: {url: "https://nlp.stanford.edu/data/glove.840B.300d.zip", name: glove.840B.300d.zip}
    words: {min_count: null}    # All words without a vector share one.
    model: {width: 300, dropout: 0.25}
    train:
      epochs: 20
      max_seqs: 100
      reduction: sum
      optimizer: adagrad
      learning_rate: 0.05
      initial_accumulator: 0.1
      gradient_scale: {embedding.weight: 0.1}    # Fold's "embedding learning rate factor".
      select_by: root_accuracy
    sweep: {train.seed: [1, 2, 3]}

  # A brief fine-tuning on whole sentences, with the lower half of the model frozen to save time.
  # It needs `seqmill[pretrained]`: see docs/pretrained.md.
  sst-distilbert:
    family: huggingface
    corpus: sst
    pretrained: {hf: distilbert/distilbert-base-uncased}
    train:
      epochs: 1
      max_updates: 160
      max_seqs: 32
      learning_rate: 1e-4
      freeze: ["*.embeddings", "*.layer.[012]"]

  # A small instruction-tuned language model: see docs/prompts.md. The prompt was not tuned.
  sst-zero-shot:
    family: huggingface
    corpus: sst
    pretrained: {hf: HuggingFaceTB/SmolLM2-135M-Instruct}
    prompt:
      system: "Rate the film: Terrible, Bad, Okay, Good or Great."
      class_names: {0: Terrible, 1: Bad, 2: Okay, 3: Good, 4: Great}
    train: {epochs: 0}

  sst-few-shot:
    extends: sst-zero-shot
    prompt: {examples: 5}

  sst-lora:
    extends: sst-zero-shot
    model: {lora: {rank: 8}}
    train: {epochs: 1, max_updates: 150, max_seqs: 8, learning_rate: 1e-3}
