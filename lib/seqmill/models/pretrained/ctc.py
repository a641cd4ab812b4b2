"""wav2vec2 and its kin, with a CTC output layer over characters."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqmill.data.audio.pauses import FRAMES_PER_S
from seqmill.data.dataset import Dataset, Example, Windows
from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.library import transformers
from seqmill.data.views.waveforms import Recognized, WaveformSearch, Word, waveform_of
from seqmill.errors import UserError
from seqmill.families.family import Assets
from seqmill.files.atomic import write_json
from seqmill.models.hardware.devices import to_device
from seqmill.models.model import Loss
from seqmill.models.pretrained.model import PretrainedModel
from seqmill.models.settings.pretrained import AlphabetJob, SpeechDecodeSettings, SpeechSettings

log = logging.getLogger(__name__)

HEAD, ALPHABET_FILE = "ForCTC", "vocab.json"
BLANK, UNKNOWN = "<pad>", "<unk>"
WORD_DELIMITER = "|"  # transformers forgets any other when it opens a saved tokenizer.
SHORTEST_S = 0.25  # The convolutions and SpecAugment's masks need about so much.
MASKED_THROUGHOUT = ("wav2vec2", "hubert", "wavlm")
"""With layer normalisation and no adapter, these keep padding from every frame of a clip. Group
normalisation, and the convolutions and pooling in other models' layers, mix it in."""


def choose_alphabet(job: AlphabetJob, inputs: Mapping[str, Any], out: Path) -> None:
    """Write a tokenizer for the training transcripts, unless the model's own spells them."""
    pretrained = Pretrained(inputs["pretrained"])
    is_new = False
    if pretrained.config.model_type != "whisper":
        characters: set[str] = set()
        for utterance in inputs["parsed.train"]:
            characters.update(job.text.apply(utterance.text or "").replace(" ", ""))
            if WORD_DELIMITER in characters:
                raise UserError(
                    f"the transcript of `{utterance.id}` has a `|`, which a CTC model of "
                    "transformers would learn as a space. Replace it in the training transcripts."
                )
        lacking = characters - _own_units(pretrained).keys()
        if is_new := bool(lacking):
            units = [BLANK, UNKNOWN, WORD_DELIMITER, *sorted(characters)]
            write_json(out / ALPHABET_FILE, {unit: index for index, unit in enumerate(units)})
            transformers.Wav2Vec2CTCTokenizer(
                str(out / ALPHABET_FILE), None, None, UNKNOWN, BLANK, WORD_DELIMITER
            ).save_pretrained(out)
            log.info(
                f"the model gets a new alphabet of {len(characters):,} characters, as its own "
                f"lacks {len(lacking):,} of them: {''.join(sorted(lacking)[:80])}"
            )
    write_json(out / "alphabet.json", {"format": 1, "is_new": is_new})


def _own_units(pretrained: Pretrained) -> dict[str, int]:
    return pretrained.tokenizer.get_vocab() if pretrained.has_head(HEAD) else {}


def _new_tokenizer(assets: Assets) -> Any:
    if "alphabet" in assets and (assets["alphabet"] / ALPHABET_FILE).is_file():
        return transformers.Wav2Vec2CTCTokenizer.from_pretrained(assets["alphabet"])
    return None


def _tokenizer(pretrained: Pretrained, assets: Assets) -> Any:
    if (tokenizer := _new_tokenizer(assets)) is not None:
        return tokenizer
    if not pretrained.has_head(HEAD):
        raise UserError(
            f"{pretrained.name} has not been trained to transcribe. Fine-tune it with "
            "`train.epochs` above 0, or name a fine-tuned model."
        )
    return pretrained.tokenizer


def ctc_speller(pretrained: Pretrained, assets: Assets) -> Callable[[str], list[int]]:
    tokenizer = _tokenizer(pretrained, assets)
    units = tokenizer.get_vocab() | {" ": getattr(tokenizer, "word_delimiter_token_id", None)}
    if units[" "] is None:
        raise UserError(f"{pretrained.name} does not spell in characters, as seqmill's CTC must")
    return lambda text: [units.get(character, tokenizer.unk_token_id) for character in text]


