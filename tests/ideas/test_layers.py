"""`model.replace` and `model.losses`, on untrained models."""

import inspect

import pytest
import torch

from seqmill import extend
from seqmill.data.corpora.parallel.pair import Pair
from seqmill.data.text.bpe import END, learn_bpe
from seqmill.data.text.settings import BpeJob
from seqmill.data.views.subwords import SubwordPair
from seqmill.engine.trained.network import new_model
from seqmill.errors import UserError
from seqmill.families import find_family
from seqmill.families.transformer import TransformerSettings
from seqmill.models.ensemble import Ensemble
from seqmill.models.own_parts import with_new_weights
from seqmill.models.weights import load_weights, weights_of
from seqmill.search.stepwise import StepwiseSearch
from tests.tiny import number_pairs

PAIRS = [Pair(*pair) for pair in number_pairs(50, seed=0)]
SIZES = {"layers": 2, "width": 16, "heads": 2, "feed_forward": 24, "dropout": 0}


@pytest.fixture(scope="module")
def assets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bpe")
    learn_bpe(BpeJob(size=40), {"parsed.train": PAIRS}, folder)
    return {"bpe": folder}


@pytest.fixture
def examples(assets):
    return list(map(SubwordPair(None, assets).encode, PAIRS[:3]))


@pytest.fixture
def build(assets):
    def build(seed=0, **model):
        torch.manual_seed(seed)
        settings = TransformerSettings(model=SIZES | model)
        return new_model(find_family("transformer"), settings, assets).eval()

    return build


def own(layer, name, **more):
    return {"mine": {"layer": layer, "by": f"tests.ideas.parts:{name}", **more}}


def best_hypotheses(model, assets, examples):
    settings = TransformerSettings(decode={"beam": 3, "max_length_ratio": 0.5})
    with torch.inference_mode():
        found = StepwiseSearch(model, settings, assets).hypotheses(examples, range(len(examples)))
    return [hypotheses[0] for hypotheses in found]


def batch_of(model, example, hypothesis):
    return model.collate([{**example, "target": torch.tensor([*hypothesis.tokens, END]).numpy()}])


@pytest.mark.parametrize("output", ["softmax", "hmm"])
@pytest.mark.parametrize(
    ("layer", "name"),
    [
        *((f"*.{layer}", "Scaled") for layer in ("feed_forward", "embedding", "norm")),
        *((layer, "Scaled") for layer in ("*_attention", "decoder.layers.*", "*coder")),
        ("*.attend", "Recency"),
    ],
)
def test_search_gives_the_probability_that_training_gives(
    build, assets, examples, output, layer, name
):
    changed, plain = build(output=output, replace=own(layer, name)), build(output=output)
    for example, found in zip(examples, best_hypotheses(changed, assets, examples), strict=True):
        batch = batch_of(changed, example, found)
        assert found.log_probability == pytest.approx(-changed(batch).total.item(), abs=1e-3)
        assert found.log_probability != pytest.approx(-plain(batch).total.item(), abs=1e-3)


@torch.no_grad()
def test_an_ensemble_averages_the_probabilities_of_softmax_and_hmm(build, assets, examples):
    softmax, hmm = build(), build(seed=1, output="hmm", width=8)
    found = best_hypotheses(Ensemble([softmax, hmm]), assets, examples)
    for example, hypothesis in zip(examples, found, strict=True):
        batch = batch_of(softmax, example, hypothesis)
        states, _ = softmax.decode(softmax.encode(batch.source), batch.target)
        first = (states @ softmax.output_table.T).softmax(1)
        log_alignment, of_labels, _ = hmm.mixture_terms(hmm.encode(batch.source), batch.target)
        second = (log_alignment + of_labels).exp().sum(1)
        mean = (first.gather(1, batch.target.tokens[:, None])[:, 0] + second) / 2
        assert hypothesis.log_probability == pytest.approx(mean.log().sum().item(), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"replace": own("decoder.*.feed_forward", "Smeared")}, "one step at a time"),
        ({"replace": own("encoder.*.feed_forward", "Smeared")}, "mix the sentences"),
        ({"replace": own("encoder.norm", "Listed")}, "encoder.norm.experts.*nn.ModuleList"),
        ({"replace": own("*.norm", "Shifted", params={"draw": "randn"})}, "`shift` is drawn"),
        ({"replace": own("ffn", "Scaled")}, r"matches no layer.*encoder.layers.\*.feed_forward"),
        (
            {"replace": own("*.attention_dropout", "Scaled")},
            "matches no layer that the model calls",
        ),
        ({"replace": own("*.norm", "Scaled", params={"strat": 1})}, "unexpected keyword.*strat"),
        ({"replace": own("*.norm", "Missing")}, "cannot import `tests.ideas.parts:Missing`"),
        ({"losses": own("*.norm", "squares", params={"p": 1})}, "model.losses.mine.*'p'"),
    ],
)
def test_a_part_that_cannot_work_is_refused(build, model, message):
    with pytest.raises(UserError, match=message):
        build(**model)


