# chatbot-rnn at its full size of 228 million parameters, with its settings.
# It has had a dry run, and has not been trained. The weights, gradients and optimizer state need
# 3.6 GB. chatbot-rnn's released model took about two months on one GPU.

corpora:
  reddit:
    format: reddit
    # Any months will do, as would a folder on your disk.
    dumps:
      - {url: "https://files.pushshift.io/reddit/comments/RC_2017-09.bz2", name: RC_2017-09.bz2}
      - {url: "https://files.pushshift.io/reddit/comments/RC_2017-10.bz2", name: RC_2017-10.bz2}
      - {url: "https://files.pushshift.io/reddit/comments/RC_2017-11.bz2", name: RC_2017-11.bz2}
    comments:
      config:
        url: https://raw.githubusercontent.com/pender/chatbot-rnn/82cbb710/reddit-parse/parser_config_standard.json
        name: parser_config_standard.json
    split: {dev: 0.001, test: 0.001}

experiments:
  reddit-full:
    family: char-rnn
    corpus: reddit
    alphabet: {size: 128}
    model: {cell: gru, layers: 3, blocks: 3, width: 2048}
    train:
      max_seqs: 40
      batch_tokens: 1600
      epochs: 500             # 50 passes,
      partition_epoch: 10
      max_updates: 5000000    # or this many updates, if that comes first.
      optimizer: adam
      betas: [0.9, 0.999]
      learning_rate: 1e-5
      warmup: 0
      decay: exponential
      final_learning_rate: 2.82e-6    # 0.975 times in each 100,000 updates.
      clip_norm: 5
    resources:
      parse: {threads: 3, memory: 12G, runtime: 12h}
      train: {gpus: 1, memory: 32G, runtime: 1d}
