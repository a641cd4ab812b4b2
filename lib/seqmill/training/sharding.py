"""`resources.train.sharded`: each process holds a share of the weights, of their gradients and of
the optimizer's state. torch's `fully_shard` gathers one layer's weights at a time."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from seqmill.errors import UserError
from seqmill.models.hardware.devices import device_of
from seqmill.models.model import Model
from seqmill.models.weights import tensors_of, weights_of
from seqmill.training.parallel import Host, SeveralProcesses, Shards, blocks_of, stored_buffers
from seqmill.training.process_group import ProcessGroup


class _RowShards(Shards):
    """The optimizer works on plain tensors, which share their memory with this process's rows."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._sharded: dict[Tensor, Any] = {}

    def own(self, parameter: Any) -> nn.Parameter:
        rows = nn.Parameter(parameter.detach().to_local())
        self._sharded[rows] = parameter
        return rows

    def take_gradients(self) -> None:
        for rows, parameter in self._sharded.items():
            if parameter.grad is not None:
                rows.grad, parameter.grad = parameter.grad.to_local(), None

    def joined(self, values: Tensor, own: Tensor) -> Tensor:
        like = self._sharded[own]
        layout = {"shape": like.shape, "stride": like.stride()}
        return DTensor.from_local(values, like.device_mesh, like.placements, **layout).full_tensor()

    def divided(self, values: Tensor, own: Tensor) -> Tensor:
        like = self._sharded[own]
        spread = distribute_tensor(values, like.device_mesh, like.placements, src_data_rank=None)
        return spread.to_local()

    def joined_norms(self, norms: Tensor) -> Tensor:
        return self._group.sum(norms.square()).sqrt()


class Sharded(SeveralProcesses):
    def __init__(self, model: Model, group: ProcessGroup, build: Callable[[], Model]) -> None:
        super().__init__(model, group)
        self._build, self._device = build, device_of(model)
        _check_can_shard(model)
        for module in model.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN would move weights that are not its to keep.
                module.flatten_parameters = lambda: None  # type: ignore[method-assign]
        _keep_aliases_current(model)
        mesh, replaced = init_device_mesh(self._device.type, (group.size,)), [*model.parameters()]
        for block in _gathered_apart(model):
            fully_shard(block, mesh=mesh)
        host: Any = fully_shard(Host(model), mesh=mesh)
        host.set_reduce_scatter_unused_params(True)
        # Code that holds a parameter in any other way must fail, and not read stale weights.
        for parameter in replaced:
            parameter.data = parameter.new_empty(0)
        self.host, self.shards = host, _RowShards(group)

    def passing(self, is_last: bool) -> AbstractContextManager[Any]:
        # The gradient of an earlier pass's cast would arrive after its layer's had been summed.
        torch.clear_autocast_cache()
        return nullcontext()

    def weights(self) -> dict[str, Tensor]:
        options = StateDictOptions(full_state_dict=True, cpu_offload=True)
        whole: Any = get_model_state_dict(self.model, options=options)
        return {name: whole[name] for name in weights_of(self.model) if self.group.is_main}

    def whole_model(self) -> Model:
        """A copy, as processes that search take different numbers of steps and so cannot gather
        weights together."""
        model = self._build().to(self._device)
        sharded = tensors_of(self.model)
        for name, tensor in tensors_of(model).items():
            values = sharded[name].detach()
            tensor.detach().copy_(values.full_tensor() if isinstance(values, DTensor) else values)
        self.group.broadcast(stored_buffers(model))
        model.from_assets = self.model.from_assets
        return model


def _check_can_shard(model: nn.Module) -> None:
    if not hasattr(FSDPModule, "set_reduce_scatter_unused_params"):
        raise UserError(f"`sharded` needs a newer torch than {torch.__version__}, such as 2.13")
    for name, parameter in model.named_parameters():
        if not parameter.ndim:
            raise UserError(f"`sharded` cannot divide the scalar `{name}`. Give it the shape [1].")


def _keep_aliases_current(model: nn.Module) -> None:
    """A module keeps another's parameter in a tuple, so that it gets no second name. But torch
    swaps the parameters for gathered ones in each pass."""
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    aliases = [
        (module, attribute, names[id(value[0])])
        for module in model.modules()
        for attribute, value in vars(module).items()
        if isinstance(value, tuple) and len(value) == 1 and id(value[0]) in names
    ]

    def swap(*_: object) -> None:
        for module, attribute, name in aliases:
            setattr(module, attribute, (model.get_parameter(name),))

    model.register_forward_pre_hook(swap)


def _gathered_apart(model: nn.Module) -> list[nn.Module]:
    """The blocks that every process runs in every pass, and that share no parameter."""
    # LayerDrop skips other layers in each process.
    if any(getattr(module, "layerdrop", 0) or _layerdrop_in(module) for module in model.modules()):
        return []

    def uses(module: nn.Module) -> Counter[int]:
        return Counter(id(each) for _, each in module.named_parameters(remove_duplicate=False))

    in_model = uses(model)
    return [b for b in blocks_of(model) if all(in_model[p] == n for p, n in uses(b).items())]


def _layerdrop_in(module: nn.Module) -> float:
    return getattr(getattr(module, "config", None), "layerdrop", 0)