class CtcModel(PretrainedModel):
    length_fields = ("frames",)
    length_unit = "frames"

    def __init__(self, pretrained: Pretrained, settings: SpeechSettings, assets: Assets) -> None:
        if settings.language or settings.model.real_length:
            raise UserError(
                "`language` and `model.real_length` are for Whisper, not for CTC models"
            )
        tokenizer = _tokenizer(pretrained, assets)
        network, new = pretrained.network(transformers.AutoModelForCTC)
        if not hasattr(network, "_get_feat_extract_output_lengths"):
            raise UserError(f"{pretrained.name} is a CTC model, but not of wav2vec2's kind")
        for name in new:
            if name.endswith("masked_spec_embed"):  # transformers leaves it as raw memory.
                nn.init.uniform_(network.get_parameter(name))
        if _new_tokenizer(assets) is not None:
            _replace_head(network, tokenizer, pretrained)
            new |= {"lm_head.weight", "lm_head.bias"}
        super().__init__(pretrained, network, new, settings)
        self.tokenizer, self.extractor = tokenizer, pretrained.feature_extractor
        self.preprocessors = [self.tokenizer, self.extractor]
        # The models with group normalisation learned without a mask, and do badly with one.
        self.takes_mask: bool = self.extractor.return_attention_mask
        config = network.config
        self.ignores_padding = (
            self.takes_mask
            and config.model_type in MASKED_THROUGHOUT
            and config.feat_extract_norm == "layer"
            and not getattr(config, "add_adapter", False)
            and not getattr(config, "conv_pos_batch_norm", False)
        )

    def prepare_export(self, settings: SpeechSettings) -> list[str]:
        self.save_with_tokenizer(clean_up_tokenization_spaces=False)
        return []

    def features(self, waveforms: Sequence[np.ndarray]) -> tuple[dict[str, Tensor], Tensor]:
        """The network's inputs, and how many frames of output each waveform gives."""
        rate = self.extractor.sampling_rate
        long_enough = [np.pad(w, (0, max(0, round(SHORTEST_S * rate) - len(w)))) for w in waveforms]
        inputs = dict(
            self.extractor(
                long_enough,
                sampling_rate=rate,
                padding=True,
                return_attention_mask=True,
                return_tensors="pt",
            )
        )
        mask = inputs["attention_mask"] if self.takes_mask else inputs.pop("attention_mask")
        return inputs, self.network._get_feat_extract_output_lengths(mask.sum(dim=1)).long()

    def unusable(self, data: Dataset | Windows) -> dict[str, np.ndarray]:
        second = np.zeros(self.extractor.sampling_rate, np.float32)
        outputs_per_s = int(self.features([second])[1]) + 1
        outputs = data.lengths("frames") * (outputs_per_s / FRAMES_PER_S)
        return {"more characters than frames": data.lengths("labels") > outputs}

    def collate(self, examples: Sequence[Example]) -> Any:
        labels = [example["labels"] for example in examples]
        joined = torch.from_numpy(np.concatenate(labels, dtype=np.int64))
        return *self.features(list(map(waveform_of, examples))), joined, list(map(len, labels))

    def emissions(self, inputs: dict[str, Tensor]) -> Tensor:
        """Log probabilities, [clips, frames, units]."""
        return self.call(**inputs).logits.float().log_softmax(dim=2)

    def forward(self, batch: Any, state: Tensor | None = None) -> Loss:
        inputs, lengths, labels, label_lengths = batch
        total = nn.functional.ctc_loss(
            self.emissions(inputs).transpose(0, 1),
            labels,
            lengths,
            torch.tensor(label_lengths),
            blank=self.tokenizer.pad_token_id,
            reduction="sum",
            zero_infinity=True,  # Where doubled letters leave too few frames after all.
        )
        return Loss(total, max(1, len(labels)))


@torch.no_grad()
def _replace_head(network: Any, tokenizer: Any, pretrained: Pretrained) -> None:
    """An output layer for a new alphabet. A unit that the old one had, in either case, keeps its
    weights, so a model that only changes case or gains a few letters starts as good as it was."""
    old, known = network.lm_head, _own_units(pretrained)
    if known:
        own = pretrained.tokenizer
        known[BLANK] = own.pad_token_id
        known[tokenizer.word_delimiter_token] = own.word_delimiter_token_id
    head = nn.Linear(old.in_features, len(tokenizer))
    if known:  # Until it has been learned, a new unit is less likely than any other.
        head.weight.mul_(0.1).add_(old.weight.mean(dim=0))
        head.bias.fill_(old.bias.min())
    for unit, row in tokenizer.get_vocab().items():
        if (old_row := known.get(unit, known.get(unit.swapcase()))) is not None:
            head.weight[row], head.bias[row] = old.weight[old_row], old.bias[old_row]
    network.lm_head = head
    network.config.vocab_size, network.config.pad_token_id = len(tokenizer), tokenizer.pad_token_id


class CtcRecognizer(WaveformSearch):
    """Greedy search."""

    model: CtcModel
    ignored = {"max_length": "a CTC model writes one label for each frame"}

    def __init__(self, model: CtcModel, decode: SpeechDecodeSettings) -> None:
        if (decode.beam or 1) > 1 or decode.length_penalty is not None or decode.generation:
            raise UserError(
                "a pretrained CTC model is decoded greedily: remove `decode.beam`, "
                "`decode.length_penalty` and `decode.generation`"
            )
        super().__init__(model, decode.batch_tokens)

    def recognize(self, waveforms: list[np.ndarray]) -> list[Recognized]:
        frames = max(map(len, waveforms), default=0) * FRAMES_PER_S // self.sample_rate
        count = max(1, self.batch_tokens // max(1, frames)) if self.model.ignores_padding else 1
        found = []
        for first in range(0, len(waveforms), count):
            batch = waveforms[first : first + count]
            inputs, lengths = self.model.features(batch)
            emissions = self.model.emissions(to_device(inputs, self.device)).cpu()
            for waveform, rows, length in zip(batch, emissions, lengths.tolist(), strict=True):
                found.append(self._words(rows[:length], len(waveform) / self.sample_rate / length))
        return list(map(Recognized, found))

    def _words(self, emissions: Tensor, frame_s: float) -> list[Word]:
        """A word's confidence is the geometric mean of its frames' probabilities."""
        best, path = emissions.max(dim=1)
        found = self.model.tokenizer.decode(
            path.tolist(), output_word_offsets=True, output_char_offsets=True
        )
        letters = [(c["char"], c["start_offset"], c["end_offset"]) for c in found.char_offsets]
        words = []
        for word in found.word_offsets:
            start, end = word["start_offset"], word["end_offset"]
            confidence = float(best[start:end].mean().exp())
            parts = tuple(letter for letter in letters if start <= letter[1] < end)
            words.append(Word(word["word"], start * frame_s, end * frame_s, confidence, parts))
        return words
