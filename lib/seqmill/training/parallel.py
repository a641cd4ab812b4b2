"""How a model is spread over the processes that train it. The model itself knows nothing of it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from seqmill.models.model import Loss, Model
from seqmill.models.weights import weights_of
from seqmill.training.process_group import ProcessGroup


class Shards:
    """The part of each parameter that this process updates. Here, that is all of it."""

    def own(self, parameter: nn.Parameter) -> nn.Parameter:
        return parameter

    def take_gradients(self) -> None:
        """Called after an update's last backward pass."""

    def joined(self, values: Tensor, own: Tensor) -> Tensor:
        """The whole of `values`, which are divided like the parameter `own`."""
        return values

    def divided(self, values: Tensor, own: Tensor) -> Tensor:
        """The reverse of `joined`."""
        return values

    def joined_norms(self, norms: Tensor) -> Tensor:
        """The norms of whole tensors, from those of this process's parts."""
        return norms


class OneProcess:
    def __init__(self, model: Model) -> None:
        self.model, self.shards = model, Shards()

    def passing(self, is_last: bool) -> AbstractContextManager[Any]:
        """The context of one forward and backward pass of an update."""
        return nullcontext()

    def loss(self, batch: Any, state: Tensor | None) -> Loss:
        return self.model(batch, state)

    def weights(self) -> dict[str, Tensor]:
        """What a checkpoint holds. All processes must ask, and the main one gets it."""
        return weights_of(self.model)

    def whole_model(self) -> Model:
        """A model that each process can run by itself, for dev. All must ask for it."""
        return self.model


class Host(nn.Module):
    """What torch's wrappers see of a model: its parameters, and a pass that gives one tensor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, run: Callable[[], Tensor]) -> Tensor:
        return run()


class SeveralProcesses(OneProcess):
    host: nn.Module

    def __init__(self, model: Model, group: ProcessGroup) -> None:
        super().__init__(model)
        self.group = group
        for module in model.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                module.sparse = False  # NCCL sums no sparse tensors.

    def loss(self, batch: Any, state: Tensor | None) -> Loss:
        found = []

        def run() -> Tensor:
            found.append(self.model(batch, state))
            return found[0].total

        total = self.host(run)
        # Losses are sums, but torch averages the processes' gradients.
        total.register_hook(lambda gradient: gradient * self.group.size)
        return replace(found[0], total=total)


class Replicated(SeveralProcesses):
    """Each process has the whole model. Gradients are summed during an update's last pass."""

    host: DistributedDataParallel

    def __init__(self, model: Model, group: ProcessGroup) -> None:
        super().__init__(model, group)
        self.host = DistributedDataParallel(
            Host(nn.ParameterList(model.parameters())),  # No buffers, or each pass would send them.
            find_unused_parameters=True,  # Such as those of a layer that LayerDrop has skipped.
            gradient_as_bucket_view=True,
        )

    def passing(self, is_last: bool) -> AbstractContextManager[Any]:
        return nullcontext() if is_last else self.host.no_sync()

    def whole_model(self) -> Model:
        self.group.broadcast(stored_buffers(self.model))
        return self.model


def stored_buffers(model: nn.Module) -> list[Tensor]:
    """Those that training may change, such as batch norm's statistics."""
    stored = model.state_dict().keys()
    return [buffer for name, buffer in model.named_buffers() if name in stored]


def blocks_of(model: nn.Module, within: tuple[str, ...] = ("",)) -> list[nn.Module]:
    """The model's layers: the outermost members of its `ModuleList`s that have parameters. Only the
    modules of the packages `within` are searched."""
    blocks = []
    for child in model.children() if type(model).__module__.startswith(within) else ():
        is_layer = isinstance(model, nn.ModuleList) and type(child).forward is not nn.Module.forward
        if is_layer and any(True for _ in child.parameters()):
            blocks.append(child)
        else:
            blocks += blocks_of(child, within)
    return blocks
