"""Beam search from text to text, beside CTranslate2 in float32 on the same trained model."""

import tempfile
from functools import partial
from pathlib import Path

import ctranslate2
from sentencepiece import SentencePieceProcessor

import seqmill
from benchmarks.multi30k import output_of
from benchmarks.timing import seconds_by_turns
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.models.to_ctranslate2 import to_ctranslate2

BEAM, ROUNDS = 5, 5
# CTranslate2 gets the batch size that suits it best.
THEIR_BATCH_SIZES = (32, 128)


def main() -> None:
    model = seqmill.load(output_of("model"))
    sentences = [pair.source for pair in ParsedSplit(output_of("parsed.dev"), Pair)]
    with tempfile.TemporaryDirectory() as folder:
        to_ctranslate2(
            model.model, model.folder.settings(), model.folder.assets, Path(folder), "float32"
        )
        translator = ctranslate2.Translator(folder, intra_threads=1, compute_type="float32")
        subwords = SentencePieceProcessor(f"{folder}/source.spm", num_threads=1)
    outputs: dict[str, list[str]] = {}

    def ours() -> None:
        outputs["seqmill"] = model.predict(sentences, beam=BEAM)

    def theirs(size: int) -> None:
        pieces = subwords.encode(sentences, out_type=str)
        results = translator.translate_batch(pieces, beam_size=BEAM, max_batch_size=size)
        outputs[f"CTranslate2, batches of {size}"] = [
            subwords.decode(result.hypotheses[0]) for result in results
        ]

    rivals = {f"CTranslate2, batches of {n}": partial(theirs, n) for n in THEIR_BATCH_SIZES}
    seconds = seconds_by_turns({"seqmill": ours, **rivals}, ROUNDS)
    rates = {}
    for name, texts in outputs.items():
        rates[name] = sum(len(ids) + 1 for ids in subwords.encode(texts)) / seconds[name]
        same = sum(map(str.__eq__, texts, outputs["seqmill"])) / len(texts)
        print(f"  {name:28} {rates[name]:6,.0f} tokens/s, {same:.0%} of outputs as seqmill's")
    print(f"  seqmill / CTranslate2 = {rates.pop('seqmill') / max(rates.values()):.2f}")
