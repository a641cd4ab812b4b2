import math

import pytest
import torch
from pydantic import ValidationError

from seqmill.models.layers.rotary import rotate, rotations
from seqmill.models.settings.transformer import ModelSettings

SETTINGS = ModelSettings(width=8, heads=2, rotary=True, rotary_base=100)


def test_queries_and_keys_turn_as_in_the_paper_and_values_stay():
    torch.manual_seed(0)
    projected = torch.randn(1, 3 * 8)
    turned = rotate(projected, rotations(torch.tensor([7]), SETTINGS))

    def by(angle):
        sine, cosine = math.sin(angle), math.cos(angle)
        return torch.tensor([[cosine, -sine], [sine, cosine]])

    of_a_head = [by(7), by(7 / 10)]  # 7 / 100 ^ (2 i / 4)
    matrix = torch.block_diag(*of_a_head * 4, torch.eye(8))
    torch.testing.assert_close(turned[0], matrix @ projected[0])


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
def test_attention_sees_distances_and_not_places(build, examples, stack):
    def scores(rotary):
        """[I, J] in the first layer, when all tokens have the same state."""
        model, seen = build(rotary=rotary), []
        attention = getattr(model, stack).layers[0].self_attention
        attention.norm.weight.data.zero_()
        attention.norm.bias.data.fill_(1)
        attention.attend.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments))
        model(model.collate(examples[:1]))
        return seen[0][0, 0] @ seen[1][0, 0].T

    assert scores(rotary=False).std() < 1e-6
    with_rotary = scores(rotary=True)
    assert with_rotary.std() > 1e-2
    torch.testing.assert_close(with_rotary[1:, 1:], with_rotary[:-1, :-1], atol=1e-5, rtol=0)


def test_heads_of_odd_size_are_refused():
    with pytest.raises(ValidationError, match="even size, but `width` / `heads` is 3"):
        ModelSettings(width=12, heads=4, rotary=True)
