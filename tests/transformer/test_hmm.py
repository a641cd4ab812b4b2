import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqmill.models.heads import hmm, softmax
from seqmill.models.heads.hmm import log_mixture, plain_log_lexicon, shifted_exp
from seqmill.search.alignment import align_words


def mixture(model, batch):
    return model.mixture(model.encode(batch.source), batch.target)


def naive_loss(model, batch):
    """From the whole [sentences, I, J, V] array."""
    log_alignment, *sides = mixture(model, batch)
    lexicon = batch.target.pack(plain_log_lexicon(*sides, model.output_table))  # [N, J, V]
    log_alignment, labels = batch.target.pack(log_alignment), batch.target.tokens
    of_labels = lexicon[torch.arange(len(labels)), :, labels]
    cross_entropy = -(log_alignment + of_labels).logsumexp(1).sum()
    uniform = -(log_alignment.softmax(1) * lexicon.mean(2)).sum()
    return 0.9 * cross_entropy + 0.1 * uniform


def with_logits_scaled(model, factor):
    model.output_table.data *= factor
    return model


@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"previous_word": 2}, {"source_word": True}])
@pytest.mark.parametrize("scale", [1, 1000], ids=["ordinary", "extreme"])
def test_the_loss_and_its_gradients_equal_the_naive_ones(
    monkeypatch, build, examples, options, scale
):
    monkeypatch.setattr(softmax, "CPU_CHUNK", 1)
    model = with_logits_scaled(build(output="hmm", hmm={"width": 20, **options}), scale)
    batch, parameters = model.collate(examples), list(model.parameters())
    factorised, naive = model(batch).total, naive_loss(model, batch)
    torch.testing.assert_close(factorised, naive, rtol=1e-12, atol=0)
    gradients = [torch.autograd.grad(loss, parameters) for loss in (factorised, naive)]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-9 * scale)

    _, source, target = mixture(model, batch)
    z = shifted_exp(target, model.output_table)[0] @ shifted_exp(source, model.output_table)[0].mT
    assert bool((z == 0).any()) == (scale > 1), "the extreme case must defeat the short cut"


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("top_k", [None, 2])
@torch.no_grad()
def test_probabilities_sum_to_the_weight_that_is_kept(build, examples, scale, top_k):
    model = with_logits_scaled(build(output="hmm", hmm={"width": 20, "top_k": top_k}), scale)
    table, (log_alignment, source, target) = (
        model.output_table,
        mixture(model, model.collate(examples)),
    )
    words = log_mixture(source, shifted_exp(source, table)[0], target, log_alignment, table).exp()
    naive = (log_alignment[..., None] + plain_log_lexicon(source, target, table)).logsumexp(2)
    torch.testing.assert_close(words, naive.exp())
    if top_k:
        assert (log_alignment.isfinite().sum(2) == top_k).all()
        assert (words.sum(2) < 1).all()
    else:
        torch.testing.assert_close(words.sum(2), torch.ones_like(words[..., 0]))


@pytest.mark.parametrize(("previous_word", "first_to_notice"), [(1, 3), (2, 4)])
def test_the_output_layer_sees_the_chosen_previous_word(build, previous_word, first_to_notice):
    model = build(output="hmm", hmm={"previous_word": previous_word})
    model.hmm.from_decoder.weight.data.zero_()
    targets = [[5, 6, 7, 8, 9, 0], [5, 6, 11, 8, 9, 0]]
    pairs = [{"source": np.array([3, 0]), "target": np.array(target)} for target in targets]
    one, other = mixture(model, model.collate(pairs))[2]
    assert (one != other).any(1).nonzero().tolist() == [[first_to_notice]]
    assert bool(one[0].any()) == (previous_word == 1)


@pytest.mark.parametrize(("source_word", "changed"), [(False, []), (True, [[1]])])
def test_a_source_word_reaches_the_softmax_of_its_own_position(build, source_word, changed):
    model = build(output="hmm", hmm={"source_word": source_word})
    model.hmm.from_encoder.weight.data.zero_()
    sources = [[5, 6, 7, 0], [5, 11, 7, 0]]
    pairs = [{"source": np.array(source), "target": np.array([3, 0])} for source in sources]
    one, other = mixture(model, model.collate(pairs))[1]
    assert (one != other).any(1).nonzero().tolist() == changed


class LargestArray(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.size = max([self.size, *sizes])
        return result


@pytest.mark.parametrize("scale", [1, 1000])
def test_memory_does_not_grow_as_i_times_j_times_v(monkeypatch, scale):
    monkeypatch.setattr(softmax, "CPU_CHUNK", 1)
    torch.manual_seed(0)
    length, words = 60, 2000
    source, target = (torch.randn(1, length, 4, requires_grad=True) for _ in range(2))
    table, kept = (scale * torch.randn(words, 4)).requires_grad_(), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.numel()
        return tensor

    with LargestArray() as largest, torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        labels = torch.zeros(1, length, dtype=torch.long)
        hmm.log_lexicon(source, target, table, labels)[0].sum().backward()
    assert largest.size < 2 * length * words
    assert sum(kept.values()) < 4 * length * words


def test_alignments_join_subwords_into_words():
    source, target = ["▁the", "▁rail", "way"], ["▁", "Eisen", "bahn", "▁die"]
    posterior = np.array([[0.6, 0.2, 0.2], [0.4, 0.3, 0.3], [0.4, 0.3, 0.3], [0.6, 0.2, 0.2]])
    assert align_words(posterior, source, target) == "1-0 0-1"
    assert align_words(np.zeros((0, 3)), source, []) == ""
