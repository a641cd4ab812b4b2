# A chatbot on the Chit-Chat Challenge conversations of BYU's Perception, Control and Cognition
# lab (Myers, Etchart and Fulda, 2020; MIT licence), read from their wheel.
# It trains on a laptop. docs/chat.md has the results.

corpora:
  chitchat:
    format: conversations
    file:
      pypi: chitchat-dataset==0.9.0
      sha256: 7bf89f36645e2d5ec87d53370c8e851b5a688479c7beb7079cb4c87fc5acea3e
      member: chitchat_dataset/dataset.json
    filters: {drop_duplicates: true}

experiments:
  chitchat-char-rnn:
    family: char-rnn
    corpus: chitchat
    model: {width: 320, embedding: 32}
    train:
      epochs: 6               # One and a half passes.
      partition_epoch: 4
      learning_rate: 0.01
      warmup: 0.02
      weight_decay: 0.05
