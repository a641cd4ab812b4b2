# Two studies on Multi30k (Elliott, Frank, Sima'an and Specia 2016; French by Elliott and others 2017;
# Czech by Barrault and others 2018), on a CPU. docs/studies.md has the results.
#   snakemake --cores 2 final --configfile config/recipes/multi30k-studies.yaml

corpora:
  german:
    format: parallel-text
    tag: "<2de>"
    splits:
      train:
        source: &train
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.en.gz
          sha256: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.de.gz
          sha256: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
      dev:
        source: &dev
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.en.gz
          sha256: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.de.gz
          sha256: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
      test:
        source: &test
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.en.gz
          sha256: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.de.gz
          sha256: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8
  french:
    format: parallel-text
    tag: "<2fr>"
    splits:
      train:
        source: *train
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.fr.gz
          sha256: 622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c
      dev:
        source: *dev
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.fr.gz
          sha256: ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9
      test:
        source: *test
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.fr.gz
          sha256: 6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90
  czech:
    format: parallel-text
    tag: "<2cs>"
    splits:
      train:
        source: *train
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.cs.gz
          sha256: a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077
      dev:
        source: *dev
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.cs.gz
          sha256: b63226e05c4bd5dd6a42897d74b86a1b9d2c31498252c572b1ea7f7996927fcc
      test:
        source: *test
        target:
          url: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.cs.gz
          sha256: 200a4a74cc9560f051924abb9803be008d1908d77f747e9141aeb86dfd2797f1

experiments:
  # A search small enough for a laptop: each complete trial is one pass over the data.
  tuned:
    family: transformer
    corpus: german
    bpe: {size: 2000}
    model: {layers: 2, width: 64, heads: 2, feed_forward: 128}
    train: {epochs: 10, partition_epoch: 10}
    decode: {beam: 1}
    trials:
      count: 20
      parallel: 2
      space:
        train.learning_rate: {low: 3e-4, high: 3e-2, log: true}
        train.batch_tokens: [1000, 2000, 4000]
        model.dropout: [0, 0.1, 0.3]

  final: {extends: tuned/best, seeds: 3}

  # One model for each language, and one of the same size for all three. Each sees every pair
  # twice. Their settings were not tuned.
  single:
    family: transformer
    bpe: {size: 4000}
    model: {layers: 2, width: 128, heads: 4, feed_forward: 256}
    train: {epochs: 2, batch_tokens: 2000, optimizer: muon, learning_rate: 0.01, weight_decay: 0.2}
    sweep: {corpus: [german, french, czech]}

  multilingual:
    extends: single
    inherit_sweep: false
    corpus: [german, french, czech]
