"""The report's page: one section for each test set."""

from base64 import b64encode
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from seqmill.plan.plan import Plan
from seqmill.reporting.comparison.ranking import by_test_set, compare_systems
from seqmill.reporting.comparison.systems import System, gather_systems
from seqmill.reporting.comparison.tables import tables_of
from seqmill.reporting.report.curves import COLOURS, colours_of, draw_curves
from seqmill.reporting.report.data import accounts, left_out, side_by_side
from seqmill.reporting.scores import decimals, fresh_scores
from seqmill.store.freshness import Freshness


def render(plan: Plan, store: Freshness, notices: list[str]) -> str:
    systems = gather_systems(plan.pipelines.values(), store)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files(__package__).joinpath("template.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        sections=[_section(group, split, store) for split, group in by_test_set(systems, None)],
        notices=[notice[0].upper() + notice[1:] for notice in notices],
        unfinished=[system.name for system in systems if not system.pipelines],
    )


def _section(systems: list[System], split: str, store: Freshness) -> dict[str, Any]:
    comparison = compare_systems(systems, split, baseline=systems[0])
    ranks = {row.name: rank for rank, row in enumerate(comparison.rows)}
    # Where there are too many to draw: the baseline, and those that are best on dev.
    shown = [systems[0], *sorted(systems[1:], key=lambda each: ranks[each.name])][: len(COLOURS)]
    score = fresh_scores(systems[0].pipelines[0], store)[split][comparison.metric]
    digits = decimals(comparison.metric)
    return {
        "table": tables_of([comparison])[0],
        "baselines": {name: f"{v:.{digits}f}" for name, v in score.get("baselines", {}).items()},
        "colours": colours_of(shown),
        "curves": b64encode(draw_curves(shown, store)).decode(),
        "accounts": accounts(systems, store),
        "left_out": left_out(shown, store),
        "outputs": side_by_side(shown, split, store),
    }
