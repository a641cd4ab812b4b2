"""`resources.train.sharded`: each process holds a share of the weights, of their gradients and of
the optimizer's state. torch's `fully_shard` gathers one layer's weights at a time."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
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

STATE_TYPES = (bool, int, float, frozenset)
"""Of the attributes in which a module keeps its own state, such as whether it has been trained."""


class _RowShards(Shards):
    """The optimizer works on plain tensors, which share their memory with this process's rows."""

    def __init__(self, model: nn.Module, group: ProcessGroup) -> None:
        self._group = group
        self._names = {id(parameter): name for name, parameter in model.named_parameters()}
        self._sharded: dict[Tensor, Any] = {}
        self._watched: set[str] = set()
        self._used: set[str] = set()

    def own(self, parameter: Any) -> nn.Parameter:
        rows = nn.Parameter(parameter.detach().to_local())
        self._sharded[rows] = parameter
        return rows

    def watch(self, prefix: str, module: nn.Module, arguments: object) -> None:
        """A hook for when the module's weights are gathered. It notes those that get a gradient."""
        for name, whole in module.named_parameters(prefix):
            if whole.requires_grad and not (name in self._watched or isinstance(whole, DTensor)):
                self._watched.add(name)
                whole.register_hook(lambda _, name=name: self._used.add(name))

    def take_gradients(self) -> None:
        """torch sums zeros for a parameter that no process has used. It must have no gradient, as
        in one process, or momentum and weight decay would move it."""
        here = (self._names[id(parameter)] in self._used for parameter in self._sharded.values())
        anywhere = self._group.any_of(*here)
        for (rows, parameter), is_used in zip(self._sharded.items(), anywhere, strict=True):
            rows.grad, parameter.grad = parameter.grad.to_local() if is_used else None, None
        self._used.clear()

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
        blocks = _gathered_apart(model)
        for block in blocks:
            fully_shard(block, mesh=mesh)
        host: Any = fully_shard(Host(model), mesh=mesh)
        host.set_reduce_scatter_unused_params(True)
        # Code that holds a parameter in any other way must fail, and not read stale weights.
        for parameter in replaced:
            parameter.data = parameter.new_empty(0)
        shards = _RowShards(model, group)
        for name, module in model.named_modules():
            if module is model or module in blocks:
                module.register_forward_pre_hook(partial(shards.watch, name))
        self.host, self.shards = host, shards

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
        for copied, trained in zip(model.modules(), self.model.modules(), strict=True):
            plain = vars(trained).items()
            vars(copied).update(
                {k: v for k, v in plain if k in vars(copied) and isinstance(v, STATE_TYPES)}
            )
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
    """The blocks that every process runs in every pass, and whose weights nothing else reads. A
    user's code may choose among its layers, and so may LayerDrop. A loss term may read any."""
    has_layerdrop = any(getattr(m, "layerdrop", 0) or _layerdrop_in(m) for m in model.modules())
    if has_layerdrop or model._forward_hooks:
        return []

    def uses(module: nn.Module) -> Counter[int]:
        return Counter(id(each) for _, each in module.named_parameters(remove_duplicate=False))

    in_model = uses(model)
    blocks = blocks_of(model, within=("seqmill.", "transformers.", "torch."))
    return [block for block in blocks if all(in_model[p] == n for p, n in uses(block).items())]


def _layerdrop_in(module: nn.Module) -> float:
    return getattr(getattr(module, "config", None), "layerdrop", 0)
