"""One training step of each pretrained recipe, beside transformers' Trainer on the same batches.

Both train all layers, with gradient clipping and AdamW. Trainer is given ready-made batches, while
seqmill reads and collates its own and computes Whisper's features.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers

from benchmarks.recipes import RecipeRun
from seqmill.data.dataset import Dataset
from seqmill.data.views.waveforms import waveform_of
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer


class Interleaving(transformers.TrainerCallback):
    """After each step of transformers' Trainer, runs our steps on the same batch."""

    def __init__(self, ours: dict[str, Callable[[int], None]]) -> None:
        self._ours = ours
        self.seconds: dict[str, list[float]] = {name: [] for name in ("theirs", *ours)}

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.process_time()

    def on_step_end(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        self.seconds["theirs"].append(time.process_time() - self._started)
        for name, step in self._ours.items():
            started = time.process_time()
            step(state.global_step - 1)
            self.seconds[name].append(time.process_time() - started)


def our_trainer(run: RecipeRun, settings: Any, work: Path) -> Trainer:
    family = run.pipeline.variant.family
    assets = {name: run.out(name) for name in family.preparations(settings)}
    splits = (Dataset(run.out(f"encoded.{split}")) for split in ("train", "dev"))
    build = partial(family.build_model, settings, assets)
    return Trainer(build, settings.train, *splits, work, torch.device("cpu"), ProcessGroup())


def our_step(trainer: Trainer, batches: list[Any], index: int) -> None:
    """Reading, collation (with Whisper's features), both passes, clipping and AdamW."""
    batches[index].collated = trainer.train_feed.collate(batches[index].examples, epoch=0)
    trainer.update([batches[index]], trainer.settings.learning_rate)


def their_batch(model: Any, examples: list[Any], task: str) -> dict[str, torch.Tensor]:
    if task == "translation":
        return model.collate(examples)[0]
    if task == "classification":
        [texts], labels = model.collate(examples)
        return {**texts, "labels": labels}
    model.tokenizer.set_prefix_tokens("en", "transcribe")
    texts = [model.tokenizer.decode(example["labels"]) for example in examples]
    tokens = model.tokenizer(texts, padding=True, return_tensors="pt")
    waveforms = list(map(waveform_of, examples))
    features = model.extractor(waveforms, sampling_rate=16000, return_tensors="pt")
    return {
        **features,
        "labels": tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:],
    }


def compare(recipe: str, experiment: str, auto_class: Any, steps: int, work: Path) -> None:
    run = RecipeRun(recipe, experiment)
    settings, task = run.pipeline.variant.settings, run.pipeline.variant.family.task.name
    settings = settings.model_copy(
        update={"train": settings.train.model_copy(update={"freeze": ()})}
    )
    trainers = {"seqmill": our_trainer(run, settings, work)}
    if task == "recognition":
        padded = settings.model.model_copy(update={"real_length": False})
        padded_settings = settings.model_copy(update={"model": padded})
        trainers["seqmill, padded to 30 s"] = our_trainer(run, padded_settings, work)

    model, data = trainers["seqmill"].model, Dataset(run.out("encoded.train"))
    updates = trainers["seqmill"].train_feed.updates(0, 0, threads=0)
    batches = [update[0] for update in islice(updates, steps + 1)]  # The first one warms up.
    ready = [their_batch(model, [data[i] for i in batch.examples], task) for batch in batches]
    turns = Interleaving(
        {name: partial(our_step, each, batches) for name, each in trainers.items()}
    )
    arguments = transformers.TrainingArguments(
        work,
        per_device_train_batch_size=1,  # Each item of the data set is a whole batch.
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        num_train_epochs=1,
        learning_rate=settings.train.learning_rate,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    options = {"num_labels": len(model.classes.names)} if task == "classification" else {}
    network = auto_class.from_pretrained(run.out("pretrained"), **options)
    theirs = transformers.Trainer(
        network, arguments, lambda items: items[0], train_dataset=ready, callbacks=[turns]
    )
    theirs.remove_callback(transformers.PrinterCallback)
    theirs.train()

    mean = {name: sum(seconds[1:]) / steps for name, seconds in turns.seconds.items()}
    length = sum(each.size for each in batches[1:]) / sum(
        len(each.examples) for each in batches[1:]
    )
    print(f"{experiment}: {steps} batches, {length:.0f} {model.length_unit} an example")
    print(f"  {'transformers':24} {mean['theirs']:6.2f} CPU s a step")
    for name in trainers:
        print(f"  {name:24} {mean[name]:6.2f}, a ratio of {mean[name] / mean['theirs']:.2f}")


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for case in (
        ("multi30k", "multi30k-t5", transformers.AutoModelForSeq2SeqLM, 8),
        ("sst", "sst-distilbert", transformers.AutoModelForSequenceClassification, 8),
        ("an4", "an4-whisper/train.seed=1", transformers.AutoModelForSpeechSeq2Seq, 3),
    ):
        with TemporaryDirectory() as work:
            compare(*case, Path(work))
