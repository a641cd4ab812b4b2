"""docs/families.md, from the table of features that planning reads."""

from seqmill.families import RUNNABLE_FAMILIES
from seqmill.families.family import Family
from seqmill.families.features import FEATURES
from seqmill.tasks.speech_translation import SpeechTranslation

INTRODUCTION = """# Families and features

Every family has every feature that has a meaning for its task. `conformer` and `huggingface` are
listed once for each task, and an experiment's corpus and `task` decide which applies.
`make reference` generates this page.
"""
NO_MEANING = "Asking for a feature that has no meaning is an error, which gives the reason:"


def _task_of(family: type[Family]) -> str:
    return "speech translation" if family.task is SpeechTranslation else family.task.name


def families_page() -> str:
    rows = [["Family", "Task", *FEATURES.values()]]
    for name, family in RUNNABLE_FAMILIES.items():
        cells = ("no meaning" if key in family.task.meaningless else "yes" for key in FEATURES)
        rows.append([f"`{name}`", _task_of(family), *cells])
    rows.insert(1, ["---"] * len(rows[0]))
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)

    tasks: dict[tuple[str, str], dict[str, None]] = {}
    for family in RUNNABLE_FAMILIES.values():
        for feature in family.task.meaningless.items():
            tasks.setdefault(feature, {})[_task_of(family)] = None
    reasons = "".join(
        f"- {FEATURES[key]}, in {', '.join(names)}: {reason}.\n"
        for (key, reason), names in tasks.items()
    )
    return f"{INTRODUCTION}\n{table}\n{NO_MEANING}\n\n{reasons}"
