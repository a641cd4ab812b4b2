"""docs/families.md, from the table of features that planning reads."""

from seqmill.families import RUNNABLE_FAMILIES
from seqmill.families.features import FEATURES

INTRODUCTION = """# Families and features

Every family has every feature that has a meaning for its task. The family `huggingface` is listed
once for each task, and an experiment's corpus decides which applies. `make reference` generates
this page.
"""
NO_MEANING = "Asking for a feature that has no meaning is an error, which gives the reason:"


def families_page() -> str:
    rows = [["Family", "Task", *FEATURES.values()]]
    for name, family in RUNNABLE_FAMILIES.items():
        cells = ("no meaning" if key in family.task.meaningless else "yes" for key in FEATURES)
        rows.append([f"`{name}`", family.task.name, *cells])
    rows.insert(1, ["---"] * len(rows[0]))
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)

    tasks: dict[tuple[str, str], dict[str, None]] = {}
    for family in RUNNABLE_FAMILIES.values():
        for feature in family.task.meaningless.items():
            tasks.setdefault(feature, {})[family.task.name] = None
    reasons = "".join(
        f"- {FEATURES[key]}, in {', '.join(names)}: {reason}.\n"
        for (key, reason), names in tasks.items()
    )
    return f"{INTRODUCTION}\n{table}\n{NO_MEANING}\n\n{reasons}"
