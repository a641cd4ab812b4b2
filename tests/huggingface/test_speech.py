"""Whisper and wav2vec2 on tiny random models."""

import json

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers

import seqmill
from seqmill.errors import UserError
from tests.project import command
from tests.sounds import RATE, spoken

pytestmark = pytest.mark.pretrained

AS_IT_IS = {"epochs": 0}
REAL_LENGTH = {
    "language": "de",
    "model": {"real_length": True},
    "train": {"epochs": 2, "max_seqs": 3, "learning_rate": 0.03},
}


@pytest.fixture
def clips(tmp_path):
    """Paths, and the waveforms that they hold."""
    paths = [tmp_path / f"{number}.wav" for number in range(3)]
    for path, text in zip(paths, ["ab cad", "bc dab ca ab cad bc", "dab"], strict=True):
        soundfile.write(path, soxr.resample(spoken(text), RATE, 16000), 16000)
    return paths, [soundfile.read(path, dtype="float32")[0] for path in paths]


def ctc_texts(folder, waveforms):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForCTC.from_pretrained(folder)
    inputs = (processor(each, sampling_rate=16000, return_tensors="pt") for each in waveforms)
    paths = [network(**each).logits[0].argmax(dim=1) for each in inputs]
    return [" ".join(processor.decode(path).split()) for path in paths]


def test_a_ctc_model_keeps_its_outputs_through_a_new_alphabet(lab, clips, tmp_path):
    (paths, waveforms), folder = clips, lab.model("wav2vec2", "DCBA")
    paths, waveforms = paths[:2], waveforms[:2]
    theirs = ctc_texts(folder, waveforms)
    as_it_is = lab.run("speech", folder, ("package",), train=AS_IT_IS)
    assert seqmill.load(as_it_is.model).predict(paths) == theirs and all(theirs)

    still = lab.run("speech", folder, ("package",), train={"epochs": 1, "learning_rate": 1e-12})
    lower = [text.lower() for text in theirs]
    assert seqmill.load(still.model).predict(paths) == lower
    command("export", still.model, tmp_path / "export")
    assert ctc_texts(tmp_path / "export", waveforms) == lower


def test_a_ctc_model_without_an_output_layer_learns_one(lab):
    train = {"epochs": 12, "max_seqs": 3, "learning_rate": 0.02, "dropout_schedule": "0,0"}
    plain = {"config": {"apply_spec_augment": False, "layerdrop": 0.0}}
    run = lab.run("speech", lab.model("wav2vec2"), ("score",), train=train, model=plain)
    assert run.scores()["cer"]["value"] < 50
    assert [line.split()[4] for line in run.lines("ctm")] == " ".join(run.lines("hyp")).split()


@pytest.mark.parametrize("model", [("WavLM", "group"), ("WavLM", "layer"), ("Wav2Vec2", "layer")])
def test_no_ctc_output_depends_on_its_batch(lab, clips, model):
    run = lab.run("speech", lab.model("wav2vec2", "DCBA", *model), ("package",), train=AS_IT_IS)
    trained = seqmill.load(run.model)
    assert trained.predict(clips[0]) == trained.predict(clips[0], batch_tokens=1)


def test_whisper_as_it_is_gives_what_transformers_gives(lab, clips):
    (paths, waveforms), folder = clips, lab.model("whisper")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    inputs = processor(waveforms, sampling_rate=16000, return_tensors="pt")
    theirs = processor.batch_decode(
        network.generate(**inputs, max_new_tokens=5), skip_special_tokens=True
    )
    theirs = [" ".join(text.split()) for text in theirs]
    run = lab.run("speech", folder, ("package",), train=AS_IT_IS)
    assert seqmill.load(run.model).predict(paths, max_length=5) == theirs and all(theirs)


