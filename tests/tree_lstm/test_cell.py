"""Level-by-level evaluation, against the original's formulas applied node by node."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, pad

from seqmill.data.corpora.labelled.tree import Tree
from seqmill.families import find_family
from seqmill.families.tree_lstm import TreeLstmSettings
from seqmill.models.layers.dropout import dropout_sites

SMALL = {"width": 4, "embedding": 3}

LABELS = st.sampled_from("01234_")
NESTED = st.recursive(
    st.tuples(LABELS, st.sampled_from("abcdz")),
    lambda below: st.tuples(LABELS, below, below),
    max_leaves=12,
)


def in_brackets(node):
    return node if isinstance(node, str) else f"({' '.join(map(in_brackets, node))})"


def by_recursion(model, node, scale, found):
    """The node's (c, h), with one weight matrix for all nodes and zeros for what a node lacks.

    `found` gets each node's label and logits. `scale(site)` stands for the next dropout mask.
    """
    cell, zeros = model.cell, torch.zeros(SMALL["width"], dtype=torch.float64)
    label, *below = node
    if len(below) == 1:
        word = model.embedding(torch.tensor(model.vocabulary.id_of(below[0])))
        x, children = word * scale("embedding_dropout"), [(zeros, zeros)] * 2
    else:
        x = torch.zeros(SMALL["embedding"], dtype=torch.float64)
        children = [by_recursion(model, child, scale, found) for child in below]
    (c_left, h_left), (c_right, h_right) = children
    weight = torch.cat([pad(cell.word_weight, (0, 0, 0, 2 * len(zeros))), cell.child_weight], 1)
    g, i, o, f_left, f_right = (weight @ torch.cat([x, h_left, h_right]) + cell.bias).chunk(5)
    c = (f_left + 1).sigmoid() * c_left + (f_right + 1).sigmoid() * c_right
    c = c + i.sigmoid() * g.tanh() * scale("cell.candidate_dropout")
    h = o.sigmoid() * c.tanh()
    found.append((label, model.output(h * scale("output_dropout"))))
    return c, h


def gradients(model, loss):
    found = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return [gradient.to_dense() for gradient in found]


@pytest.fixture(scope="module")
def small(build):
    model, collate = build(model=SMALL)
    for parameter in model.double().parameters():
        torch.nn.init.normal_(parameter)
    return model, collate


@pytest.mark.parametrize("dropout", [False, True])
@given(st.lists(NESTED, min_size=1, max_size=4))
def test_outputs_and_gradients_equal_plain_recursion(small, dropout, trees):
    model, collate = small
    forest = collate([Tree.from_input(in_brackets(tree)) for tree in trees])
    model.train(dropout)
    torch.manual_seed(1)
    logits = model.logits(forest)[forest.places]
    torch.manual_seed(1)
    loss = model(forest)

    torch.manual_seed(1)  # The same masks again, in the order in which recursion meets the nodes.
    masks = {}
    for name, site in dropout_sites(model).items():
        if name == "embedding_dropout":
            masks[name] = iter(site(torch.ones(len(forest.words), SMALL["embedding"]).double()))
        else:
            ones = torch.ones(len(logits), SMALL["width"]).double()
            masks[name] = iter(site(ones)[forest.places])
    found = []
    for tree in trees:
        by_recursion(model, tree, lambda site: next(masks[site]), found)
    labels = torch.tensor([-100 if label == "_" else int(label) for label, _ in found])
    expected = torch.stack([each for _, each in found])
    total = cross_entropy(expected, labels, reduction="sum")

    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(loss.total, total)
    assert loss.weight == (labels >= 0).sum()
    torch.testing.assert_close(gradients(model, loss.total), gradients(model, total))


def test_the_family_names_the_three_sites_of_its_model(small):
    named = find_family("tree-lstm").dropout_sites(TreeLstmSettings())
    assert named == list(dropout_sites(small[0])) and len(named) == 3


def test_a_batch_takes_as_many_steps_as_its_tallest_tree(small):
    trees = map(Tree.from_input, ["a", "a b c d", "(1 (1 a) (1 (1 b) (1 (1 c) (1 d))))"])
    assert small[1](trees).level_sizes == [3, 2, 1]


def test_a_tree_2000_deep_trains(small):
    model, collate = small
    forest = collate([Tree.from_input("(1 (2 a) " * 2000 + "(3 b)" + ")" * 2000)])
    assert len(forest.level_sizes) == 2000
    found = gradients(model.train(), model(forest).total)
    assert all(gradient.isfinite().all() and gradient.any() for gradient in found)


def test_the_original_sizes_and_initial_weights(build):
    model, _ = build()
    # The original's 1,351,500 include 600 x 300 weights from a word to the forget gates.
    assert sum(map(torch.numel, model.cell.parameters())) == 1_351_500 - 600 * 300
    assert sum(map(torch.numel, model.output.parameters())) == 1505
    bounds = {"cell.word_weight": 0.05, "cell.child_weight": 0.05, "output.weight": 0.1}
    for name, bound in bounds.items():
        assert model.state_dict()[name].abs().max() == pytest.approx(bound, rel=0.01)


def test_only_the_rows_of_a_batch_have_a_gradient(build):
    model, collate = build(model=SMALL)
    model(collate([Tree.from_input("(1 (2 a) (0 (1 c) (3 a)))")])).total.backward()
    rows = model.embedding.weight.grad.coalesce().indices()[0].tolist()
    assert rows == [model.vocabulary.id_of(word) for word in "ac"]


def test_mixed_precision_comes_close(build):
    model, collate = build(model=SMALL | {"dropout": 0})
    forest = collate([Tree.from_input("(1 (2 a) (0 (1 c) (3 b)))")])
    with torch.autocast("cpu", torch.bfloat16):
        half = model(forest).total
    torch.testing.assert_close(
        gradients(model, half), gradients(model, model(forest).total), atol=0.02, rtol=0
    )


def test_binary_accuracy_sums_each_side_and_a_tie_is_negative(small):
    probabilities = np.array([[0.3, 0, 0.2, 0.25, 0.25], [0.1, 0.1, 0.6, 0, 0.2]])
    assert small[0].classes.polarity_of(probabilities).tolist() == [1, -1]
