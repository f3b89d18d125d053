"""An op's forms on torch tensors, each compared with the plain op."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from aten_xla._core.op import leaves
from aten_xla.frontends.direct import Function
from codegen.verification.calls import Call

_SAVE_FACTORS = ("aten::_linalg_det", "aten::_linalg_slogdet")


def _strided(tensor: torch.Tensor) -> torch.Tensor:
    """The same elements, transposed in memory and with gaps between them."""
    backwards = list(reversed(range(tensor.ndim)))
    spaced = tensor.new_zeros([*reversed(tensor.shape), 2])[..., 1]
    return spaced.permute(backwards).copy_(tensor)


def _function(call: Call, inplace: bool = False) -> Function:
    return Function(call.op.packet, inplace=inplace, overload=call.op.overload)


def _in_place(call: Call) -> list[Any]:
    call = call.map(torch.clone)
    if call.invoke(_function(call, inplace=True)) is not call.bound[0]:
        raise AssertionError("the in-place form did not return its first argument")
    return [call.bound[0]]


def _into(call: Call, plain: list[Any]) -> list[Any]:
    targets = [torch.empty(0, dtype=each.dtype) for each in plain]
    call.invoke(_function(call), out=targets[0] if len(targets) == 1 else tuple(targets))
    return targets


def forms(call: Call, plain: list[Any]) -> Iterator[tuple[str, Callable[[], list[Any]]]]:
    """Each form that fits this call, with a function that gives its results."""
    op = call.op
    # With a storage offset, the result depends on how the input lies in memory.
    # So do the LU factors that a determinant saves.
    follows_layout = "storage_offset" in call.named or op.packet in _SAVE_FACTORS
    if not follows_layout and not op.signature.writes:
        reordered = call.map(torch.clone if op.signature.is_view else _strided)
        yield "non-contiguous", lambda: leaves(reordered.invoke(_function(call)))
    if not all(isinstance(each, torch.Tensor) for each in plain):
        return
    if "out" in op.variants:
        yield "out", partial(_into, call, plain)
    with suppress(AttributeError, IndexError):
        first = call.bound[0]
        if "inplace" in op.variants and (first.shape, first.dtype) == (
            plain[0].shape,
            plain[0].dtype,
        ):
            yield "inplace", partial(_in_place, call)
