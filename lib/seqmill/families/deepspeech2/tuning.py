"""Choosing the language model's weight and the word bonus on dev."""

import logging
from collections.abc import Iterable, Mapping
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.families import find_family
from seqmill.families.deepspeech2.beam import BeamSearch, CharacterSearch
from seqmill.families.deepspeech2.decoder import BeamOptions
from seqmill.families.deepspeech2.paths import labels_of
from seqmill.families.deepspeech2.recognizer import emissions_of
from seqmill.families.deepspeech2.settings import TuningJob
from seqmill.families.model_folder import WEIGHTS_FILE
from seqmill.families.search import spread_over
from seqmill.families.speech.search import TUNED_FILE
from seqmill.families.trained import load_model
from seqmill.files.atomic import write_json
from seqmill.scoring.error_rates import Errors, error_rate
from seqmill.settings import checked

log = logging.getLogger(__name__)


def tune_weights(job: TuningJob, inputs: Mapping[str, Any], out: Path) -> None:
    """Try every pair. The network runs once; only the search is repeated."""
    family, tuning = find_family(job.family), job.tuning
    settings: Any = checked(family.settings, job.model_dump(include={"model", "features"}))
    model: Any = load_model(family, settings, inputs, inputs["weights"] / WEIGHTS_FILE)
    search, dev = BeamSearch.open(inputs["language-model"], model.units), inputs["encoded.dev"]
    examples = [dev[index] for index in spread_over(len(dev), tuning.utterances)]
    emissions = [emissions_of(model, [example])[0] for example in examples]
    references = [model.units.decode(example["labels"].tolist()) for example in examples]

    def rates(paths: Iterable[np.ndarray]) -> dict[str, float]:
        heard = [model.units.decode(labels_of(path, model.blank)) for path in paths]
        return {
            name: error_rate(align(heard, references).counts.sum(axis=0))
            for name, align in (("wer", Errors.of_words), ("cer", Errors.of_characters))
        }

    trials = []
    for alpha, beta in product(tuning.alphas, tuning.betas):
        options = BeamOptions(tuning.beam, settings.decode.cutoff_top_n, alpha, beta)
        found = rates(search.best_path(each, options) for each in emissions)
        trials.append({"alpha": alpha, "beta": beta, **found})
    deciding = ("cer", "wer") if isinstance(search, CharacterSearch) else ("wer", "cer")
    best = min(trials, key=itemgetter(*deciding))
    greedy = rates(each.argmax(axis=1) for each in emissions)
    write_json(out / TUNED_FILE, {**best, "greedy": greedy, "trials": trials})

    log.info(
        f"alpha {best['alpha']:g} and beta {best['beta']:g} give {best['wer']:.2f}% WER on "
        f"{len(examples):,} dev utterances; greedy search gives {greedy['wer']:.2f}%"
    )
    if best[deciding[0]] > greedy[deciding[0]]:
        log.warning(
            "the language model does harm on dev. Give it `extra_text`, try other values in "
            "`tuning`, or search greedily with `decode.beam: 1`."
        )
