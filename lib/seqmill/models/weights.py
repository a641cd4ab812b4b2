"""A model's weights in safetensors files."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

from seqmill.errors import UserError
from seqmill.models.model import Model

CHANGED_CODE = (
    "If the model's code changed, give the experiment a new `revision` or run with `-R train`."
)


def weights_of(model: Model) -> dict[str, Tensor]:
    """The tensors to save: all but the frozen parameters that can be reloaded from the assets."""
    return {
        name: tensor.detach()
        for name, tensor in tensors_of(model).items()
        if tensor.requires_grad or name not in model.from_assets
    }


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers by name. A tied tensor appears once, under its first name."""
    unique: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        unique.setdefault(id(tensor), (name, tensor))
    return dict(unique.values())


def load_weights(
    model: Model, stored: dict[str, Tensor], origin: Path, remedy: str = CHANGED_CODE
) -> None:
    untouched = model.from_assets - stored.keys()
    own = {name: tensor for name, tensor in tensors_of(model).items() if name not in untouched}
    for name in sorted(own.keys() | stored.keys()):
        shapes = [list(side[name].shape) if name in side else "absent" for side in (stored, own)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"{origin} does not fit the model: `{name}` is {shapes[0]} there and {shapes[1]} "
                f"in the model. {remedy}"
            )
    for name, tensor in own.items():
        tensor.detach().copy_(stored[name])
    model.from_assets = untouched


def mean_weights(paths: Sequence[Path]) -> dict[str, Tensor]:
    """Average the files' weights. Integer tensors, which are counters, come from the last file."""
    mean = load_file(paths[-1])
    if len(paths) > 1:
        sums = {name: value.double() for name, value in mean.items() if value.is_floating_point()}
        for path in paths[:-1]:
            stored = load_file(path)
            sums = {name: total + stored[name] for name, total in sums.items()}
        mean |= {name: (total / len(paths)).to(mean[name].dtype) for name, total in sums.items()}
    return mean
