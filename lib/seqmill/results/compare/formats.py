"""A comparison as Markdown, LaTeX, TSV or JSON. In each, the user's text stays text."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple
from itertools import groupby
from typing import Any

from seqmill.files.tsv import tsv
from seqmill.results.compare.ranking import Comparison, Row
from seqmill.results.compare.tables import Cell, Column, Table, tables_of

COMPARISON_FORMAT = 1
JSON_FIELDS = ("corpus", "split", "metric", "baseline", "is_ranked")
SCORE_FIELDS = ("corpus", "split", "system", "seeds", "metric", "value", "low", "high", "spread")
TEST_FIELDS = ("dev", "difference", "p_value", "corrected_p_value", "verdict")
TSV_FIELDS = (*SCORE_FIELDS, *TEST_FIELDS, "settings")
LATEX_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "–": "--", "≥": r"$\geq$"}
    | {"†": r"$\dagger$", "‡": r"$\ddagger$"}
)


def as_markdown(comparisons: list[Comparison]) -> str:
    return "\n".join(map(_markdown_table, tables_of(comparisons)))


def _markdown_table(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cells) + " |\n"

    header = line(_markdown(f"{each.group} {each.name}".lstrip()) for each in table.columns)
    rule = "|" + "".join("---|" if each.is_text else "---:|" for each in table.columns) + "\n"
    rows = zip(*(column.cells for column in table.columns), strict=True)
    body = "".join(line(map(_markdown_cell, row)) for row in rows)
    notes = [" ".join(table.notes), "; ".join(table.signatures)]
    paragraphs = "".join(f"\n{_markdown(note)}\n" for note in notes if note)
    return f"**{_markdown(table.title)}**\n\n{header}{rule}{body}{paragraphs}"


def _markdown_cell(cell: Cell) -> str:
    text = f"**{_markdown(cell.text)}**" if cell.is_best else _markdown(cell.text)
    return " ".join(filter(None, [text + cell.mark, cell.spread, cell.interval]))


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*|~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;")


def as_latex(comparisons: list[Comparison]) -> str:
    """It needs the package booktabs, and no other."""
    return "\n".join(map(_latex_table, tables_of(comparisons, for_paper=True)))


def _latex_table(table: Table) -> str:
    columns = table.columns
    caption = " ".join([f"{table.title}.", *table.notes])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\begin{{tabular}}{{{''.join('l' if each.is_text else 'r' for each in columns)}}}",
        r"\toprule",
        *_latex_groups(columns),
        _latex_row(
            _latex(each.name) if each.is_text else _centred(each.name, 1) for each in columns
        ),
        r"\midrule",
        *map(_latex_row, zip(*map(_latex_cells, columns), strict=True)),
        r"\bottomrule",
        r"\end{tabular}" + r"\par\smallskip" * bool(table.signatures),
    ]
    for signature in table.signatures:
        breakable = _latex(signature).replace(r"\textbar{}", r"\textbar\allowbreak{}")
        lines.append(rf"{{\scriptsize {breakable}\par}}")
    return "\n".join([*lines, rf"\caption{{{_latex(caption)}}}", r"\end{table}"]) + "\n"


def _latex_groups(columns: list[Column]) -> list[str]:
    """The row of headings that span several columns, and the rules below them."""
    headings, rules, start = [], [], 1
    for group, members in groupby(column.group for column in columns):
        span = len(list(members))
        headings += [_centred(group, span)] if group else [""] * span
        rules += [rf"\cmidrule(lr){{{start}-{start + span - 1}}}"] * bool(group)
        start += span
    return [_latex_row(headings), " ".join(rules)] if rules else []


def _latex_cells(column: Column) -> Iterator[str]:
    """A cell without a spread leaves room for one, so that the scores line up."""
    widest_spread = max((cell.spread for cell in column.cells), key=len)
    for cell in column.cells:
        text = _latex(cell.text)
        if not column.is_text:
            text = text.replace("-", "$-$", 1) if cell.text.startswith("-") else text
        if cell.is_best:
            text = rf"\textbf{{{text}}}"
        if cell.spread:
            text += _small(cell.spread)
        elif widest_spread:
            text += rf"\hphantom{{{_small(widest_spread)}}}"
        if cell.interval:
            text += _small(cell.interval)
        if cell.mark:
            text += rf"\rlap{{\textsuperscript{{{_latex(cell.mark)}}}}}"
        yield text


def _small(text: str) -> str:
    return rf"{{\scriptsize\,{_latex(text)}}}"


def _centred(text: str, span: int) -> str:
    return rf"\multicolumn{{{span}}}{{c}}{{{_latex(text)}}}"


def _latex_row(cells: Iterable[str]) -> str:
    row = " & ".join(cells)
    # The braces keep a leading `[` or `*` from being read as an argument of the `\\` before it.
    return "{}" * row.startswith(("[", "*")) + row + r" \\"


def _latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-\0", text).translate(LATEX_ESCAPES).replace("\0", "{}")


def as_tsv(comparisons: list[Comparison]) -> str:
    """One row per system and metric. The test's columns are filled for the metrics asked for.
    With `--by`, there is a row for each bucket instead, and two more columns. If any system
    has an overlap with its training data, that is a further column."""
    last = ["overlap"] * any(comparison.may_be_leaked for comparison in comparisons)
    if any(comparison.by for comparison in comparisons):
        rows = [
            [*_tsv_row(comparison, row, comparison.metric, row), bucket.name, str(bucket.items)]
            + [_plain(row.overlap)] * len(last)
            for comparison in comparisons
            for bucket in comparison.buckets
            for row in bucket.rows
        ]
        return tsv([[*TSV_FIELDS, "bucket", "items", *last], *rows])
    every = [(comparison, row) for comparison in comparisons for row in comparison.rows]
    tests = {(each.corpus, each.split, row.name, each.metric): row for each, row in every}
    systems: dict[tuple[str, str, str], tuple[Comparison, Row]] = {}
    for each, row in every:
        systems.setdefault((each.corpus, each.split, row.name), (each, row))
    rows = [
        _tsv_row(comparison, row, metric, tests.get((*key, metric)))
        + [_plain(row.overlap)] * len(last)
        for key, (comparison, row) in systems.items()
        for metric in row.scores
    ]
    return tsv([[*TSV_FIELDS, *last], *rows])


def _tsv_row(comparison: Comparison, row: Row, metric: str, test: Row | None) -> list[str]:
    values = [comparison.corpus, comparison.split, row.name, row.seeds, metric]
    values += astuple(row.scores[metric])
    values += [getattr(test, name) if test else None for name in TEST_FIELDS]
    settings = "; ".join(f"{key}={value}" for key, value in row.settings.items())
    return [*map(_plain, values), settings]


def _plain(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def as_json(comparisons: list[Comparison]) -> str:
    plain = {"format": COMPARISON_FORMAT, "comparisons": list(map(_json_fields, comparisons))}
    return json.dumps(plain, indent=1, ensure_ascii=False) + "\n"


def _json_fields(comparison: Comparison) -> dict[str, Any]:
    fields = {name: getattr(comparison, name) for name in JSON_FIELDS}
    fields["rows"] = list(map(asdict, comparison.rows))
    if comparison.by:
        fields |= {"by": comparison.by, "buckets": list(map(asdict, comparison.buckets))}
    return fields
