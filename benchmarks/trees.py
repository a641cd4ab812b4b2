"""Tree-LSTM training on the treebank: seqmill, plain recursion and pytorch-tree-lstm.

Each takes whole steps on the same batches: collation, both passes with dropout, and Adagrad with
sparse updates. The sizes are those of config/recipes/sst.yaml. The word vectors are random.

pytorch-tree-lstm has a child-sum cell, which needs as many multiplications on binary trees, and no
dropout inside the cell. Its evaluation order is prepared beforehand, and is not timed.
"""

import subprocess
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.multi30k import first_batches, updates_on
from benchmarks.peers.tree_lstm import import_treelstm
from benchmarks.timing import seconds_by_turns
from seqmill.data.dataset import Dataset, Example
from seqmill.engine.plan.config.source import read_config
from seqmill.engine.plan.plan import Plan
from seqmill.engine.store.folder import JobFolder, results_folder
from seqmill.files.atomic import write_json
from seqmill.models.tree_lstm import TreeLstm
from seqmill.training.process_group import ProcessGroup
from seqmill.training.trainer import Trainer

RECIPE, EXPERIMENT = Path("config/recipes/sst.yaml"), "sst-tree-lstm"
BATCHES, ROUNDS = 2, 5

LossOf = Callable[[list], Tensor]


def recipe_trainer(work: Path) -> tuple[Trainer, Dataset]:
    config = read_config(RECIPE)
    config["experiments"][EXPERIMENT] |= {"vectors": None, "words": {"min_count": 1}, "sweep": {}}
    write_json(work / "config.json", config)
    pipeline = Plan(config, results_folder()).pipelines[EXPERIMENT]
    names = ("classes", "vocabulary", "encoded.train", "encoded.dev")
    jobs = {name: JobFolder.at(results_folder(), pipeline.job(name).address) for name in names}
    if missing := [str(job.done) for job in jobs.values() if not job.done.exists()]:
        command = [sys.executable, "-m", "snakemake", "--cores=1", *missing]
        subprocess.run([*command, f"--configfile={work / 'config.json'}"], check=True)
    settings = pipeline.variant.settings
    build = partial(TreeLstm, settings, {name: jobs[name].out for name in names[:2]})
    train, dev = (Dataset(jobs[name].out) for name in names[2:])
    return Trainer(
        build, settings.train, train, dev, work, torch.device("cpu"), ProcessGroup()
    ), train


def loss_of_states(model: TreeLstm, states: Tensor, labels: Tensor) -> Tensor:
    logits = model.output(model.output_dropout(states))
    return nn.functional.cross_entropy(logits, labels, reduction="sum")


def recursion(model: TreeLstm) -> LossOf:
    """One call of the cell for each node. It too skips the products with zeros."""
    cell, width = model.cell, model.cell.width

    def visit(node: int, sizes: list[int], words: list[Tensor], states: list[Tensor]) -> tuple:
        if sizes[node] == 1:
            gates = nn.functional.linear(words.pop(), cell.word_weight, cell.bias[: 3 * width])
            (g, i, o), kept = gates.chunk(3), 0
        else:
            c_left, h_left = visit(node - 2 * sizes[node - 1], sizes, words, states)
            c_right, h_right = visit(node - 1, sizes, words, states)
            gates = nn.functional.linear(torch.cat([h_left, h_right]), cell.child_weight, cell.bias)
            g, i, o, f_left, f_right = gates.chunk(5)
            kept = (f_left + 1).sigmoid() * c_left + (f_right + 1).sigmoid() * c_right
        c = kept + i.sigmoid() * cell.candidate_dropout(g.tanh())
        states.append(o.sigmoid() * c.tanh())
        return c, states[-1]

    def loss_of(trees: list[Example]) -> Tensor:
        states: list[Tensor] = []
        for tree in trees:
            words = model.embedding_dropout(model.embedding(torch.tensor(tree["words"])))
            visit(len(tree["sizes"]) - 1, tree["sizes"].tolist(), [*words][::-1], states)
        labels = np.concatenate([tree["labels"] for tree in trees], dtype=np.int64)
        return loss_of_states(model, torch.stack(states), torch.from_numpy(labels))

    return loss_of


def for_peer(tree: Example) -> dict[str, Tensor]:
    """In the peer's form, with its order of evaluation. This is not timed."""
    sizes, levels = (torch.tensor(tree[field]).long() for field in ("sizes", "levels"))
    inner = (sizes > 1).nonzero()[:, 0]
    children = torch.stack([inner - 2 * sizes[inner - 1], inner - 1], dim=1).flatten()
    parents = inner.repeat_interleave(2)
    words = torch.zeros_like(sizes).masked_scatter(sizes == 1, torch.tensor(tree["words"]).long())
    return {
        "features": torch.stack([words, torch.tensor(tree["labels"]).long()], dim=1),
        "adjacency_list": torch.stack([parents, children], dim=1),
        "node_order": levels,
        "edge_order": levels[parents],
    }


def peer(model: TreeLstm) -> LossOf:
    """Its child-sum cell takes as many multiplications for a binary tree as seqmill's cell."""
    treelstm = import_treelstm()
    model.cell = treelstm.TreeLSTM(model.embedding.embedding_dim, model.cell.width)

    def loss_of(trees: list[dict[str, Tensor]]) -> Tensor:
        batch = treelstm.batch_tree_input(trees)
        words, labels = batch["features"].unbind(1)
        leaves = (batch["node_order"] == 0).nonzero()[:, 0]
        vectors = model.embedding_dropout(model.embedding(words[leaves]))
        features = vectors.new_zeros(len(words), vectors.shape[1]).index_copy_(0, leaves, vectors)
        orders = batch["node_order"], batch["adjacency_list"], batch["edge_order"]
        return loss_of_states(model, model.cell(features, *orders)[0], labels)

    return loss_of


def steps(trainer: Trainer, rival: Callable[[TreeLstm], LossOf], batches: list[list]) -> Callable:
    model = deepcopy(trainer.model)
    loss_of, settings = rival(model), trainer.settings
    optimizer = torch.optim.Adagrad(
        model.parameters(),
        settings.learning_rate,
        initial_accumulator_value=settings.initial_accumulator,
    )

    def run() -> None:
        for batch in batches:
            optimizer.zero_grad()
            loss_of(batch).backward()
            with torch.sparse.check_sparse_tensor_invariants(False):
                optimizer.step()

    return run


def check_recursion(model: TreeLstm, trees: list[Example]) -> None:
    """Without dropout, the two compute the same loss."""
    model.eval()
    with torch.no_grad():
        torch.testing.assert_close(recursion(model)(trees), model(model.collate(trees)).total)
    model.train()


def main() -> None:
    with TemporaryDirectory() as work:
        trainer, data = recipe_trainer(Path(work))
        batches = first_batches(trainer, BATCHES)
        trees = [[data[index] for index in batch.examples] for batch in batches]
        check_recursion(trainer.model, trees[0][:5])
        rivals = {
            "seqmill": updates_on(trainer, batches),
            "pytorch-tree-lstm": steps(trainer, peer, [[*map(for_peer, each)] for each in trees]),
            "plain recursion": steps(trainer, recursion, trees),
        }
        seconds = seconds_by_turns(rivals, ROUNDS)
    for name, taken in seconds.items():
        print(f"  {name:18}{sum(map(len, trees)) / taken:6,.0f} trees/s")
    for name in list(seconds)[1:]:
        print(f"  seqmill / {name} = {seconds[name] / seconds['seqmill']:.2f}")
