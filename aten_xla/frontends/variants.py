"""The plain, in-place and ``out=`` forms of an op on torch tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from aten_xla._core.dtypes import to_torch
from aten_xla._core.op import Op, leaves
from aten_xla.frontends import torch_calls


def plain(op: Op, bound: Sequence[Any]) -> Any:
    signature = op.signature
    if signature.is_view and op.name.startswith("aten::"):
        # A view computes nothing, and only torch can make one that shares its base's memory.
        torch_calls.shapes_of(op, bound)
        args, kwargs = signature.unbind(bound)
        return op.torch_op(*args, **kwargs)
    written = signature.writes
    results = torch_calls.call(
        op, [_snapshot(v) if i in written else v for i, v in enumerate(bound)]
    )
    for argument, result in written.items():
        if (target := bound[argument]) is not None:
            if target.shape != results[result].shape:
                target.resize_(results[result].shape)
            returned = result < signature.returns
            results[result] = target.copy_(
                results[result] if returned else results[result].detach()
            )
    if signature.returns_list:
        return results
    return (
        tuple(results[: signature.returns]) if signature.returns > 1 else next(iter(results), None)
    )


def _snapshot(value: Any) -> Any:
    """The value as it is now, for a backward pass that runs after it has been overwritten."""
    return value.clone() if isinstance(value, torch.Tensor) and torch.is_grad_enabled() else value


def check_cast(op: Op, dtype: torch.dtype, target: torch.Tensor) -> None:
    if not torch.can_cast(dtype, target.dtype):
        raise RuntimeError(
            f"{op.name}: result type {dtype} can't be cast to the desired output type {target.dtype}"
        )


def in_place(op: Op, bound: Sequence[Any]) -> torch.Tensor:
    target = bound[0]
    needs_graph = any(getattr(each, "requires_grad", False) for each in leaves(list(bound)))
    before = _snapshot(target) if needs_graph else target
    result = plain(op, [before if each is target else each for each in bound])
    if result.shape != target.shape:
        raise RuntimeError(
            f"{op.name}: a result of shape {list(result.shape)} cannot be written in place "
            f"to a tensor of shape {list(target.shape)}"
        )
    check_cast(op, result.dtype, target)
    return target.copy_(result)


def into(op: Op, bound: Sequence[Any], out: Any) -> Any:
    if "out" not in op.variants:
        raise TypeError(f"{op.name} has no out= form in the manifest")
    operands = leaves([list(bound), out])
    if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in operands):
        raise RuntimeError(
            f"{op.name}: out= does not support autograd, but an argument requires grad"
        )
    bound = _computing_in(out, op, bound)
    results, targets = leaves(plain(op, bound)), leaves(out)
    if len(results) != len(targets):
        raise TypeError(
            f"{op.name} has {len(results)} results, but out= has {len(targets)} tensors"
        )
    for result, target in zip(results, targets):
        check_cast(op, result.dtype, target)
    for result, target in zip(results, targets):
        (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
    return out


def _computing_in(out: Any, op: Op, bound: Sequence[Any]) -> Sequence[Any]:
    """An op that can be told its dtype computes in that of ``out``, unless it is told another."""
    for index, parameter in enumerate(op.signature.parameters):
        is_open = parameter.name == "dtype" and bound[index] is None and torch.is_tensor(out)
        if is_open and to_torch(leaves(torch_calls.shapes_of(op, bound))[0].dtype) != out.dtype:
            return [*bound[:index], out.dtype, *bound[index + 1 :]]
    return bound


def take_out(candidates: Sequence[Op], kwargs: dict[str, Any]) -> Any:
    """Remove and return the output tensors, given as ``out=`` or by torch's names for them."""
    if not kwargs or not candidates:
        return None
    taken = {parameter.name for op in candidates for parameter in op.signature.parameters}
    if "out" in kwargs and "out" not in taken:
        return kwargs.pop("out")
    for names in _out_names(candidates[0].packet):
        if all(name in kwargs for name in names) and not taken.issuperset(names):
            found = tuple(kwargs.pop(name) for name in names)
            return found if len(found) > 1 else found[0]
    return None


@cache
def _out_names(packet: str) -> list[list[str]]:
    found = (
        [argument.name for argument in schema.arguments if argument.is_out]
        for schema in torch._C._jit_get_schemas_for_operator(packet)
    )
    return sorted(filter(None, found), key=len, reverse=True)