def test_a_loss_term_is_added_in_training_and_reported_on_dev(build, examples):
    plain, changed = build(), build(losses=own("decoder.norm", "squares", weight=0.25))
    batch = plain.collate(examples)
    term = plain.decode(plain.encode(batch.source), batch.target)[0].square().sum()
    assert changed(batch).total == plain(batch).total
    assert changed(batch).statistics["mine_loss"] == (term, len(batch.target.tokens))
    torch.testing.assert_close(changed.train()(batch).total, plain.train()(batch).total + term / 4)
    with pytest.raises(UserError, match=r"one number.*the shape \[3\]"):
        build(losses=own(None, "unsummed"))(batch)


def test_the_weights_of_a_loss_term_are_trained(build, examples):
    model = build(losses=own("decoder.norm", "Probe", params={"width": 16})).train()
    model(model.collate(examples)).total.backward()
    assert dict(model.named_parameters())["own_losses.mine.linear.weight"].grad.any()


def test_a_wrapped_layer_starts_from_the_parents_weights(build, examples, tmp_path):
    parent = build(seed=1)
    child = build(replace=own("encoder.layers.1", "Scaled", params={"start": 1.0}))
    weights, new, unused = with_new_weights(child, weights_of(parent))
    load_weights(child, weights, tmp_path)
    assert (new, unused) == (["encoder.layers.1.scale"], [])
    batch = parent.collate(examples)
    assert child(batch).total == parent(batch).total

    deeper = weights_of(build(layers=3))
    with pytest.raises(UserError, match=r"layers\.2.* absent in the model"):
        load_weights(child, with_new_weights(child, deeper)[0], tmp_path)


@pytest.mark.parametrize(
    "replace",
    [
        own("*.embedding", "OwnTable"),
        own("*.norm", "Shifted", params={"draw": "ones"}),
        own("*.contract", "spectral"),
    ],
)
def test_the_saved_weights_give_the_same_model_again(build, examples, tmp_path, replace):
    model = {"output": "hmm", "tie_embeddings": False, "replace": replace}
    saved, loaded = build(**model), build(seed=1, **model)
    load_weights(loaded, weights_of(saved), tmp_path)
    batch = saved.collate(examples)
    assert loaded(batch).total == saved(batch).total


@pytest.mark.parametrize("source_word", [False, True])
def test_a_replaced_source_table_is_saved_only_if_the_output_reads_it(build, source_word):
    hmm = {"output": "hmm", "hmm": {"source_word": source_word}}
    model = build(tie_embeddings=False, replace=own("encoder.embedding", "OwnTable"), **hmm)
    assert ("source_table" in weights_of(model)) == source_word


def test_a_loss_term_gets_a_layers_output_from_before_the_activation(build, examples):
    model = build(losses=own("*.expand", "lowest"))
    assert model(model.collate(examples)).statistics["mine_loss"][0] < 0


def test_a_loss_term_cannot_hide_a_statistic_of_the_model(build, examples):
    model = build(losses=own("decoder.norm", "squares"))
    model.register_forward_hook(
        lambda _, __, loss: loss.statistics.update(mine_loss=(1, 1)), prepend=True
    )
    with pytest.raises(UserError, match="has its own `mine_loss`"):
        model(model.collate(examples))


def test_a_model_starts_from_a_parent_whose_loss_term_it_lacks(build, tmp_path):
    parent, child = build(losses=own("decoder.norm", "Probe", params={"width": 16})), build(seed=1)
    weights, _, unused = with_new_weights(child, weights_of(parent))
    load_weights(child, weights, tmp_path)
    assert unused == ["own_losses.mine.linear.bias", "own_losses.mine.linear.weight"]


def test_the_public_surface_is_pinned(build):
    """Names may be added here. None may be changed or removed."""
    assert set(extend.__all__) >= {
        *("Dropout", "Family", "FamilySettings", "File", "Loss", "Metric", "Model", "Output"),
        *("Pair", "Preparation", "Search", "Settings", "TrainSettings", "UserError", "Utterance"),
        *("score_translations", "with_interval"),
    }
    layer = build().decoder.layers[0]
    pinned = {
        extend.Metric.statistics: "self outputs items",
        extend.Metric.score: "self totals count",
        layer.feed_forward.forward: "states",
        layer.self_attention.forward: "states context",
        layer.cross_attention.forward: "states context",
        layer.self_attention.attend.forward: "queries keys values bias",
    }
    for function, parameters in pinned.items():
        assert list(inspect.signature(function).parameters) == parameters.split()
    assert {"norm", "expand", "contract", "dropout"} <= dict(
        layer.feed_forward.named_children()
    ).keys()
