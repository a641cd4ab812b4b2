"""A pretend GPU, for a torch without CUDA: real values, another device, and CUDA's autocast rules.

Its tensors say that they are on `xla:0`. That is the one device besides CUDA to which torch applies
CUDA's autocast rules and whose autograd needs no streams. Their values lie in a CPU tensor.

It refuses what CUDA refuses, such as an operator on tensors of two devices, and it counts what is
costly on CUDA: kernel launches, waits for the host, and matrix products in plain float32.
"""

import ctypes
import sys
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
GPU = torch.device("xla", 0)

MAY_MIX_DEVICES = {aten.copy_, aten._to_copy, aten._ctc_loss, aten._ctc_loss_backward}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host needs a value of the result, or its size, before it can go on.
WAITING = {
    *(aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive, aten._ctc_loss),
}
WITHOUT_KERNEL = {
    *(aten.empty, aten.new_empty, aten.empty_like, aten.empty_strided, aten.new_empty_strided),
    *(aten.resize_, aten._unsafe_view, aten.lift_fresh, aten.set_),
}
MATRIX_PRODUCTS = {aten.mm, aten.addmm, aten.addmm_, aten.bmm, aten.baddbmm, aten.baddbmm_}


@dataclass
class Counts:
    launches: Counter = field(default_factory=Counter)
    """By operator. One that works on a list of tensors counts once, as does a Triton kernel."""
    waits: Counter = field(default_factory=Counter)
    """By the line of seqmill that made the host wait for the GPU."""
    products: Counter = field(default_factory=Counter)
    """Matrix products, by `float32`, `tf32`, `bfloat16` or `float16`."""
    float32_products: Counter = field(default_factory=Counter)
    """Those in plain float32, by the line of seqmill."""

    def clear(self):
        for counter in vars(self).values():
            counter.clear()


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        self = cls._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=GPU,
            _extra_dispatch_keys=torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA),
        )
        self.held = values
        return self

    def __repr__(self):
        return f"OnGpu({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert a GPU tensor to numpy. Use Tensor.cpu() first.")

    def __getitem__(self, index):
        return super().__getitem__(_with_tensors(index))

    def __setitem__(self, index, value):
        if not isinstance(value, torch.Tensor):  # As for CUDA, a number stays on the CPU.
            value = torch.tensor(value, dtype=self.dtype)
        super().__setitem__(_with_tensors(index), value)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        raise RuntimeError(f"{op} got a tensor of the pretend GPU outside `pretend_gpu()`")


def _with_tensors(index):
    """torch would turn a list or an array into a tensor on the device without telling the mode."""
    if isinstance(index, tuple):
        return tuple(map(_with_tensors, index))
    is_sequence = isinstance(index, list) or type(index).__name__ == "ndarray"
    return torch.as_tensor(index) if is_sequence else index


def _held(values):
    return tree_map_only(OnGpu, lambda tensor: tensor.held, values)


def _place():
    """The innermost line of seqmill or of transformers that is running."""
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(("seqmill.", "transformers.")):
            return f"{module}:{line}"
    return "outside seqmill"


class _Mode(TorchDispatchMode):
    """Runs each operator on the held values."""

    def __init__(self):
        super().__init__()
        self.counts = Counts()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, packet = dict(kwargs or {}), op.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        reads_gpu, asked = any(isinstance(each, OnGpu) for each in tensors), kwargs.get("device")
        writes_gpu = reads_gpu if asked is None else asked.type == GPU.type
        if not (reads_gpu or writes_gpu or packet is aten.to):
            return op(*args, **kwargs)
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:  # Such an operator arrives whole only in inference mode.
                return FUSED_ON_CUDA.get(op, op.decompose)(*args, **kwargs)

        _check_devices(op, args, tensors)
        if asked is not None:
            kwargs["device"] = torch.device("cpu")
        # `conj` only sets a flag, which operators do not see from here.
        run = aten._conj_physical if packet is aten._conj else op
        result = run(*_held(args), **_held(kwargs))
        self._count(op, args, kwargs, result, writes_gpu)
        return _wrapped(op, args, tensors, result) if writes_gpu else result

    def _count(self, op, args, kwargs, result, writes_gpu):
        counts, packet = self.counts, op.overloadpacket
        if not op.is_view and packet not in WITHOUT_KERNEL:
            counts.launches[packet.__name__] += 1
        if _waits(op, args, kwargs, writes_gpu):
            counts.waits[_place()] += 1
        if packet in MATRIX_PRODUCTS:
            kind = str(result.dtype).removeprefix("torch.")
            if kind == "float32" and torch.backends.cuda.matmul.fp32_precision == "tf32":
                kind = "tf32"
            counts.products[kind] += 1
            if kind == "float32":
                counts.float32_products[_place()] += 1


