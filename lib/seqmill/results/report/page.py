"""The report's page: one section for each group of systems that can be compared."""

import secrets
from collections import defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from itertools import islice
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.code.fingerprints import git_commit
from seqmill.engine.store.code.release import this_release
from seqmill.engine.store.freshness import Freshness
from seqmill.errors import UserError
from seqmill.results.compare.ranking import by_test_set
from seqmill.results.compare.systems import (
    System,
    gather_systems,
    metrics_of,
    mixed_scorers_of,
    system_name,
)
from seqmill.results.report.confusions import confusion_matrix
from seqmill.results.report.curves import MOST_SEEDS, learning_curves, outline
from seqmill.results.report.data import accounts, unused_in_training
from seqmill.results.report.outputs import MOST_SYSTEMS, outputs_side_by_side
from seqmill.results.report.scores import ScoreTable, by_scorer, score_table
from seqmill.results.report.studies import studies
from seqmill.tasks.outputs import PROMPT_FILE
from seqmill.wording import counted


def render(plan: Plan, store: Freshness, notices: list[str], failures: dict[str, str]) -> str:
    systems = gather_systems(plan.pipelines.values(), store)
    groups, mixed = _tables_by_baseline(systems)
    test_sets = sum(map(len, groups))
    sections = [_section(tables, test_sets, store) for tables in groups]
    commit = git_commit()
    jinja = Environment(
        loader=FunctionLoader(_own_file),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    jinja.filters |= {"counted": counted, "number": "{:,}".format, "outline": outline}
    return jinja.get_template("template.html").render(
        sections=sections,
        studies=studies(plan, store),
        notices=[notice[0].upper() + notice[1:] for notice in notices],
        mixed_scorers=mixed,
        failures=_variants_by_failure(failures),
        unfinished=_unfinished(plan, systems, failures),
        unscored=[each.title for each in systems if each.pipelines and not each.scored],
        written=datetime.now(UTC).astimezone(),
        release=this_release(),
        commit=commit,
        other_commits=[each for each in _commits_of_trainings(systems, store) if each != commit],
        most_seeds=MOST_SEEDS,
        # Only scripts that carry this token may run, which no text of the user's can know.
        nonce=secrets.token_urlsafe(),
        style=Markup(_own_file("report.css")),
        scripts=list(map(Markup, _scripts(any(each["curves"] for each in sections)))),
    )


def _own_file(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _scripts(has_curves: bool) -> list[str]:
    """Plotly takes 5 MB, so it comes last, and only if there are curves to draw."""
    if not has_curves:
        return [_own_file("outputs.js")]
    from plotly.offline import get_plotlyjs

    return [_own_file("outputs.js"), get_plotlyjs(), _own_file("curves.js")]


def _tables_by_baseline(systems: list[System]) -> tuple[list[list[ScoreTable]], list[str]]:
    """A table for each test set and scorer, and why some scores are apart or left out. Dev has a
    table only for systems that have no other split."""
    on_split = defaultdict(list)
    for system in systems:
        for split in [name for name in system.scored if name != "dev"] or system.scored:
            on_split[split].append(system)
    tables, mixed = defaultdict(list), list[str]()
    for split, having in on_split.items():
        for _, group in by_test_set(having, split):
            metrics = metrics_of(group, split)
            faults = (mixed_scorers_of(group, split, metric) for metric in metrics)
            mixed += islice(filter(None, faults), 1)
            for alike in by_scorer(group, split, metrics[0]):
                tables[alike[0]].append(score_table(alike, split))
    return [tables[system] for system in systems if system in tables], list(dict.fromkeys(mixed))


def _section(tables: list[ScoreTable], test_sets: int, store: Freshness) -> dict[str, Any]:
    systems = list(dict.fromkeys(system for table in tables for system in table.ranked))
    return {
        "corpus": systems[0].pipelines[0].variant.corpus.name,
        "systems": len(systems),
        "tables": tables,
        "curves": learning_curves(systems, store),
        "analyses": [_analysis(table, test_sets, store) for table in tables],
        "accounts": accounts(systems, store),
        "unused": unused_in_training(systems[:MOST_SYSTEMS], store),
    }


def _analysis(table: ScoreTable, test_sets: int, store: Freshness) -> dict[str, Any]:
    split, outputs, why_not = table.split, None, ""
    try:
        outputs = outputs_side_by_side(table.ranked, split, test_sets, store)
    except (UserError, OSError) as error:  # The scores are worth showing without the outputs.
        why_not = str(error)
    matrices = [confusion_matrix(each, split, store) for each in table.ranked[:MOST_SYSTEMS]]
    return {
        "split": split,
        "outputs": outputs,
        "why_not": why_not,
        "prompts": _prompts(table.ranked[:MOST_SYSTEMS], split, store),
        "matrices": list(filter(None, matrices)),
        "without_matrix": max(0, len(table.ranked) - MOST_SYSTEMS),
    }


def _prompts(systems: list[System], split: str, store: Freshness) -> dict[str, str]:
    outs = {
        each.title: store.folder(each.pipelines[0].decoded[split].address).out for each in systems
    }
    paths = {title: out / PROMPT_FILE for title, out in outs.items()}
    return {title: path.read_text("utf-8") for title, path in paths.items() if path.is_file()}


def _variants_by_failure(failures: dict[str, str]) -> dict[str, list[str]]:
    variants = defaultdict(list)
    for name, failure in failures.items():
        variants[failure].append(name)
    return variants


def _unfinished(plan: Plan, systems: list[System], failures: dict[str, str]) -> list[str]:
    """The variants that are yet to run. A system with no result at all stands for its seeds."""
    finished = {pipeline.variant.name for system in systems for pipeline in system.pipelines}
    started = {system.name for system in systems if system.pipelines}
    started |= {system_name(plan.pipelines[name].variant) for name in failures}
    names = (
        name if (system := system_name(pipeline.variant)) in started else system
        for name, pipeline in plan.pipelines.items()
        if name not in finished and name not in failures and not pipeline.suggestion
    )
    return list(dict.fromkeys([*names, *plan.undecided]))


def _commits_of_trainings(systems: list[System], store: Freshness) -> list[str]:
    jobs = (job for system in systems for seed in system.pipelines for job in seed.trainings)
    specs = (store.folder(job.address).last_spec() for job in dict.fromkeys(jobs))
    return list(dict.fromkeys(spec.commit for spec in specs if spec and spec.commit))
