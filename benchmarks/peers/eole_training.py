"""eole's own model, loss, optimizer and training loop, on batches that arrive on standard input.

The first line describes the task, and is answered with the parameter count. Each further line
asks for one pass over the batches. Unlike seqmill's, they are padded before the clock starts.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from eole.config.run import TrainConfig
from eole.inputters.text_utils import tensorify
from eole.models.model import get_model_class
from eole.train_single import TrainingInitializer
from eole.trainer import build_trainer
from eole.utils.optimizers import Optimizer

SPECIAL_WORDS = 4


def configure(task: dict[str, Any], work: Path) -> TrainConfig:
    words = work / "words"
    listed = "".join(f"w{index}\n" for index in range(task["words"] - SPECIAL_WORDS))
    words.write_text(listed, encoding="utf-8")
    return TrainConfig(
        src_vocab=str(words),
        share_vocab=True,
        src_vocab_size=task["words"],
        data={"unused": {"path_src": str(words), "path_tgt": str(words)}},
        report_every=10**6,
        model={
            "architecture": "transformer",
            "layers": task["layers"],
            "hidden_size": task["width"],
            "heads": task["heads"],
            "transformer_ff": task["feed_forward"],
            "add_ffnbias": True,
            "generator_bias": False,
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "embeddings": {
                "word_vec_size": task["width"],
                "position_encoding_type": "SinusoidalConcat",
            },
        },
        training={
            "optim": "adamw",
            "learning_rate": 1e-4,
            "max_grad_norm": 1.0,
            "normalization": "tokens",
            "label_smoothing": 0.1,
            "dropout": [0.1],
            "attention_dropout": [0.1],
            "param_init_method": "xavier_uniform",
            "self_attn_backend": "pytorch",
            "num_workers": 0,
        },
    )


def as_batch(pairs: list[dict[str, list[int]]], vocabs: Any) -> dict[str, Any]:
    start, end = vocabs["tgt"](["<s>", "</s>"])

    def words(ids: list[int]) -> list[int]:  # The last is seqmill's end token.
        return [max(word, SPECIAL_WORDS) for word in ids[:-1]] + [end]

    examples = [
        {
            "src": {"src_ids": words(pair["source"])},
            "tgt": {"tgt_ids": [start, *words(pair["target"])]},
            **{"cid": "unused", "cid_line_number": 0, "sco": 1.0},
        }
        for pair in pairs
    ]
    return tensorify(vocabs, [(each, 0) for each in examples], torch.device("cpu"))


def serve(answers: Any) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    task = json.loads(sys.stdin.readline())
    context = TrainingInitializer(configure(task, Path(sys.argv[1]))).initialize()
    config, vocabs = context.config, context.vocabs
    model = get_model_class(config.model).for_training(
        config.model, vocabs, config.training, metadata=None, device_id=-1
    )
    trainer = build_trainer(config, -1, model, vocabs, Optimizer.from_config(model, config))
    batches = [(as_batch(pairs, vocabs), 0) for pairs in task["batches"]]
    print(sum(parameter.numel() for parameter in model.parameters()), file=answers, flush=True)
    for _ in sys.stdin:
        trainer.train(iter(batches), train_steps=0)
        print(trainer.optim.training_step, file=answers, flush=True)


if __name__ == "__main__":
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        serve(answers)