def _check_devices(op, args, tensors):
    packet = op.overloadpacket
    if packet in INDEXING:  # A GPU tensor may have indices on the CPU, but not the reverse.
        tensors = [args[0], *(args[2:3] if isinstance(args[0], OnGpu) else tensors)]
    on_cpu = [each for each in tensors if not isinstance(each, OnGpu) and each.ndim]
    if on_cpu and packet not in MAY_MIX_DEVICES:
        raise RuntimeError(f"{op} got tensors on both the CPU and the GPU, at {_place()}")


def _waits(op, args, kwargs, writes_gpu):
    """Whether the host stands still until the GPU has done all that was launched before."""
    packet = op.overloadpacket
    if packet is aten._to_copy:
        is_upload = not isinstance(args[0], OnGpu)
        return not kwargs.get("non_blocking") if is_upload else not writes_gpu
    if packet is aten.copy_:
        target, source, *non_blocking = args
        is_upload = not isinstance(source, OnGpu) and source.ndim > 0
        return not any(non_blocking) if is_upload else not isinstance(target, OnGpu)
    if packet in INDEXING:
        indices = [index for index in args[1] if index is not None]
        is_number = len(args) > 2 and not isinstance(args[2], OnGpu)
        if is_number and [index.dtype for index in indices] == [torch.bool]:
            return not isinstance(indices[0], OnGpu)  # CUDA makes `masked_fill_` of it.
        return is_number or any(
            index.dtype == torch.bool or not isinstance(index, OnGpu) for index in indices
        )
    if op is aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is None
    return packet in WAITING


def _wrapped(op, args, tensors, result):
    """The result on the pretend GPU. An operator that works in place returns what it was given."""
    given = {id(_held(each)): each for each in tensors} if op._schema.is_mutable else {}

    def wrap(values):
        tensor = given.get(id(values))
        if tensor is None:
            return OnGpu(values)
        if tensor.shape != values.shape:  # After `resize_`, or as an `out=` of another size.
            with torch._C._DisableTorchDispatch():
                tensor.data = OnGpu(values)
        return tensor

    if op.is_view and torch.is_inference_mode_enabled() and not args[0].is_inference():
        with torch.inference_mode(False):  # A view of a weight is no inference tensor.
            return tree_map_only(torch.Tensor, wrap, result)
    return tree_map_only(torch.Tensor, wrap, result)


_running = []
"""The counts of the `pretend_gpu` that is entered."""