def test_on_real_lengths_whisper_learns_and_no_output_depends_on_its_batch(lab, clips, tmp_path):
    run = lab.run("speech", lab.model("whisper"), **REAL_LENGTH)
    first, last = json.loads((run.training / "training.json").read_bytes())["epochs"]
    assert last["dev"]["loss"] < first["dev"]["loss"]
    assert not (run.decoded / "ctm").exists()

    trained, frames = seqmill.load(run.model), []
    encoder = trained.model.network.get_encoder()
    encoder.conv1.register_forward_hook(lambda _, inputs, __: frames.append(inputs[0].shape[2]))
    assert trained.predict(clips[0]) == trained.predict(clips[0], batch_tokens=1)
    assert set(frames) == {80, 100, 180}  # 0.18, 0.36 and 1.14 s, each with 0.5 s and rounded up.
    words = command("predict", run.model, *clips[0], "--format", "ctm").splitlines()
    assert [line.split()[4] for line in words] == " ".join(trained.predict(clips[0])).split()

    with pytest.raises(UserError, match=r"pads each clip to 30 s.* add `--inexact`"):
        command("export", run.model, tmp_path / "export")
    assert not (tmp_path / "export").exists()
    command("export", run.model, tmp_path / "export", "--inexact")
    exported = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(tmp_path / "export")
    assert exported.config.max_source_positions == 1500
    assert exported.generation_config.language == "de"


def test_whispers_loss_is_transformers_own_on_the_transcript(lab, clips):
    run = lab.run("speech", lab.model("whisper"), ("package",), train=AS_IT_IS, language="de")
    model, waveform = seqmill.load(run.model).model, clips[1][0]
    text = "<|startoftranscript|><|de|><|transcribe|><|notimestamps|> ab cad<|endoftext|>"
    tokens = torch.tensor(model.tokenizer(text, add_special_tokens=False).input_ids)
    labels = tokens[1:].clone()
    labels[:3] = -100
    features = model.extractor(waveform, sampling_rate=16000, return_tensors="pt")
    theirs = model.network(**features, decoder_input_ids=tokens[None, :-1], labels=labels[None])
    example = {"samples": (waveform * 2**15).astype(np.int16), "labels": tokens[4:-1].numpy()}
    ours = model(model.collate([example]))
    torch.testing.assert_close(ours.total / ours.weight, theirs.loss)


@pytest.mark.parametrize("model", [("whisper",), ("wav2vec2", "DCBA")])
def test_clips_of_no_length_and_of_over_30_s_are_transcribed(lab, tmp_path, model):
    run = lab.run("speech", lab.model(*model), ("package",), train=AS_IT_IS)
    long = np.tile(np.append(spoken("ab cad bc"), np.zeros(11 * RATE)), 4)
    for name, samples in (("empty", np.zeros(0)), ("long", long)):
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
    trained = seqmill.load(run.model)
    search, heard = trained.search({"max_length": 2} if "whisper" in model else {}), []
    transcribe = search.transcribe
    search.transcribe = lambda examples: (
        heard.extend(len(each["samples"]) for each in examples) or transcribe(examples)
    )
    trained.search = lambda decode: search
    assert len(trained.predict(sorted(tmp_path.glob("*.wav")))) == 2
    assert len(heard) == (3 if "whisper" in model else 5) and max(heard) <= 30 * 16000


def test_a_fine_tuned_whisper_gets_one_utterance_at_a_time(lab):
    for train, joins in ((AS_IT_IS, True), ({"epochs": 1}, False)):
        run = lab.run("speech", lab.model("whisper", "2"), ("package",), train=train, language="en")
        assert seqmill.load(run.model).search({}).prefers_long_pieces == joins


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("whisper", {}, "set `language`"),
        ("whisper", {"language": "english"}, "Did you mean `en`"),
        ("wav2vec2", {"train": AS_IT_IS}, "has not been trained to transcribe"),
        ("wav2vec2", {"model": {"real_length": True}}, "are for Whisper"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(lab, model, settings, message):
    with pytest.raises(UserError, match=message):
        lab.run("speech", lab.model(model), **settings)
