"""In-place and ``out=`` overloads, as the functional overload that their schema matches."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from aten_xla._core.op import leaves
from aten_xla.execution.cache import Cache
from aten_xla.frontends.lazy import eager, forms, memory, private, sizes
from aten_xla.frontends.lazy.memory import View
from aten_xla.frontends.lazy.tensor import Device, Handler, LazyTensor, mixed_devices, resize, wrap

_PLACEMENT = ("dtype", "layout", "device", "pin_memory")


def _inputs(schema: Any, without: Sequence[str] = ()) -> list[tuple[str, bool]]:
    return [
        (str(each.type), each.kwarg_only)
        for each in schema.arguments
        if not (each.is_out or (each.kwarg_only and each.name in without))
    ]


def functional_form(func: Any) -> Any:
    """The overload that returns what this one writes, or None."""
    schema = func._schema
    written = [each for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    outs = [each for each in written if each.is_out]
    if outs:
        names = [schema.name]
    elif written and written[0].name == schema.arguments[0].name:
        namespace, _, name = schema.name.partition("::")
        plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
        names = [f"{namespace}::{plain}_functional", f"{namespace}::{plain}"]
    else:
        return None
    candidates = [
        each
        for name in names
        for each in private.schemas(name)
        if len(each.returns) == len(outs or written)
        and not any(argument.is_out for argument in each.arguments)
        and (outs or not each.is_mutable)
        and private.is_dispatched(private.full_name(each))
    ]
    # A factory's out= form takes its dtype and device from `out`.
    for without in ((), _PLACEMENT) if outs else ((),):
        for each in candidates:
            if _inputs(each, without) == _inputs(schema, without):
                return private.overload_of(each)
    return None


def check_overlap(name: str, target: View, operands: Sequence[Any]) -> None:
    """Refuse, as eager does, a write whose result would depend on the order of the elements."""
    form = target.form
    if form.symbolic:
        return
    if form.repeats and form.numel:
        raise RuntimeError(
            f"{name}: unsupported operation: more than one element of the written-to tensor "
            "refers to a single memory location. Please clone() the tensor first."
        )
    for operand in operands:
        if type(operand) is LazyTensor:
            view = operand._view
            if view.buffer is target.buffer and view is not target and _straddles(view, target):
                raise RuntimeError(
                    f"{name}: unsupported operation: some elements of the input tensor and the "
                    "written-to tensor refer to a single memory location. Please clone() it first."
                )


def _straddles(first: View, second: View) -> bool:
    if not all(not v.form.symbolic and v.form.dense and v.form.numel for v in (first, second)):
        return False
    a, b = (view.offset * view.form.dtype.itemsize for view in (first, second))
    if (a, first.form.nbytes) == (b, second.form.nbytes):
        return first.form.strides != second.form.strides
    return a < b + second.form.nbytes and b < a + first.form.nbytes


class _Objections:
    """Eager's objections to an overlap or a dtype, which differ from op to op.

    Such calls are rare, so eager itself is asked, once for each kind of call.
    """

    def __init__(self, func: Any) -> None:
        self._func = func
        self._accepted: Cache[bool] = Cache()

    def check_overlap(self, targets: Sequence[Any], args: Sequence[Any], kwargs: Any) -> None:
        views = [each._view for each in leaves([args, [*kwargs.values()]]) if _is_plain(each)]
        for target in filter(_is_plain, targets):
            form, buffer = target._view.form, target._view.buffer
            if form.repeats or sum(view.buffer is buffer for view in views) > 1:
                return self.ask("single memory location", args, kwargs)

    def ask(self, topic: str, args: Sequence[Any], kwargs: Any) -> None:
        tensors = [each for each in leaves([args, [*kwargs.values()]]) if torch.is_tensor(each)]
        if not all(map(_is_plain, tensors)):
            return
        buffers = [each._view.buffer for each in tensors]
        key = (
            topic,
            *((t._view.form, t._view.offset, buffers.index(t._view.buffer)) for t in tensors),
        )
        if not self._accepted.get(key):
            error = eager.refusal(self._func, args, kwargs)
            if error is not None and topic in str(error).lower():
                raise error
            self._accepted.put(key, True)


def _is_plain(value: Any) -> bool:
    return type(value) is LazyTensor and not value._view.form.symbolic


def _check_cast(name: str, dtype: torch.dtype, target: torch.Tensor) -> None:
    if not torch.can_cast(dtype, target.dtype):
        raise RuntimeError(
            f"{name}: result type {dtype} can't be cast to the desired output type {target.dtype}"
        )


def same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are equal. Pending sizes are computed only if that cannot be told."""
    return len(first) == len(second) and all(
        sizes.same(a, b) or sizes.concrete(a) == sizes.concrete(b) for a, b in zip(first, second)
    )