class _OneKernel(torch.autograd.Function):
    """A function of tensors that is one call forward and one backward on CUDA."""

    @staticmethod
    def forward(context, name, function, *tensors):
        if not all(isinstance(tensor, OnGpu) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on both the CPU and the GPU, at {_place()}")
        _running[-1].launches[name] += 1
        context.name, context.function, context.random = name, function, torch.get_rng_state()
        context.save_for_backward(*tensors)
        with _disable_current_modes():
            outputs = function(*(tensor.held.float() for tensor in tensors))
            outputs = [output.to(tensors[0].dtype) for output in outputs]
        return tuple(map(OnGpu, outputs))

    @staticmethod
    def backward(context, *gradients):
        _running[-1].launches[f"{context.name}_backward"] += 1
        tensors = _held(context.saved_tensors)
        with _disable_current_modes(), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            torch.set_rng_state(context.random)  # Once more, with the same dropout.
            inputs = [tensor.detach().float().requires_grad_() for tensor in tensors]
            found = torch.autograd.grad(
                context.function(*inputs),
                inputs,
                [gradient.held.float() for gradient in gradients],
                materialize_grads=True,
            )
            found = [each.to(tensor.dtype) for each, tensor in zip(found, tensors, strict=True)]
        return None, None, *map(OnGpu, found)


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
    if {key.dtype, value.dtype} != {query.dtype}:
        raise RuntimeError(f"attention got a query, key and value of several types, at {_place()}")
    masks = [] if attn_mask is None else [attn_mask]

    def attend(query, key, value, mask=None):
        if mask is not None and attn_mask.dtype == torch.bool:
            mask = mask.bool()
        attended = aten.scaled_dot_product_attention(
            query, key, value, mask, dropout_p, is_causal, **options
        )
        return [attended]

    return _OneKernel.apply("attention", attend, query, key, value, *masks)[0]


def _varlen_attention(query, key, value, starts, key_starts, longest, most_keys, *, window_size):
    """`varlen_attn`, one sentence at a time, with the demands of flash attention."""
    if {query.dtype, key.dtype, value.dtype} not in ({torch.float16}, {torch.bfloat16}):
        raise RuntimeError(f"flash attention needs one type of half precision, at {_place()}")
    if {starts.dtype, key_starts.dtype} != {torch.int32}:
        raise RuntimeError(f"flash attention needs its offsets in int32, at {_place()}")
    is_causal = {(-1, 0): True, (-1, -1): False}[window_size]
    with _disable_current_modes():
        lengths, key_lengths = (each.held.diff().tolist() for each in (starts, key_starts))
    assert max(lengths) <= longest and max(key_lengths) <= most_keys

    def attend(query, key, value):
        sentences = zip(
            query.split(lengths), *(x.split(key_lengths) for x in (key, value)), strict=True
        )
        attended = [
            aten.scaled_dot_product_attention(
                *(x.transpose(0, 1) for x in each), None, 0, is_causal
            )
            for each in sentences
        ]
        return [torch.cat(attended, 1).transpose(0, 1).contiguous()]

    return _OneKernel.apply("varlen_attention", attend, query, key, value)[0]


def _as_for_cudnn(tensors):
    """Under autocast, cuDNN's recurrent layers compute in float16, even if bfloat16 is wanted."""
    is_mixed = torch.is_autocast_enabled("cuda")
    return [tensor.half() if is_mixed else tensor for tensor in tensors]


def _lstm(inputs, state, weights, *options):
    def run(inputs, h, c, *weights):
        return aten.lstm(inputs, [h, c], weights, *options)

    return _OneKernel.apply("cudnn_lstm", run, *_as_for_cudnn([inputs, *state, *weights]))


def _gru(inputs, state, weights, *options):
    def run(inputs, h, *weights):
        return aten.gru(inputs, h, weights, *options)

    return _OneKernel.apply("cudnn_gru", run, *_as_for_cudnn([inputs, state, *weights]))


def _rnn_relu(inputs, state, weights, *options):
    def run(inputs, h, *weights):
        return aten.rnn_relu(inputs, h, weights, *options)

    return _OneKernel.apply("cudnn_rnn", run, *_as_for_cudnn([inputs, state, *weights]))


def _dropout(values, proportion, train):
    return torch.native_dropout(values, proportion, True)[0] if train and proportion else values


FUSED_ON_CUDA = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.lstm.input: _lstm,
    aten.gru.input: _gru,
    aten.rnn_relu.input: _rnn_relu,
    aten.dropout.default: _dropout,
}
"""Operators that torch would take apart on any device but CUDA."""


@cache
def _register_device():
    """Once for the process. None of this affects the CPU."""
    c10 = ctypes.CDLL(str(next((Path(torch.__file__).parent / "lib").glob("libc10.*"))))
    guards = (ctypes.c_void_p * 21).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    xla, meta = 9, 14
    guards[xla] = guards[meta]  # A device needs a guard, and that of `meta` does nothing.
    with torch.device("meta"):  # torch lists its constructors once, and must not see the patches.
        torch.empty(0)
    library = torch.library.Library("aten", "IMPL")
    for op, function in FUSED_ON_CUDA.items():
        library.impl(op, function, "AutogradXLA")
    return library


def _on_cpu_first(make):
    def made(*arguments, **options):
        if options.get("device") != GPU:
            return make(*arguments, **options)
        return make(*arguments, **options | {"device": "cpu"}).to(GPU)

    return made


