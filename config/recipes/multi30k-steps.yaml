# Multi30k with two steps of one's own: a cleaning script before training, and an analysis after
# decoding. The model is small, so that the whole takes minutes on a CPU.
#   snakemake --cores 2 missed-words --configfile config/recipes/multi30k-steps.yaml

include: multi30k.yaml

steps:
  clean:
    command: [python, config/recipes/steps/clean.py, "{inputs.pairs}", "{out}", "{params.ratio}"]
    inputs:
      pairs: {corpus: multi30k, split: train}
    params: {ratio: 2}

  missed-words:
    function: config.recipes.steps.analysis:missed_words
    inputs:
      items: {corpus: multi30k, split: dev}
      outputs: {experiment: multi30k-cleaned, output: dev.hyp}
    params: {shown: 20}

corpora:
  cleaned:
    format: parallel-text
    splits:
      train:
        source: {step: clean, output: train.en}
        target: {step: clean, output: train.de}
      dev:
        source: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.en.gz
        target: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.de.gz

experiments:
  multi30k-cleaned:
    extends: multi30k-tiny
    corpus: cleaned
    bpe: {size: 2000}
    model: {layers: 1}
    train: {epochs: 2}
