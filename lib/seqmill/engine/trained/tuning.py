"""Choosing the language model's weight and the word bonus on dev."""

import logging
from collections.abc import Iterable, Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from seqmill.data.text.ctc_paths import labels_of
from seqmill.engine.trained.model import load_for_tuning
from seqmill.families import find_family
from seqmill.families.speech.search import TUNED_FILE
from seqmill.files.atomic import write_json
from seqmill.models.ensemble import members_of
from seqmill.models.settings.deepspeech2 import TuningJob, TuningSettings
from seqmill.scoring.error_rates import Errors, error_rate
from seqmill.search.ctc.decoder import BeamOptions
from seqmill.search.ctc.prefix import BeamSearch
from seqmill.search.ctc.search import deciding_rates, does_harm, emissions_of
from seqmill.search.search import spread_over
from seqmill.search.tuning import Trial, scaled, search_grid, shifted
from seqmill.settings import checked

log = logging.getLogger(__name__)


def tune_weights(job: TuningJob, inputs: Mapping[str, Any], out: Path) -> None:
    """Try every pair. The network runs once; only the search is repeated."""
    family, tuning = find_family(job.family), job.tuning
    settings: Any = checked(family.settings, job.model_dump(include={"model", "features"}))
    model = load_for_tuning(family, settings, inputs)
    units = members_of(model)[0].units
    search, dev = BeamSearch.open(inputs["language-model"], units), inputs["encoded.dev"]
    examples = [dev[index] for index in spread_over(len(dev), tuning.utterances)]
    emissions = [emissions_of(model, [example])[0] for example in examples]
    references = [units.decode(example["labels"].tolist()) for example in examples]

    def rates(paths: Iterable[np.ndarray]) -> dict[str, float]:
        heard = [units.decode(labels_of(path, len(units))) for path in paths]
        return {
            name: error_rate(align(heard, references).counts.sum(axis=0))
            for name, align in (("wer", Errors.of_words), ("cer", Errors.of_characters))
        }

    def tried(pair: Trial) -> Trial:
        options = BeamOptions(tuning.beam, settings.decode.cutoff_top_n, **pair)
        return pair | rates(search.best_path(each, options) for each in emissions)

    usual, errors = TuningSettings(), itemgetter(*deciding_rates(inputs))
    # Values that the user has listed are all that they want tried.
    extensions = {"alpha": scaled} if tuning.alphas == usual.alphas else {}
    extensions |= {"beta": shifted} if tuning.betas == usual.betas else {}
    grid = {"alpha": tuning.alphas, "beta": tuning.betas}
    trials = search_grid(grid, extensions, lambda pairs: list(map(tried, pairs)), errors)
    best = min(trials, key=errors)
    greedy = rates(each.argmax(axis=1) for each in emissions)
    tuned = {**best, "greedy": greedy, "trials": trials}
    write_json(out / TUNED_FILE, tuned)

    log.info(
        f"alpha {best['alpha']:g} and beta {best['beta']:g} give {best['wer']:.2f}% WER on "
        f"{len(examples):,} dev utterances; greedy search gives {greedy['wer']:.2f}%"
    )
    if does_harm(tuned, inputs):
        log.info("the language model does harm on dev, so the model decodes without it")