def _taking_gpu_for_cuda(function):
    def as_cuda(value):
        return "cuda" if isinstance(value, str) and value == GPU.type else value

    def call(*arguments, **options):
        return function(*map(as_cuda, arguments), **{k: as_cuda(v) for k, v in options.items()})

    return call


def _patches():
    """What torch decides in Python by the name of the device or the class of the tensor."""
    # So that `Module.to` keeps each parameter the same object, as it does for CUDA.
    yield patch("torch.__future__._swap_module_params_on_conversion", True)
    for name in ("tensor", "as_tensor"):
        yield patch.object(torch, name, _on_cpu_first(getattr(torch, name)))
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        yield patch.object(torch, name, _taking_gpu_for_cuda(getattr(torch, name)))
    yield patch.object(torch.autocast, "__init__", _taking_gpu_for_cuda(torch.autocast.__init__))
    yield patch("torch.utils.checkpoint._infer_device_type", lambda *_: "cuda")
    yield patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)
    yield patch("torch.cuda.is_bf16_supported", lambda including_emulation=True: True)
    yield patch("torch.nn.attention.varlen.varlen_attn", _varlen_attention)
    yield patch("torch.optim.adam._device_dtype_check_for_fused")
    foreach_devices, foreach_types = lambda: [GPU.type], [torch.Tensor, torch.nn.Parameter, OnGpu]
    for module in (torch.utils._foreach_utils, sys.modules["torch.optim.optimizer"]):
        yield patch.object(module, "_get_foreach_kernels_supported_devices", foreach_devices)
        yield patch.object(module, "_foreach_supported_types", foreach_types)


def _triton_patches():
    """A Triton kernel runs in Triton's interpreter, on the held values, and counts once.

    `TRITON_INTERPRET=1` would not do: it has effect only before Triton is first imported, which
    torch may have done, and then for the rest of the process.
    """
    if not find_spec("triton"):
        return
    from triton.runtime import interpreter
    from triton.runtime.jit import JITFunction

    interpreted, modules_called = cache(interpreter.InterpretedFunction), set()

    def launch(kernel, *arguments, **options):
        tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
        if any(isinstance(tensor, OnGpu) for tensor in tensors):
            if not all(isinstance(tensor, OnGpu) for tensor in tensors):
                raise RuntimeError(f"a Triton kernel got a tensor on the CPU, at {_place()}")
            _running[-1].launches[f"triton:{kernel.fn.__name__}"] += 1
        modules_called.clear()
        with _disable_current_modes():
            return interpreted(kernel.fn).run(*_held(arguments), **_held(options))

    def call_from_kernel(function, *arguments, **options):
        # A call sets up Triton's language for the function's module, which is slow. Once will do.
        if function.fn.__module__ in modules_called:
            return interpreted(function.fn).rewrite()(*arguments, **options)
        modules_called.add(function.fn.__module__)
        return interpreted(function.fn)(*arguments, **options)

    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_for_loops(tensor, *others):
        """In Triton 3.6, a loop's bound cannot be a kernel's value with NumPy 2.4 or later."""
        patch_tensor(tensor, *others)
        tensor.__index__ = lambda scalar: scalar.handle.data.item()

    create_dot = interpreter.InterpreterBuilder.create_dot

    def dot_in_float32(builder, left, right, *others):
        """The interpreter would multiply bfloat16's bits as whole numbers."""
        wide = interpreter.tl.float32
        return create_dot(builder, *(builder.cast_impl(x, wide) for x in (left, right)), *others)

    yield patch.object(interpreter.InterpreterBuilder, "create_dot", dot_in_float32)
    yield patch.object(interpreter, "_patch_lang_tensor", patch_tensor_for_loops)
    yield patch.object(JITFunction, "run", launch)
    yield patch.object(JITFunction, "__call__", call_from_kernel)


@contextmanager
def pretend_gpu():
    """Within this block, `GPU` is a device. It gives the `Counts`, which may be cleared."""
    _register_device()
    with ExitStack() as stack:
        for patches in (_patches, _triton_patches):
            for each in patches():
                stack.enter_context(each)
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        counts = stack.enter_context(_Mode()).counts
        _running.append(counts)
        stack.callback(_running.pop)
        yield counts
