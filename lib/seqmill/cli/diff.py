"""`seqmill diff`."""

from pathlib import Path
from typing import Annotated

import typer

from seqmill.cli.compare import listed
from seqmill.cli.config import ConfigOption, OverridesOption, project_of
from seqmill.engine.plan.config.variant import BEST
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError, did_you_mean
from seqmill.results.compare.differences import Differences, metric_for_items
from seqmill.results.compare.items import item_scores_of, items_of, outputs_of, score_outside
from seqmill.results.compare.printing import print_differences
from seqmill.results.compare.seeds import Pairing
from seqmill.results.compare.selection import on_member, shared_split
from seqmill.results.compare.systems import System, gather_systems, mixed_scorers_of, system_name
from seqmill.results.scores import shown_overlap
from seqmill.results.status import status_notices
from seqmill.results.terminal import say

SystemArgument = Annotated[
    str, typer.Argument(help="An experiment, a variant of a sweep, or a file of outputs.")
]


def diff(
    first: SystemArgument,
    second: SystemArgument,
    splits: Annotated[list[str] | None, typer.Option("--split", help="By default, test.")] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric", help="What ranks the items. By default chrF, or else the task's first."
        ),
    ] = None,
    top: Annotated[
        int, typer.Option("--top", "-n", min=0, help="How many items to list in each direction.")
    ] = 10,
    configfile: ConfigOption = None,
    config: OverridesOption = None,
) -> None:
    split, metric = _at_most_one("--split", splits), _at_most_one("--metric", metrics)
    plan = project_of(configfile, config).plan()
    store = Freshness(plan.results)
    pair, split = _on_one_corpus([_systems_called(n, plan, store) for n in (first, second)], split)
    experiments = [system for system in pair if system.pipelines]
    if not experiments:
        raise UserError("one of the two must be an experiment, which supplies the references")
    variants = [system.pipelines[0].variant for system in experiments]
    for notice in status_notices(plan, [variant.name for variant in variants], store):
        say(notice)
    split = shared_split(experiments, split)
    for system in pair:
        if not system.pipelines:
            score_outside(system, experiments[0], split, store)
        elif len(system.pipelines) > 1:
            say(f"`{system.name}` has several seeds. This is `{system.pipelines[0].variant.name}`.")
    if Pairing(pair[1], pair[0]).needs_seeds:
        say(
            "these counts are no verdict, as another seed may reverse them. For one, give the "
            "experiments `seeds: 3` and run `seqmill compare`."
        )

    scores = [item_scores_of(system, split, store) for system in pair]
    metric = metric_for_items(metric, *scores)
    if fault := mixed_scorers_of(pair, split, metric):
        raise UserError(fault)
    for system in pair:
        if system.scored[split].may_be_leaked:
            overlap = shown_overlap(system.scored[split].overlap)
            say(f"{overlap} of the items of `{split}` are in the training data of `{system.name}`")
    lower_is_better = metric in pair[0].scored[split].lower_is_better
    print_differences(
        f"{variants[0].corpus.name}, {split}",
        [first, second],
        list(items_of(experiments[0].pipelines[0], split, store)),
        [outputs_of(system, split, store) for system in pair],
        Differences.of(metric, scores[0][metric], scores[1][metric], lower_is_better),
        top,
    )


def _at_most_one(option: str, values: list[str] | None) -> str | None:
    """`seqmill compare` takes several, so a user may well give several here too."""
    names = listed(values)
    if len(names) > 1:
        raise UserError(
            f"`seqmill diff` takes only one `{option}`. Run it for each of {', '.join(names)}."
        )
    return names[0] if names else None


def _on_one_corpus(sides: list[list[System]], split: str | None) -> tuple[list[System], str | None]:
    """A mixture is a system on each of its corpora. The other side, or the split, says which."""
    kept, splits = on_member([each for side in sides for each in side], [split] if split else [])
    given = {side[0].corpus for side in sides if len(side) == 1} - {""}
    pair = []
    for side in sides:
        fitting = [each for each in side if each in kept and (not given or each.corpus in given)]
        if len(side) > 1 and len(fitting) != 1:
            example = f"{side[0].corpus}.{split or 'test'}"
            raise UserError(f"`{side[0].name}` mixes corpora. Name one, as in `--split {example}`.")
        pair.append(fitting[0] if len(side) > 1 else side[0])
    return pair, next(iter(splits), None)


def _systems_called(name: str, plan: Plan, store: Freshness) -> list[System]:
    """A file of outputs gives a system that has yet to be scored."""
    if name.endswith(f"/{BEST}") and name.partition("/")[0] in plan.config.experiments:
        name = system_name(plan.best(name.partition("/")[0]).variant)
    every = plan.pipelines.values()
    pipelines = [each for each in every if name in (each.variant.name, system_name(each.variant))]
    if not pipelines and name in plan.config.experiments:
        if name in plan.undecided:
            raise UserError(plan.undecided[name].explain(name))
        variants = dict.fromkeys(system_name(each.variant) for each in plan.of_targets([name]))
        raise UserError(
            f"`{name}` is a sweep over {len(variants)} systems. Name one of them, such as "
            f"`{next(iter(variants))}`."
        )
    if not pipelines and Path(name).exists():
        return [System(name)]
    if not pipelines:
        known = {system_name(each.variant) for each in every}
        raise UserError(f"`{name}` is no experiment and no file. {did_you_mean(name, known)}")
    if not (systems := [each for each in gather_systems(pipelines, store) if each.scored]):
        raise UserError(f"`{name}` has no fresh scores. See `seqmill status`.")
    return systems