def store(target: torch.Tensor, result: LazyTensor) -> None:
    """Write a tensor to one of the same shape, in that one's dtype."""
    if not isinstance(target, LazyTensor):
        target.copy_(result)
        return
    if result.dtype != target.dtype:
        result = torch.ops.aten._to_copy.default(result, dtype=target.dtype)
    target._view.write(result._view.read())


class InPlace:
    def __init__(self, func: Any, functional: Any, handler: Handler) -> None:
        self.name, self.handler = func.name(), handler
        self._objections = _Objections(func)
        # An optimizer is mostly such ops, and this way makes no tensor for their results.
        self._record = getattr(getattr(handler, "lowered", None), "record", None)
        self._elementwise = torch.Tag.pointwise in func.tags
        # The two overloads may name their keyword arguments differently.
        pairs = zip(func._schema.arguments, functional._schema.arguments)
        self._renamed = {a.name: b.name for a, b in pairs if a.kwarg_only and a.name != b.name}
        self._defaults = [
            each.default_value for each in func._schema.arguments if not each.kwarg_only
        ]
        self._required = sum(not each.has_default_value() for each in functional._schema.arguments)

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target = args[0]
        if not isinstance(target, LazyTensor):
            if target.ndim:
                raise RuntimeError(mixed_devices(self.name, target))
        elif self._elementwise:
            check_overlap(self.name, target._view, args)
        else:
            self._objections.check_overlap([target], args, kwargs)
        if len(args) < self._required:
            args = [*args, *self._defaults[len(args) :]]
        if self._renamed:
            kwargs = {self._renamed.get(name, name): value for name, value in kwargs.items()}
        if self._record is not None and type(target) is LazyTensor:
            form, value = self._record(args, kwargs)[0]
            if form is target._view.form:
                target._view.write(value)
                return target
            result = wrap(memory.fresh(form, value))
        elif (result := self.handler(args, kwargs)) is NotImplemented:
            return result
        if not same_shape(result.shape, target.shape):
            raise RuntimeError(
                f"{self.name}: output with shape {list(target.shape)} doesn't match the "
                f"broadcast shape {list(result.shape)}"
            )
        _check_cast(self.name, result.dtype, target)
        store(target, result)
        return target


class InPlaceMany:
    """An in-place op that writes several arguments. Its functional form returns them in order."""

    def __init__(self, func: Any, functional: Any, handler: Handler) -> None:
        self.handler, self._returns = handler, len(func._schema.returns)
        arguments = enumerate(func._schema.arguments)
        self._written = [n for n, each in arguments if each.alias_info and each.alias_info.is_write]

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (results := self.handler(args, kwargs)) is NotImplemented:
            return results
        for target, result in zip(leaves([args[n] for n in self._written]), leaves(results)):
            store(target, result)
        return args[0] if self._returns else None


class Out:
    def __init__(self, func: Any, functional: Any, handler: Handler) -> None:
        self.name, self.handler = func.name(), handler
        self._outs = [each.name for each in func._schema.arguments if each.is_out]
        self._returns = len(func._schema.returns)
        self._objections = _Objections(func)
        self._keywords = {each.name for each in functional._schema.arguments if each.kwarg_only}

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given, kwargs = kwargs, dict(kwargs)
        outs = [kwargs.pop(name) for name in self._outs]
        targets = leaves(outs)
        for target in targets:
            if not isinstance(target, LazyTensor):
                raise RuntimeError(mixed_devices(self.name, target))
        self._objections.check_overlap(targets, args, given)
        if "device" in self._keywords:
            kwargs["device"] = Device.torch_device
        # Factories, sums and scans compute in the dtype of `out`. A norm's is that of its input.
        is_open = "dtype" in self._keywords and kwargs.get("dtype") is None and len(targets) == 1
        from_complex = bool(args) and torch.is_tensor(args[0]) and args[0].is_complex()
        if is_open and (targets[0].is_complex() or not from_complex):
            kwargs["dtype"] = targets[0].dtype
        results = self.handler(args, kwargs)
        if results is NotImplemented:
            return results
        pairs = [pair for pair in zip(targets, leaves(results), strict=True) if pair[1] is not None]
        for target, result in pairs:
            _check_cast(self.name, result.dtype, target)
            if result.dtype != target.dtype:
                self._objections.ask("type", args, given)
        for target, result in pairs:
            if not same_shape(result.shape, target.shape):
                self._resize(target, result)
            store(target, result)
        return tuple(outs) if self._returns > 1 else outs[0] if self._returns else None

    def _resize(self, target: LazyTensor, result: LazyTensor) -> None:
        if target.numel():
            warnings.warn(
                f"An output with one or more elements was resized since it had shape "
                f"{list(target.shape)}, which does not match the required output shape "
                f"{list(result.shape)}.",
                stacklevel=2,
            )
        form = result._view.settled().form
        dense = forms.form(form.shape, form.strides, target.dtype)
        resize(target, dense if dense.dense else forms.contiguous(form.shape, target.dtype))
