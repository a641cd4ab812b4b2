"""Greedy translation after five shared examples, beside transformers' batched `generate`."""

from contextlib import chdir
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import seqmill
from benchmarks.timing import seconds_by_turns
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.corpora.splits import ParsedSplit
from seqmill.engine.plan.config.source import read_config
from seqmill.files.lines import one_line
from tests.project import run_in_process

EXPERIMENT, SENTENCES, ROUNDS = "multi30k-few-shot", 32, 1


def main() -> None:
    config = read_config(Path("config/recipes/multi30k.yaml"))
    experiments = {name: each for name, each in config["experiments"].items() if "shot" in name}
    experiments[EXPERIMENT]["prompt"]["examples"] = 5
    with TemporaryDirectory() as scratch, chdir(scratch):
        steps = ("parse", "package")
        out, plan = run_in_process(Path(scratch), config | {"experiments": experiments}, steps)
        pipeline = plan.pipelines[EXPERIMENT]
        pairs = islice(ParsedSplit(out(pipeline.job("parsed.dev")), Pair), SENTENCES)
        sources, longest = (
            [pair.source for pair in pairs],
            pipeline.variant.settings.decode.max_length,
        )
        compare(out(pipeline.model), sources, longest)


def compare(folder: Path, sources: list[str], longest: int) -> None:
    """Both take all sentences as one batch, from text to text."""
    model = seqmill.load(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder / "pretrained", padding_side="left")
    network = AutoModelForCausalLM.from_pretrained(folder / "pretrained", dtype=torch.float32)
    prompter, outputs = model.model.prompter, {}
    asked = [{"role": "user", "content": prompter.settings.user.format(source=s)} for s in sources]
    chats = [[*prompter.opening(5), message] for message in asked]

    def ours() -> None:
        model.model.eval()  # It forgets the shared tokens, so each round pays for them.
        outputs["seqmill"] = model.predict(sources, max_length=longest, batch_tokens=10**6)

    def theirs() -> None:
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        written = network.generate(**inputs, max_new_tokens=longest)[:, inputs.input_ids.shape[1] :]
        outputs["generate"] = list(
            map(one_line, tokenizer.decode(written, skip_special_tokens=True))
        )

    seconds = seconds_by_turns({"seqmill": ours, "generate": theirs}, ROUNDS)
    same = sum(map(str.__eq__, *outputs.values()))
    print(f"  {len(prompter.shared)} shared tokens; {same} of {len(sources)} outputs are the same")
    for name, taken in seconds.items():
        print(f"  {name:9} {taken / len(sources):.2f} s a sentence")
    print(f"  generate / seqmill = {seconds['generate'] / seconds['seqmill']:.2f}")
