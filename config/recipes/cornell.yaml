# A chatbot on the Cornell Movie-Dialogs Corpus (Danescu-Niculescu-Mizil and Lee, 2011). It comes
# with no licence; the text is from film scripts. It has run only on 544 of its conversations.

corpora:
  cornell:
    format: cornell
    folder:
      url: https://www.cs.cornell.edu/~cristian/data/cornell_movie_dialogs_corpus.zip
      name: cornell_movie_dialogs_corpus.zip
      member: "*.txt"

experiments:
  cornell-char-rnn:
    family: char-rnn
    corpus: cornell
    model: {width: 512, embedding: 64}
    train: {epochs: 8, partition_epoch: 4}
