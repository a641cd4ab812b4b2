"""A training as a trial, which may be pruned or diverge and still end well."""

import logging
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from seqmill.training.divergence import DivergenceError
from seqmill.training.metrics import METRICS_FILE
from seqmill.training.trainer import Trainer
from seqmill.training.trials import Outcome, State, is_hopeless

log = logging.getLogger(__name__)


def run_trial(
    trainer: Trainer,
    out: Path,
    stop_requested: Callable[[], bool],
    earlier: Sequence[Sequence[float]],
) -> None:
    """`earlier` has the dev scores of the trials that it is measured against. Only a complete trial
    leaves weights."""

    def lags_behind(costs: list[float]) -> bool:
        return any(earlier) and is_hopeless(costs, earlier, trainer.settings.epochs)

    try:
        kept, reason = trainer.run(out, stop_requested, lags_behind), ""
    except DivergenceError as error:
        kept, reason = [], error.how
    if not trainer.group.is_main:
        return
    scores = trainer.state.dev_scores(trainer.criterion)
    costs = list(takewhile(math.isfinite, scores))
    cost = min((scores[epoch - 1] for epoch in kept), default=math.inf)
    outcome = Outcome(State.COMPLETE, costs, cost, trainer.state.updates)
    if not math.isfinite(cost):
        if kept or costs != scores:
            reason = reason or f"its dev {trainer.criterion.name} is not finite"
        state = State.DIVERGED if reason else State.PRUNED
        outcome = replace(outcome, state=state, cost=None, reason=reason)
        log.info(f"diverged: {reason}" if reason else f"pruned after epoch {len(costs)}")
    if not kept and (metrics := trainer.work / METRICS_FILE).exists():
        shutil.copyfile(metrics, out / METRICS_FILE)
    replace(outcome, is_negated=not trainer.criterion.lower_is_better).write(out)
