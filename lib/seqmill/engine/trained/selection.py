"""Model selection by a metric such as BLEU or WER, for which dev is decoded during training."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from seqmill.data.corpora.splits import ParsedSplit
from seqmill.data.dataset import Dataset
from seqmill.data.part import Assets
from seqmill.errors import UserError, did_you_mean
from seqmill.families.family import FALLING_NAME, Family, FamilySettings
from seqmill.files.atomic import write_text
from seqmill.models.model import Model
from seqmill.scoring.own_metrics import OwnMetric
from seqmill.search.search import spread_over
from seqmill.training.process_group import ProcessGroup
from seqmill.training.state import Criterion, Pause


def criterion_by_decoding(
    family: Family,
    settings: FamilySettings,
    assets: Assets,
    parsed: Path,
    examples: Dataset,
    group: ProcessGroup,
    own_metric: str | None,
) -> Criterion:
    """`parsed` and `examples` are the dev split. `own_metric` is the user's `module:name`."""
    name, metric = settings.train.select_by, OwnMetric(own_metric) if own_metric else None
    is_lower_better = metric.lower_is_better if metric else family.is_lower_better(name)
    if metric and not is_lower_better and FALLING_NAME.search(name):
        raise UserError(
            f"`train.select_by`: the epoch with the highest `{name}` would be kept. Make the "
            "metric an `extend.Metric` with `lower_is_better = True`, or give it another name."
        )
    settings = family.with_selection_decode(settings)
    chosen = spread_over(len(examples), settings.train.select_items)
    sample = [(n, item) for n, item in enumerate(ParsedSplit(parsed, family.item)) if n in chosen]

    def score(model: Model, pause: Pause) -> float:
        """Decode and score the sample, as the `decode` and `score` steps would. Each process
        decodes its share, and all of them get the same score."""
        mine = sample[group.rank :: group.size]
        search = family.build_search(model, settings, assets)
        vars(search)["between_batches"] = partial(pause, True)
        outputs = list(search.run(examples[number] for number, _ in mine))
        while pause(False):  # Other processes may have more batches.
            pass
        shares = group.gather(
            [search.files(*entry, output) for entry, output in zip(mine, outputs, strict=True)]
        )
        files = defaultdict(list)
        for place in range(len(sample)):
            for suffix, text in shares[place % len(shares)][place // len(shares)].items():
                files[suffix].append(text)

        items, texts = [item for _, item in sample], [line[:-1] for line in files["hyp"]]
        if metric:
            return metric.value(texts, items)
        if name in family.task.quick_scores and family.scorer == family.task.scorer:
            return resolve_name(str(family.task.quick_scorer))(texts, items, settings)[name]
        with TemporaryDirectory() as folder:
            decoded = Path(folder)
            for suffix, lines in files.items():
                write_text(decoded / suffix, "".join(lines))
            scores = family.score_outputs(items, decoded, settings, assets, decoded)
        if name not in scores:
            known = did_you_mean(name, [*family.statistics, *scores])
            raise UserError(f"`train.select_by`: there is no statistic or score `{name}`. {known}")
        return scores[name]["value"]

    # If planning could not check the metric, try it before training, so that it fails early.
    is_checked = family.score_names is not None and not metric
    return Criterion(name, is_lower_better, score, needs_trial=not is_checked)
