"""Optuna's sampling and pruning, as functions of the trials before. No database is kept.

Planning imports this module, so Optuna is imported where it is used.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from seqmill.errors import check_format
from seqmill.files.atomic import read_json, write_json
from seqmill.settings import Settings

log = logging.getLogger(__name__)

TRIAL_FORMAT = 1
TRIAL_ROLE = "trial"
"""By which a training reads the job that chose its values."""
SUGGESTION_FILE, OUTCOME_FILE = "suggestion.json", "outcome.json"
DIGITS = 3
"""A drawn number is rounded to so many significant digits, so that it can be written down."""
MOST_DRAWS = 20
REDUCTION = 4
"""At each rung of successive halving, one in so many trials goes on."""


class Range(Settings):
    low: int | float
    """The lowest value."""
    high: int | float
    """The highest value."""
    log: bool = False
    """Draw evenly on a logarithmic scale, as suits a learning rate."""
    whole: bool = False
    """Draw whole numbers. A setting that takes no others always gets those."""

    @model_validator(mode="after")
    def _can_be_drawn_from(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if self.log and self.low <= 0:
            raise ValueError("with `log`, `low` must be above 0")
        if self.whole and not all(isinstance(end, int) for end in self.ends):
            raise ValueError("with `whole`, `low` and `high` must be whole numbers")
        return self

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high


Space = dict[
    str,
    Annotated[
        Annotated[Range, Tag("")] | Annotated[list[Any], Field(min_length=1), Tag("list")],
        Discriminator(lambda given: "list" if isinstance(given, list | tuple) else ""),
    ],
]


class State(StrEnum):
    COMPLETE, PRUNED, DIVERGED, INVALID = "complete", "pruned", "diverged", "invalid"


@dataclass(frozen=True)
class Outcome:
    state: State
    costs: Sequence[float] = ()
    """After each epoch, the dev score of `train.select_by`, negated if a higher one is better."""
    cost: float | None = None
    """Of a complete trial, that of the best epoch among those that make its model."""
    updates: int = 0
    reason: str = ""
    """Why it diverged, or what is wrong with its settings."""
    is_negated: bool = False

    def write(self, out: Path) -> None:
        write_json(out / OUTCOME_FILE, {"format": TRIAL_FORMAT, **asdict(self)})

    @classmethod
    def read(cls, out: Path) -> Self:
        stored = read_json(out / OUTCOME_FILE)
        check_format(stored.pop("format"), TRIAL_FORMAT, out)
        return cls(**stored | {"state": State(stored["state"])})


class SuggestionJob(Settings):
    space: Space
    seed: int
    number: int
    history: list[tuple[dict[str, Any], list[float], float | None]] = []
    """For each earlier trial that this one knows: its values, its `costs` and its `cost`."""


def suggest_trial(job: SuggestionJob, inputs: object, out: Path) -> None:
    """Draw a trial's values by TPE. The earlier curves go with them, for the trial's pruning."""
    import numpy as np

    optuna, space = _optuna(), distributions_of(job.space)
    seed = int(np.random.SeedSequence([job.seed, job.number]).generate_state(1)[0])
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for values, costs, cost in job.history:
        study.add_trial(frozen_trial(job.space, values, costs, cost))
    tried = [values for values, *_ in job.history]
    for _ in range(MOST_DRAWS):
        drawn = study.ask(space).params
        values = {key: _value_of(each, drawn[key]) for key, each in job.space.items()}
        if values not in tried:
            break
    curves = [costs for _, costs, _ in job.history]
    write_json(out / SUGGESTION_FILE, {"format": TRIAL_FORMAT, "values": values, "curves": curves})
    log.info(" ".join(f"{key}={value}" for key, value in values.items()))


def read_suggestion(folder: Path) -> dict[str, Any]:
    stored = read_json(folder / SUGGESTION_FILE)
    check_format(stored["format"], TRIAL_FORMAT, folder)
    return stored


def distributions_of(space: Space) -> dict[str, Any]:
    """A listed value is drawn by its place, as it may be a list or a section itself."""
    kinds = _optuna().distributions
    return {
        key: (kinds.IntDistribution if each.whole else kinds.FloatDistribution)(
            *each.ends, each.log
        )
        if isinstance(each, Range)
        else kinds.CategoricalDistribution(range(len(each)))
        for key, each in sorted(space.items())
    }


def frozen_trial(
    space: Space, values: dict[str, Any], costs: Sequence[float], cost: float | None
) -> Any:
    """Optuna ranks a pruned trial by how far it came, and last if it has no score at all."""
    trial = _optuna().trial
    return trial.create_trial(
        state=trial.TrialState.PRUNED if cost is None else trial.TrialState.COMPLETE,
        value=cost,
        params={
            key: values[key] if isinstance(each, Range) else each.index(values[key])
            for key, each in space.items()
        },
        distributions=distributions_of(space),
        intermediate_values=dict(enumerate(costs, 1)),
    )


def _value_of(choices: Range | list[Any], drawn: Any) -> Any:
    if not isinstance(choices, Range):
        return choices[drawn]
    rounded = drawn if choices.whole else float(f"{drawn:.{DIGITS}g}")
    return min(max(rounded, choices.low), choices.high)


def is_hopeless(costs: Sequence[float], earlier: Sequence[Sequence[float]], epochs: int) -> bool:
    """Whether successive halving (Li et al., 2020) prunes a trial with these dev scores."""
    optuna = _optuna()
    pruner = optuna.pruners.SuccessiveHalvingPruner(math.ceil(epochs / 10), REDUCTION)
    study, verdicts = optuna.create_study(pruner=pruner), list[bool]()
    for curve in (*earlier, costs):
        trial, verdicts = study.ask(), []
        for epoch, cost in enumerate(curve, 1):
            trial.report(cost, epoch)
            verdicts.append(trial.should_prune())
    return any(verdicts)


def importances(space: Space, best_first: Sequence[dict[str, Any]]) -> dict[str, float]:
    """How much each setting sets the best trials apart, by PED-ANOVA (Watanabe et al., 2023).
    That needs only their order, so pruned trials count too."""
    optuna = _optuna()
    study = optuna.create_study()
    for rank, values in enumerate(best_first):
        study.add_trial(frozen_trial(space, values, (), rank))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    is_enough = len(best_first) >= 5 and len(space) > 1
    return optuna.importance.get_param_importances(study, evaluator=evaluator) if is_enough else {}


def _optuna() -> Any:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
