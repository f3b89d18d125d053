"""Tensors to XLA and back, sharing memory wherever XLA allows."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import torch

from aten_xla._core import private
from aten_xla._core.errors import Unsupported
from aten_xla.execution import metrics
from aten_xla.execution.graph import Order

# XLA copies a host buffer that does not start at a multiple of this.
_ALIGNMENT = 64
# Its GPU kernels expect this of every argument.
_GPU_ALIGNMENT = 16


@cache
def xla_device(device: torch.device) -> Any:
    if device.type == "cpu":
        return private.synchronous_cpu()
    if device.type == "cuda":
        try:
            return jax.local_devices(backend="cuda")[device.index or 0]
        except RuntimeError as error:
            raise RuntimeError("CUDA tensors need JAX's CUDA plugin (jax[cuda13])") from error
    raise Unsupported(f"XLA cannot read tensors on {device}")


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[bool, Order]:
    """Whether these strides fill their memory with no gap or overlap, and in which order."""
    spread = [axis for axis, size in enumerate(shape) if size != 1]
    ranked = iter(sorted(spread, key=lambda axis: -strides[axis]))
    order = tuple(next(ranked) if size != 1 else axis for axis, size in enumerate(shape))
    expected = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != expected:
            return 0 in shape, None
        expected *= shape[axis]
    return True, None if order == tuple(range(len(shape))) else order


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _share(tensor: torch.Tensor) -> Any:
    """A JAX array over the memory of a contiguous tensor."""
    if tensor.is_cpu:
        return jax.device_put(_view_as_numpy(tensor), xla_device(tensor.device))
    return jax.dlpack.from_dlpack(tensor.clone() if tensor.data_ptr() % _GPU_ALIGNMENT else tensor)


def _view_as_numpy(tensor: torch.Tensor) -> Any:
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(jnp.bfloat16)
    return tensor.numpy()


def sender(
    device: torch.device, shape: Sequence[int], order: Order, padded: bool, resident: bool
) -> Callable[[torch.Tensor], Any]:
    """The function that hands one argument to XLA: in memory order, padded to ``shape``."""
    stored = tuple(shape if order is None else (shape[axis] for axis in order))
    # A NumPy view is the cheapest way into a compiled call.
    hand_over = _view_as_numpy if device.type == "cpu" else _share

    def arrange(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.detach()
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.resolve_conj().resolve_neg()
        if private.is_zero_tensor(tensor):
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if order is not None:
            tensor = tensor.permute(order)
        if padded and tensor.shape != stored:
            whole = torch.zeros(stored, dtype=tensor.dtype, device=device)
            whole[tuple(map(slice, tensor.shape))] = tensor
            return whole
        return tensor.to(device).contiguous()

    def view(tensor: torch.Tensor) -> Any:
        if tensor.dtype is not torch.bfloat16 and not private.is_zero_tensor(tensor):
            array = tensor.numpy(force=True)
            array = array if order is None else array.transpose(order)
            if array.flags.c_contiguous:
                return array
        return hand_over(arrange(tensor))

    if device.type == "cpu" and not (padded or resident):
        return view
    if padded or not resident:
        return lambda tensor: hand_over(arrange(tensor))

    # An array over a weight's own memory sees every later write to it, so it is made once.
    shared: dict[int, tuple[int, Any, Any]] = {}
    tried = 0

    def send(tensor: torch.Tensor) -> Any:
        entry = shared.get(id(tensor))
        if entry is not None and entry[0] == tensor.data_ptr():
            return entry[1]
        nonlocal tried
        if tensor.data_ptr() % _ALIGNMENT and tensor.is_cpu and tensor.data_ptr() != tried:
            tried = tensor.data_ptr()
            private.realign(tensor)
        arranged = arrange(tensor)
        if arranged.data_ptr() == tensor.data_ptr() and tensor.numel():
            array = _share(arranged)
            if array.unsafe_buffer_pointer() == tensor.data_ptr():
                key = id(tensor)
                watch = weakref.ref(tensor, lambda _: shared.pop(key, None))
                shared[key] = (tensor.data_ptr(), array, watch)
                return array
        if tensor.numel():
            metrics.count("weight_copies")
        return hand_over(arranged)

    return send


def receiver(device: torch.device) -> Callable[[Any], torch.Tensor]:
    """The function that gives a tensor the memory of a finished XLA result."""
    return private.tensor_from_host if device.type == "cpu" else torch.from_dlpack


def trim(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """The true elements in memory of their own, so that the padding can be freed."""
    if tensor.shape == tuple(shape):
        return tensor
    return tensor[tuple(map(slice, shape))].clone(memory_format=torch.contiguous_format)
