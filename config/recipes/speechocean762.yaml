# Recognisers of learners' English, on speechocean762: 5,000 sentences read by 250 speakers of
# Mandarin, half of them children. It is a download of about 500 MB, and trains on a laptop.
# docs/speech.md has the results.
#
# The corpus is by Junbo Zhang and others: "speechocean762: An Open-Source Non-native English Speech
# Corpus For Pronunciation Assessment", Interspeech 2021. See https://www.openslr.org/101/ for its
# licence. Its transcripts are the prompts, whether or not they were read correctly.

corpora:
  speechocean762:
    format: kaldi
    audio_folder: &archive
      url: https://github.com/jimbozhang/speechocean762/archive/613968e3b0b789fc33936fb5eba1973176ba7d11.tar.gz
      name: speechocean762.tar.gz
      member: "*"
    splits:
      train:
        folder: &train {<<: *archive, member: "*/train"}
        # The corpus has no dev set. These are every tenth training speaker, in order of age.
        exclude_speakers: &dev_speakers
          ["0048", "0145", "0813", "1027", "2034", "2236", "2282",
           "3423", "4005", "6121", "8585", "9616", "9625"]
      dev: {folder: *train, speakers: *dev_speakers}
      test: {folder: {<<: *archive, member: "*/test"}}

experiments:
  # The settings are those of AN4's recipe, with fewer epochs. They were not tuned on this corpus.
  speechocean762-tdnn-lstm:
    family: tdnn-lstm
    corpus: speechocean762
    spec_augment: {frequency_masks: 2, time_masks: 2, time_stretch: 0.2, frequency_warp: 0.1}
    units: &phones
      lexicon: {<<: *archive, member: "*/resource/lexicon.txt"}
      long_histories: 0
    objective: {xent: 0.1, xent_from: 0.2}
    train:
      epochs: 12
      batch_tokens: 4000
      optimizer: muon
      learning_rate: 0.008
      weight_decay: 0.2
      keep: combine

  # CTC on characters is only a second loss. The search is the TDNN+LSTM's.
  # Both use the corpus's lexicon, and a trigram of the training transcripts alone.
  speechocean762-conformer:
    family: conformer
    corpus: speechocean762
    features: {normalize: utterance}
    spec_augment: {frequency_masks: 1, time_stretch: 0.2, frequency_warp: 0.1}
    units: *phones
    objective: {xent: 0.1, xent_from: 0.2}
    model: {layers: 4, width: 128, feed_forward: 384, decoders: {lf-mmi: 1, ctc: 0.3}}
    train:
      epochs: 40
      batch_tokens: 4000
      sortagrad: true
      optimizer: muon
      learning_rate: 0.006
      warmup: 0.02
      weight_decay: 0.2
      dropout_schedule: "0,0@0.05,0.15@0.3,0.15"
      keep: combine
    decode: {decoder: lf-mmi}

  # The same model's ten best transcripts. With the default beams, the lattices take over an hour.
  speechocean762-nbest:
    extends: speechocean762-conformer
    decode: {nbest: 10, beam: 11, lattice_beam: 4}

  # It needs `seqmill[pretrained]`: see docs/prompts.md.
  speechocean762-rescored:
    extends: speechocean762-nbest
    decode: {rescore: {hf: distilbert/distilgpt2}}

  # It needs `seqmill[pretrained]`: see docs/pretrained.md.
  speechocean762-whisper:
    family: huggingface
    corpus: speechocean762
    pretrained: {hf: openai/whisper-tiny}
    language: en
    text: {case: lower}
    model: {real_length: true}
    train: {epochs: 1, max_seqs: 8, learning_rate: 1e-4}
