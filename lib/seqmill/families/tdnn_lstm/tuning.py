"""Choosing the language model's weight on dev."""

import logging
import math
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

from seqmill.engine.trained.model import load_for_tuning
from seqmill.families import find_family
from seqmill.families.speech.search import TUNED_FILE, Transcript
from seqmill.files.atomic import write_json
from seqmill.models.settings.tdnn_lstm import TuningJob, TuningSettings
from seqmill.scoring.error_rates import Errors, error_rate
from seqmill.search.graph.decoder import GraphDecoder
from seqmill.search.graph.search import scores_of
from seqmill.search.search import spread_over
from seqmill.search.tuning import Trial, scaled, search_grid
from seqmill.settings import checked

log = logging.getLogger(__name__)


def tune_weight(job: TuningJob, inputs: Mapping[str, Any], out: Path) -> None:
    """Try every weight. Of those with the fewest errors, the one nearest to 1 wins."""
    family, dev = find_family(job.family), inputs["encoded.dev"]
    settings: Any = checked(
        family.settings, job.model_dump(exclude={"family"}, exclude_defaults=True)
    )
    model = load_for_tuning(family, settings, inputs)
    decoder, chosen = (
        GraphDecoder(inputs, settings.decode),
        spread_over(len(dev), job.tuning.utterances),
    )
    items = (item for index, item in enumerate(inputs["parsed.dev"]) if index in chosen)
    said = [job.text.apply(item.text or "") for item in items]

    def evaluate(trials: list[Trial]) -> list[Trial]:
        heard: dict[float, list[str]] = {trial["lm_weight"]: [] for trial in trials}
        for index in chosen:
            [scores] = scores_of(model, [dev[index]])
            for weight, texts in heard.items():
                texts.append(job.text.apply(Transcript.of(decoder.words(scores, weight)).text))
        return [
            {
                "lm_weight": weight,
                "wer": error_rate(Errors.of_words(texts, said).counts.sum(axis=0)),
            }
            for weight, texts in heard.items()
        ]

    weights = job.tuning.lm_weights
    # Values that the user has listed are all that they want tried.
    extensions = {"lm_weight": scaled} if weights == TuningSettings().lm_weights else {}
    trials = search_grid({"lm_weight": weights}, extensions, evaluate, itemgetter("wer"))
    best = min(trials, key=lambda trial: (trial["wer"], abs(math.log(trial["lm_weight"]))))
    write_json(out / TUNED_FILE, {**best, "trials": trials})
    log.info(
        f"the language model's weight {best['lm_weight']:g} gives {best['wer']:.2f}% WER on "
        f"{len(chosen):,} dev utterances"
    )
