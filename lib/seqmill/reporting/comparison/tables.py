"""A comparison for readers and for programs. In each form, the user's text stays text."""

import json
import re
from dataclasses import asdict, astuple, dataclass

from seqmill.files.tsv import printable, tsv
from seqmill.reporting.comparison.ranking import Comparison, Row, Score
from seqmill.reporting.scores import decimals

COMPARISON_FORMAT = 1
LATEX_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    @property
    def is_text(self) -> list[bool]:
        """By column. The others hold numbers."""
        return [name in ("system", "verdict", "settings") for name in self.header]


def table_of(comparison: Comparison) -> Table:
    metric, split = comparison.metric, comparison.split
    cells = [_cells(row, comparison) for row in comparison.rows]
    header = [name for name in cells[0] if any(row[name] for row in cells)]
    rows = [[printable(row[name]) for name in header] for row in cells]
    title = f"{metric} on {comparison.corpus}, {split}"
    return Table(title, header, rows, _notes(comparison))


def _cells(row: Row, comparison: Comparison) -> dict[str, str]:
    metric, split, p_value = comparison.metric, comparison.split, row.corrected_p_value
    digits = decimals(metric)
    of_all = f" of {row.seeds + row.unfinished_seeds}" if row.unfinished_seeds else ""
    return {
        "system": row.label or row.name,
        "seeds": f"{row.seeds}{of_all}",
        "dev": "" if row.dev is None or split == "dev" else f"{row.dev:.{digits}f}",
        f"{split} {metric}": _shown(row.scores[metric], digits),
        "difference": "" if row.difference is None else f"{row.difference:+.{digits}f}",
        "p": "" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}",
        "verdict": row.verdict if len(comparison.rows) > 1 else "",
        "settings": "; ".join(f"{key}={value or 'null'}" for key, value in row.settings.items()),
    }


def _shown(score: Score, digits: int) -> str:
    spread = "" if score.spread is None else f" ±{score.spread:.{digits}f}"
    return f"{score.value:.{digits}f}{spread} [{score.low:.{digits}f}, {score.high:.{digits}f}]"


def _notes(comparison: Comparison) -> list[str]:
    rivals, has_seeds = len(comparison.rows) - 1, any(row.seeds > 1 for row in comparison.rows)
    notes = ["Brackets hold the 95% interval over test items."]
    if has_seeds:
        notes.append("Scores are means over seeds, and ± is their standard deviation.")
    if rivals:
        corrected = f", with Holm's correction for {rivals} comparisons" * (rivals > 1)
        has_dev = any(row.dev is not None for row in comparison.rows)
        unranked = "Dev sets differ: no ranking." if has_dev else "There is no dev set to rank on."
        notes += [
            "Rows are ranked on dev." if comparison.is_ranked else unranked,
            f"p is of a paired, two-sided test against the baseline{corrected}.",
        ]
        baseline = next(row for row in comparison.rows if row.name == comparison.baseline)
        if baseline.seeds == 1 and sum(row.seeds == 1 for row in comparison.rows) > 1:
            notes.append("Between single seeds, p does not cover the luck of training.")
    if comparison.split == "dev":
        notes.append("Dev also chose the checkpoints, so it flatters.")
    return notes


def as_markdown(comparisons: list[Comparison]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(_markdown, cells)) + " |\n"

    blocks = []
    for table in map(table_of, comparisons):
        rule = "|" + "".join("---|" if is_text else "---:|" for is_text in table.is_text) + "\n"
        body = line(table.header) + rule + "".join(map(line, table.rows))
        blocks.append(f"**{_markdown(table.title)}**\n\n{body}\n{' '.join(table.notes)}\n")
    return "\n".join(blocks)


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*|~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;")


def as_latex(comparisons: list[Comparison]) -> str:
    """For the package booktabs."""

    def line(cells: list[str]) -> str:
        # The braces keep a leading `[` or `*` from being read as an argument of `\\`.
        escaped = " & ".join(cell.translate(LATEX_ESCAPES) for cell in cells)
        return "{}" * escaped.startswith(("[", "*")) + escaped + r" \\"

    blocks = []
    for table in map(table_of, comparisons):
        columns = "".join("l" if is_text else "r" for is_text in table.is_text)
        caption = " ".join([f"{table.title}.", *table.notes]).translate(LATEX_ESCAPES)
        lines = [r"\begin{table}", r"\centering", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        lines += [line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"]
        lines += [r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}"]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def as_tsv(comparisons: list[Comparison]) -> str:
    """One row per system and metric. The test's columns are filled for the metric it was on."""
    header = "corpus split system seeds metric value low high spread dev difference p_value"
    rows = [[*header.split(), "corrected_p_value", "verdict", "settings"]]
    for comparison in comparisons:
        for row in comparison.rows:
            test = [row.dev, row.difference, row.p_value, row.corrected_p_value, row.verdict]
            settings = "; ".join(f"{key}={value}" for key, value in row.settings.items())
            for metric, score in row.scores.items():
                values = [comparison.corpus, comparison.split, row.name, row.seeds, metric]
                values += [*astuple(score), *(test if metric == comparison.metric else [None] * 5)]
                rows.append([*map(_plain, values), settings])
    return tsv(rows)


def _plain(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def as_json(comparisons: list[Comparison]) -> str:
    plain = {"format": COMPARISON_FORMAT, "comparisons": list(map(asdict, comparisons))}
    return json.dumps(plain, indent=1, ensure_ascii=False) + "\n"
