import pytest
import torch
from torch import nn

from seqmill.errors import UserError
from seqmill.families import find_family
from seqmill.families.transformer import TransformerSettings
from seqmill.models.heads import softmax
from seqmill.models.layers.attention import DotProduct
from seqmill.models.layers.dropout import dropout_sites
from seqmill.models.layers.transformer import Linear, position_signal
from seqmill.models.to_ctranslate2 import to_ctranslate2


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("offset", [0, 300, -300], ids=["by tiles", "too large", "too small"])
def test_the_fused_loss_equals_the_plain_one(monkeypatch, smoothing, offset):
    for name, value in {"CPU_CHUNK": 1, "ROWS_PER_TILE": 40, "WORDS_PER_TILE": 7}.items():
        monkeypatch.setattr(softmax, name, value)
    torch.manual_seed(0)
    leaves = [torch.randn(n, 8, dtype=torch.float64, requires_grad=True) for n in (150, 30)]
    leaves[0].data[:, 0], leaves[1].data[:, 0] = 1, offset  # Added to every logit
    labels = torch.randint(30, (150,))
    with torch.no_grad():
        assert (softmax._by_tiles(*leaves, labels, 1) is None) == bool(offset)
    fused, unsmoothed = softmax.fused_cross_entropy(*leaves, labels, smoothing)
    plain = softmax.plain_cross_entropy(*leaves, labels, smoothing)
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(unsmoothed, softmax.plain_cross_entropy(*leaves, labels, 0))
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, leaves) for loss in (fused, plain)))


def torch_layer(ours):
    """torch's own pre-norm layer, with our weights."""
    cross = getattr(ours, "cross_attention", None)
    kind = nn.TransformerDecoderLayer if cross else nn.TransformerEncoderLayer
    theirs = kind(16, 2, 24, 0.0, layer_norm_eps=1e-6, batch_first=True, norm_first=True).double()
    own, forward = ours.self_attention, ours.feed_forward
    pairs = [(theirs.self_attn, own.query_key_value.weight, own.output)]
    if cross:
        joined = torch.cat([cross.query.weight, cross.key_value.weight])
        pairs.append((theirs.multihead_attn, joined, cross.output))
    for attention, projection, output in pairs:
        attention.in_proj_weight.data = projection.data
        attention.out_proj.weight = output.weight
    for number, sublayer in enumerate(filter(None, (own, cross, forward)), 1):
        setattr(theirs, f"norm{number}", sublayer.norm)
    theirs.linear1, theirs.linear2 = forward.expand, forward.contract
    return theirs


def test_a_packed_batch_equals_torchs_layers_on_single_sentences(build, examples):
    model = build()
    table = model.output_table

    def embed(tokens):
        return (4 * table[tokens] + position_signal(len(tokens), 16, table.device))[None]

    expected = 0
    for example in examples:
        source, target = (torch.tensor(example[side].tolist()) for side in ("source", "target"))
        encoded, states = embed(source), embed(target.roll(1))  # The end token also starts.
        for layer in model.encoder.layers:
            encoded = torch_layer(layer)(encoded)
        future = nn.Transformer.generate_square_subsequent_mask(len(target), dtype=torch.float64)
        for layer in model.decoder.layers:
            states = torch_layer(layer)(states, model.encoder.norm(encoded), future)
        expected += softmax.plain_cross_entropy(model.decoder.norm(states[0]), table, target, 0.1)

    loss = model(model.collate(examples))
    assert loss.weight == sum(len(example["target"]) for example in examples)
    torch.testing.assert_close(loss.total, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, table) for x in (loss.total, expected)))


def test_the_position_signal_has_its_sines_before_its_cosines():
    angles = torch.tensor([3, 3 / 100, 3 / 10000])
    expected = torch.cat([angles.sin(), angles.cos()])
    torch.testing.assert_close(position_signal(4, 6, torch.device("cpu"))[3], expected)


def test_attention_with_dropout_in_force_computes_the_same_function(build, examples):
    plain, dropping = build(), build(attention_dropout=1e-9)
    batch = plain.collate(examples)
    torch.testing.assert_close(dropping(batch).total, plain(batch).total)


def test_attention_takes_a_bias_of_any_strides():
    """A relative position bias is looked up as [I, J, H], and then permuted."""
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 2, 2, 5, 4)
    bias = torch.randn(5, 5, 2).permute(2, 0, 1)
    torch.testing.assert_close(
        DotProduct(nn.Identity())(queries, keys, values, bias),
        nn.functional.scaled_dot_product_attention(queries, keys, values, bias),
    )


def test_embeddings_are_tied_unless_told_otherwise(build):
    def tables(model):
        return len(
            {model.encoder.embedding.table, model.decoder.embedding.table, model.output_table}
        )

    assert tables(build()) == 1
    assert tables(build(output="hmm", hmm={"width": 20})) == 2
    assert tables(build(tie_embeddings=False)) == 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attention_dropout": 0, "activation_dropout": 0.1, "dropout_on_embeddings": False},
        {"output": "hmm", "hmm": {"source_word": True}},
    ],
)
def test_planning_knows_the_models_dropout_sites(build, options):
    model = build(decoder_layers=3, **options)
    planned = find_family("transformer").dropout_sites(TransformerSettings(model=model.settings))
    assert sorted(planned) == sorted(dropout_sites(model))


@pytest.mark.parametrize(
    "options",
    [{}, {"output": "hmm"}, {"output": "hmm", "hmm": {"source_word": True}, "rotary": True}],
)
def test_mixed_precision_gives_nearly_the_same_loss_and_gradient(build, examples, options):
    model = build(**options).float()
    batch = model.collate(examples)
    full = model(batch).total
    with torch.autocast("cpu", torch.bfloat16):
        half = model(batch).total
    assert half.dtype == torch.float32
    assert half.item() == pytest.approx(full.item(), rel=0.01)
    gradients = [torch.autograd.grad(x, model.output_table)[0].flatten() for x in (full, half)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize("bias", [False, True])
def test_a_linear_layer_with_many_rows_equals_torchs(bias):
    layer = Linear(3, 5, bias).double()
    values = torch.randn(12, 3, dtype=torch.float64, requires_grad=True)
    leaves = [values, *layer.parameters()]
    ours, plain = layer(values), nn.Linear.forward(layer, values)
    assert type(ours.grad_fn) is not type(plain.grad_fn)
    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(each.square().sum(), leaves) for each in (ours, plain))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("options", "message"), [({"output": "hmm"}, "no mixture"), ({"rotary": True}, "model.rotary")]
)
def test_export_refuses_what_it_would_get_wrong(build, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        to_ctranslate2(build(**options), None, {}, tmp_path, "float32")
