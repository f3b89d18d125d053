"""Reading and writing a strided window of memory, on XLA's arrays, which have no strides."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from aten_xla._core.dtypes import as_dtype
from aten_xla._core.symbols import value_of
from aten_xla._core.tensors import Array, fit
from aten_xla.execution.transfers import inverse
from aten_xla.frontends.lazy.forms import Form
from aten_xla.frontends.lazy.values import Step, step


def _reinterpret(flat: Array, dtype: np.dtype) -> Array:
    """The same bytes as elements of another dtype. The last one is filled out with zeros."""
    if flat.dtype == dtype:
        return flat
    if flat.dtype.kind == "c":
        return _reinterpret(jnp.stack([flat.real, flat.imag], -1).reshape(-1), dtype)
    if dtype.kind == "c":
        parts = _reinterpret(flat, np.finfo(dtype).dtype)
        parts = fit(parts, [parts.size + parts.size % 2]).reshape(-1, 2)
        return lax.complex(parts[:, 0], parts[:, 1])
    if flat.dtype == bool:
        return _reinterpret(flat.astype(np.uint8), dtype)
    if dtype.kind == "b":
        return _reinterpret(flat, np.dtype(np.uint8)) != 0
    if (ratio := dtype.itemsize // flat.dtype.itemsize) > 1:
        flat = fit(flat, [flat.size + -flat.size % ratio]).reshape(-1, ratio)
    return lax.bitcast_convert_type(flat, dtype).reshape(-1)


class _Window:
    """Where the elements of ``form`` lie in memory that is held as a tensor of form ``base``.

    Most windows are a box in some reshaping of the memory, and XLA slices those. The rest
    take a gather or a scatter. The offset is an operand, so moving a window compiles nothing.
    """

    def __init__(self, base: Form, form: Form, offset: int) -> None:
        self.base, self.form = base, form
        moving = [axis for axis, size in enumerate(form.shape) if size > 1 and form.strides[axis]]
        self.moving = moving
        self.axes = sorted(moving, key=lambda axis: -form.strides[axis])
        self.strides = [form.strides[axis] for axis in self.axes]
        self.sizes = [form.shape[axis] for axis in self.axes]
        length = -(-base.nbytes // form.dtype.itemsize)
        self.covers = math.prod(self.sizes) == length
        if not self.strides or self.strides[-1] != 1:
            self.strides.append(1)
            self.sizes.append(1)
        pairs = list(zip(self.strides, self.strides[1:]))
        self.grid = [-(-length // self.strides[0]), *(outer // inner for outer, inner in pairs)]
        nested = form.numel and all(outer % inner == 0 for outer, inner in pairs)
        self.is_box = bool(nested) and all(
            offset // stride % extent + size <= extent
            for stride, size, extent in zip(self.strides, self.sizes, self.grid)
        )

    def _corner(self, offset: Any) -> list[Any]:
        return [
            0 if size == extent else offset // stride % extent
            for stride, size, extent in zip(self.strides, self.sizes, self.grid)
        ]

    def _positions(self, offset: Any) -> Array:
        steps = (
            lax.broadcasted_iota(np.int64, self.sizes, axis) * stride
            for axis, stride in enumerate(self.strides)
        )
        return sum(steps, start=offset)

    def _flat(self, whole: Array) -> Array:
        ordered = whole.transpose(self.base.order) if self.base.order else whole
        return _reinterpret(ordered.reshape(-1), as_dtype(self.form.dtype))

    def _signed(self, array: Array) -> Array:
        array = jnp.conj(array) if self.form.conj else array
        return -array if self.form.neg else array

    def read(self, whole: Array, offset: Any = 0) -> Array:
        form, offset = self.form, value_of(offset)
        if not form.numel:
            return jnp.zeros(form.shape, as_dtype(form.dtype))
        flat = self._flat(whole)
        if self.is_box:
            grid = fit(flat, [math.prod(self.grid)]).reshape(self.grid)
            if isinstance(offset, int):
                corner = self._corner(offset)
                part = lax.slice(grid, corner, [a + b for a, b in zip(corner, self.sizes)])
            else:
                part = lax.dynamic_slice(grid, self._corner(offset), self.sizes)
        else:
            part = flat.at[self._positions(offset)].get(mode="promise_in_bounds")
        part = part.reshape(self.sizes[: len(self.axes)])
        part = part.transpose([self.axes.index(axis) for axis in self.moving])
        return lax.broadcast_in_dim(self._signed(part), form.shape, self.moving)

    def write(self, whole: Array, part: Array, offset: Any = 0) -> Array:
        base, offset = self.base, value_of(offset)
        kept = [size if axis in self.moving else 1 for axis, size in enumerate(part.shape)]
        part = lax.slice(part, [0] * part.ndim, kept).reshape([kept[axis] for axis in self.moving])
        part = part.transpose([self.moving.index(axis) for axis in self.axes])
        part, flat = self._signed(part).reshape(self.sizes), self._flat(whole)
        if self.is_box:
            grid = fit(flat, [math.prod(self.grid)]).reshape(self.grid)
            flat = lax.dynamic_update_slice(grid, part, self._corner(offset)).reshape(-1)
        else:
            flat = flat.at[self._positions(offset)].set(part, mode="promise_in_bounds")
        flat = fit(_reinterpret(flat, whole.dtype), [base.numel])
        if base.order is None:
            return flat.reshape(base.shape)
        ordered = flat.reshape([base.shape[axis] for axis in base.order])
        return ordered.transpose(inverse(base.order))


def laid_out(base: Form, data: torch.Tensor) -> torch.Tensor:
    """The data with the strides of ``base``, from the start of its memory."""
    if data.stride() == base.strides and not data.storage_offset():
        return data
    return base.empty(data.device).copy_(data)


def read_eagerly(base: Form, form: Form, whole: torch.Tensor, offset: int = 0) -> torch.Tensor:
    if not form.numel:
        return torch.empty(form.shape, dtype=form.dtype, device=whole.device)
    return form.over(laid_out(base, whole).untyped_storage(), offset).resolve_conj().resolve_neg()


def write_eagerly(
    base: Form, form: Form, whole: torch.Tensor, part: torch.Tensor, offset: int = 0
) -> torch.Tensor:
    whole = base.empty(whole.device).copy_(whole)
    once = tuple(slice(None if stride else 1) for stride in form.strides)
    form.over(whole.untyped_storage(), offset)[once].copy_(part[once])
    return whole


@lru_cache(maxsize=4096)
def reader(base: Form, form: Form, offset: int) -> tuple[Step, bool]:
    """The step that reads a window, and whether it takes the offset after the memory."""
    window = _Window(base, form, offset)
    key = ("read", base, form, window.is_box)
    takes_offset = not (window.covers and window.is_box)
    return step(key, "", window.read, partial(read_eagerly, base, form)), takes_offset


@lru_cache(maxsize=4096)
def writer(base: Form, form: Form, offset: int) -> Step:
    window = _Window(base, form, offset)
    key = ("write", base, form, window.is_box)
    return step(key, "", window.write, partial(write_eagerly, base, form))
