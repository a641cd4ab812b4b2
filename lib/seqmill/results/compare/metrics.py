"""How papers spell the built-in metrics."""

SPELLINGS = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "ter": "TER",
    "wer": "WER",
    "cer": "CER",
    "bits_per_char": "Bits/char",
    "bits_saved": "Bits saved",
    "distinct_1": "Distinct-1",
    "distinct_2": "Distinct-2",
    "root_accuracy": "Accuracy",
    "root_binary_accuracy": "Binary accuracy",
    "all_accuracy": "Phrase accuracy",
    "all_binary_accuracy": "Binary phrase accuracy",
}
# A single utterance is scored by its number of errors. By its rate, the shortest would always lead.
ERROR_COUNTS = {"wer": "word errors", "cer": "character errors"}
RIGHT_OR_WRONG = ("root_accuracy", "root_binary_accuracy")


def spelled(metric: str) -> str:
    return SPELLINGS.get(metric, metric)


def with_direction(metric: str, lower_is_better: bool) -> str:
    return f"{spelled(metric)} {'↓' if lower_is_better else '↑'}"


def metric_called(name: str, known: set[str]) -> str:
    """The metric that a user means by `name`, which may be spelled as the tables spell it."""
    if name in known:
        return name
    return next((each for each in known if spelled(each).lower() == name.lower()), name)
