"""A tensor's shape, strides and dtype, as eager would have them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import torch

from aten_xla._core.dtypes import as_dtype
from aten_xla._core.tensors import Spec
from aten_xla.execution.graph import Order
from aten_xla.execution.transfers import memory_order
from aten_xla.frontends.lazy import private


class Form:
    """Equal forms of plain sizes are one object, so they compare and hash by identity."""

    # Whether a size or stride may be a torch.SymInt.
    symbolic = False

    def __init__(
        self,
        shape: tuple[Any, ...],
        strides: tuple[Any, ...],
        dtype: torch.dtype,
        conj: bool = False,
        neg: bool = False,
    ) -> None:
        self.shape, self.strides, self.dtype, self.conj, self.neg = shape, strides, dtype, conj, neg

    @cached_property
    def spec(self) -> Spec:
        return Spec(self.shape, as_dtype(self.dtype))

    @cached_property
    def numel(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def dense(self) -> bool:
        """Whether the elements fill their memory with no gap or overlap."""
        return memory_order(self.shape, self.strides)[0]

    @cached_property
    def order(self) -> Order:
        return memory_order(self.shape, self.strides)[1]

    @cached_property
    def span(self) -> int:
        """How many elements lie from the first to the last, inclusive."""
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return reach + 1 if self.numel else 0

    @cached_property
    def nbytes(self) -> int:
        return self.span * self.dtype.itemsize

    @cached_property
    def repeats(self) -> bool:
        """Whether an expanded dimension makes several elements share one place."""
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides))

    def over(self, storage: torch.UntypedStorage, offset: int) -> torch.Tensor:
        """An ordinary tensor of this form in the given memory."""
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        tensor.set_(storage, offset, self.shape, self.strides)
        private.set_conj(tensor, self.conj)
        private.set_neg(tensor, self.neg)
        return tensor

    def empty(self, device: Any) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


_forms: WeakValueDictionary[Any, Form] = WeakValueDictionary()


def form(
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    conj: bool = False,
    neg: bool = False,
) -> Form:
    key = (tuple(shape), tuple(strides), dtype, conj, neg)
    return _forms.get(key) or _forms.setdefault(key, Form(*key))


def form_of(tensor: torch.Tensor) -> Form:
    return form(tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg())


def dense_strides(shape: Sequence[Any], order: Order = None) -> tuple[Any, ...]:
    strides, stride = [1] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        size = shape[axis]
        stride = stride * (max(size, 1) if type(size) is int else torch.sym_max(size, 1))
    return tuple(strides)


def contiguous(shape: Sequence[int], dtype: torch.dtype) -> Form:
    return form(shape, dense_strides(shape), dtype)


def packed(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> Form:
    """The form of new memory that is laid out as this tensor is, if that leaves no gaps."""
    found = form(tensor.shape, tensor.stride(), dtype or tensor.dtype)
    return found if found.dense else contiguous(found.shape, found.dtype)
