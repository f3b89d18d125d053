"""Recording an op of the manifest. All that depends only on shapes is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import jax
import torch

from aten_xla._core import trace
from aten_xla._core.dtypes import to_torch
from aten_xla._core.errors import NeedsBucket, Unsupported
from aten_xla._core.op import Op, leaves, map_leaves
from aten_xla._core.signature import Kind
from aten_xla._core.sizes import Size
from aten_xla._core.symbols import Symbolic, symbols_of, value_of
from aten_xla._core.tensors import Spec
from aten_xla.frontends.lazy import forms, memory, private, recording, sizes, values
from aten_xla.frontends.lazy.forms import Form
from aten_xla.frontends.lazy.memory import Buffer, View
from aten_xla.frontends.lazy.tensor import NAME, LazyTensor, wrap
from aten_xla.frontends.lazy.values import Step, Value

_MOST_PLANS = 1024
_MOST_CHECKED = 64
_NUMERIC = (Kind.TENSOR, Kind.SCALAR, Kind.FLOAT)
_PLAIN = frozenset([int, bool, str, type(None), torch.dtype, torch.memory_format, torch.layout])


@dataclass(frozen=True)
class _Slot:
    """An argument that is an operand of the recorded call, and no part of its step."""

    index: int


@dataclass(eq=False)
class Plan:
    step: Step
    # A form for each result, or None where torch leaves it undefined.
    forms: list[Any]
    # The scalars that rules have accepted, or None if rules do not look at them.
    checked: set[Any] | None


class _Operands:
    """A call's tensors and scalars, and a key that tells which plan it needs."""

    __slots__ = ("items", "key", "symbolic")

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.key: list[Any] = [torch.get_default_dtype()]
        self.symbolic = False


class Lowered:
    def __init__(self, func: Any, op: Op) -> None:
        self.func, self.op, self.signature = func, op, op.signature
        parameters = self.signature.parameters
        self._numeric = [each.kind in _NUMERIC for each in parameters]
        self._places = {each.name: index for index, each in enumerate(parameters)}
        self._seeded = torch.Tag.nondeterministic_seeded in func.tags
        self._pointwise = torch.Tag.pointwise in func.tags
        self._writes = self.signature.writes
        self._is_simple = self.signature.returns == 1 and not (
            self.signature.returns_list or self._writes
        )
        # None where the shapes depend on the scalars, whose values then join the key.
        self._plans: dict[Any, Plan | None] = {}

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        results = self.record(args, kwargs)
        if self._is_simple:
            form, value = results[0]
            return wrap(View(Buffer(form, value), form))
        signature = self.signature
        returned = len(results) if signature.returns_list else signature.returns
        tensors = [each and wrap(memory.fresh(*each)) for each in results[:returned]]
        bound = signature.bind(args, kwargs) if self._writes else []
        for argument, index in self._writes.items():
            if bound[argument] is not None and results[index] is not None:
                bound[argument]._view.write(results[index][1])
                if index < returned:
                    tensors[index] = bound[argument]
        if signature.returns_list:
            return tensors
        return tuple(tensors) if returned > 1 else next(iter(tensors), None)

    def record(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The form and the value of each result."""
        call = _Operands()
        self._scan(args, self._numeric, call)
        if kwargs:
            call.key += kwargs
            self._scan(kwargs.values(), [self._numeric[self._places[n]] for n in kwargs], call)
        if call.symbolic:
            return self._record_symbolic(args, kwargs)
        items = call.items
        plan = self._plans.get(key := tuple(call.key))
        if plan is None or plan.checked is not None:
            plan, items = self._find_plan(key, items, args, kwargs)
            if plan is None:
                return self._record_symbolic(args, kwargs)
        recording.current().before(plan)
        operands = [each.read() if type(each) is View else each for each in items]
        if self._seeded:
            operands.append(_draw_seed(args, kwargs))
        value = Value(plan.step, operands, values.origin())
        if len(plan.forms) == 1:
            return [(plan.forms[0], value)]
        return [form and (form, Value(index, (value,))) for index, form in enumerate(plan.forms)]

    def _scan(self, args: Any, numeric: Sequence[bool], call: _Operands) -> None:
        key, items = call.key, call.items
        for arg, is_numeric in zip(args, numeric):
            kind = type(arg)
            if kind is LazyTensor:
                view = arg._view
                if view.form.symbolic:
                    if view.is_pending():
                        call.symbolic = True
                    else:
                        view = view.settled()
                key.append(view.form)
                items.append(view)
            elif is_numeric and (kind is float or kind is int):
                key.append(kind)
                items.append(arg)
            elif kind in _PLAIN:
                key.append(arg)
            elif kind is list or kind is tuple:
                key.append((len(arg),))
                self._scan(arg, [is_numeric] * len(arg), call)
            elif isinstance(arg, torch.Tensor):
                items.append(view := _view_of(arg))
                key.append(view.form)
            elif kind in sizes.SYMBOLIC:
                if isinstance(found := sizes.for_rules(arg), Symbolic):
                    call.symbolic = True
                else:
                    self._scan([found], [is_numeric], call)
            else:
                key.append(kind if kind is torch.Generator else repr(arg))

    def _find_plan(
        self, key: Any, items: list[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Plan | None, list[Any]]:
        plans = self._plans
        if len(plans) > _MOST_PLANS:
            plans.clear()
        scalars = repr([each for each in items if type(each) is not View])
        if (plan := plans.get(key, False)) is False:
            outline = _Outline(self, args, kwargs)
            results = outline.infer()
            if symbols_of([results]):
                return None, items
            plan = plans[key] = outline.general_plan(results)
            if plan is not None and plan.checked is not None:
                plan.checked.add(scalars)
        if plan is None:
            if (plan := plans.get((key, scalars))) is None:
                outline = _Outline(self, args, kwargs, lift_scalars=False)
                if symbols_of([results := outline.infer()]):
                    return None, items
                plan = plans[key, scalars] = outline.plan(results)
            return plan, [each for each in items if type(each) is View]
        if plan.checked is not None and scalars not in plan.checked:
            _Outline(self, args, kwargs).infer()
            if len(plan.checked) > _MOST_CHECKED:
                plan.checked.clear()
            plan.checked.add(scalars)
        return plan, items

    def _record_symbolic(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Record an op that takes or makes a pending size. Its symbols are new each time."""
        recording.current().before(self)
        outline = _Outline(self, args, kwargs)
        try:
            results = outline.infer()
            if outline.probe(results) is None:
                outline = _Outline(self, args, kwargs, lift_scalars=False)
        except NeedsBucket:
            if not outline.read_sizes():
                raise Unsupported("its shape depends on data that rules cannot see") from None
            return self.record(args, kwargs)
        step = outline.step(results)
        operands = [
            each.read() if isinstance(each, View) else _recorded(each) for each in outline.operands
        ]
        if self._seeded:
            operands.append(_draw_seed(args, kwargs))
        value = Value(step, operands, values.origin())
        picked = [value] if len(results) == 1 else [Value(n, (value,)) for n in range(len(results))]
        pending = {sizes.for_rules(size): size for size in outline.pending_sizes()}
        found = [spec and (_form_for(spec, v, pending), v) for spec, v in zip(results, picked)]
        return found


def _recorded(number: Any) -> Any:
    return number.node.recorded() if isinstance(number, sizes.SYMBOLIC) else number


def _form_for(spec: Spec, value: Value, pending: dict[Any, Any]) -> Form:
    dtype = to_torch(spec.dtype)
    if not spec.symbols:
        return forms.contiguous(spec.shape, dtype)
    for axis, size in enumerate(spec.shape):
        if isinstance(size, Size) and size not in pending:
            pending[size] = sizes.measured(value, axis, size)
    shape = tuple(pending[size] if isinstance(size, Size) else size for size in spec.shape)
    return sizes.SymbolicForm(shape, forms.dense_strides(shape), dtype)


def _view_of(tensor: torch.Tensor) -> View:
    if not isinstance(tensor, LazyTensor):
        return memory.upload(tensor)
    return tensor._view if tensor._view.is_pending() else tensor._view.settled()


def _draw_seed(args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """Drawn as the op is recorded, so that its numbers do not depend on where graphs are cut."""
    given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)]
    generator = given[0] if given else torch.default_generator
    with private.plain_torch():
        return int(torch.empty((), dtype=torch.int64).random_(generator=generator))


class _Outline:
    """One call, split into its operands and a template that its step keeps."""

    def __init__(
        self,
        owner: Lowered,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        lift_scalars: bool = True,
    ) -> None:
        self.owner, self.operands = owner, []  # type: ignore[var-annotated]
        self.template = owner.signature.bind(args, kwargs)
        # Operands come in the order in which the call gave them, as they do when it is scanned.
        for index in [*range(len(args)), *map(owner._places.__getitem__, kwargs)]:
            lifts = lift_scalars and owner._numeric[index]
            self.template[index] = self._lift(self.template[index], index, lifts)

    def _lift(self, arg: Any, index: int, lifts: bool) -> Any:
        if isinstance(arg, list | tuple):
            return [self._lift(each, index, lifts) for each in arg]
        if isinstance(arg, torch.Generator) or (isinstance(arg, torch.device) and arg.type == NAME):
            return None
        if isinstance(arg, sizes.SYMBOLIC) and not isinstance(sizes.for_rules(arg), Symbolic):
            arg = sizes.concrete(arg)
        if isinstance(arg, torch.Tensor):
            self._check_device(arg, index)
            arg = _view_of(arg)
        elif not (isinstance(arg, sizes.SYMBOLIC) or (lifts and type(arg) in (int, float))):
            return arg
        self.operands.append(arg)
        return _Slot(len(self.operands) - 1)

    def _check_device(self, tensor: torch.Tensor, index: int) -> None:
        parameter = self.owner.signature.parameters[index]
        # As on CUDA, single numbers and lists of indices may stay on the CPU.
        may_differ = tensor.ndim == 0 or (parameter.is_list and parameter.optional)
        if not (isinstance(tensor, LazyTensor) or may_differ or "device" in self.owner._places):
            raise RuntimeError(mixed_devices(self.owner.op.name, tensor))

    def pending_sizes(self) -> list[Any]:
        shapes = [each.form.shape if isinstance(each, View) else [each] for each in self.operands]
        return [size for shape in shapes for size in shape if sizes.is_pending(size)]

    def read_sizes(self) -> list[Any]:
        return [sizes.concrete(size) for size in self.pending_sizes()]

    def infer(self, scalar: Callable[[Any], Any] = lambda number: number) -> list[Any]:
        seen = [
            (
                each.form.spec
                if isinstance(each, View)
                else sizes.for_rules(each) if isinstance(each, sizes.SYMBOLIC) else scalar(each)
            )
            for each in self.operands
        ]
        bound, op = _filled(self.template, seen), self.owner.op
        with jax.enable_x64(True), trace.tracing(trace.Trace()), op.explaining(bound):
            results = leaves(op.apply_shapes(bound))
        if not all(each is None or hasattr(each, "shape") for each in results):
            raise Unsupported("it returns a Python value")
        return [None if each is None else Spec(each.shape, each.dtype) for each in results]

    def probe(self, results: list[Any]) -> bool | None:
        """Whether rules check the scalars' values, or None if the results depend on them."""
        probes: list[sizes.Probe] = []
        names = count()

        def stand_in(number: Any) -> Any:
            probes.append(sizes.Probe(f"scalar{next(names)}"))
            return probes[-1].number(type(number))

        if not any(type(each) in (int, float) for each in self.operands):
            return False
        try:
            general = self.infer(stand_in)
        except (NeedsBucket, TypeError, Unsupported):
            return None
        if not symbols_of([results]) and general != results:
            return None
        return any("consulted" in vars(probe) for probe in probes)

    def general_plan(self, results: list[Any]) -> Plan | None:
        """A plan for any values of the scalars, if there is one."""
        if (checks := self.probe(results)) is None:
            return None
        plan = self.plan(results)
        plan.checked = set() if checks else None
        return plan

    def plan(self, results: list[Any]) -> Plan:
        found = [spec and forms.contiguous(spec.shape, to_torch(spec.dtype)) for spec in results]
        if self._may_be_strided(found):
            for index, (form, example) in enumerate(zip(found, self._examples())):
                if form and example is not None and example.shape == form.shape:
                    found[index] = forms.packed(example, form.dtype)
        return Plan(self.step(results), found, None)

    def _may_be_strided(self, results: list[Any]) -> bool:
        if not any(form and len(form.shape) > 1 for form in results):
            return False
        views = [each.form for each in self.operands if isinstance(each, View)]
        plain = all(form is forms.contiguous(form.shape, form.dtype) for form in views)
        return not (plain and self.owner._pointwise and "memory_format" not in self.owner._places)

    def _examples(self) -> list[Any]:
        """The results of torch's meta kernel, which knows the strides that eager gives."""
        owner = self.owner
        with private.plain_torch():
            tensors = [e.form.empty("meta") if isinstance(e, View) else e for e in self.operands]
            bound = _filled(self.template, tensors)
            if "device" in owner._places:
                bound[owner._places["device"]] = torch.device("meta")
            args, kwargs = owner.signature.unbind(bound)
            try:
                return leaves(owner.func(*args, **kwargs))
            except Exception:
                return []

    def step(self, results: list[Any]) -> Step:
        owner, default = self.owner, torch.get_default_dtype()
        recipe = _Recipe(owner, self.template, default)
        key = (owner.op, repr(self.template), default, len(results))
        return values.step(
            key, owner.op.name, recipe.lower, recipe.eager, len(results), owner._seeded
        )


def mixed_devices(name: str, tensor: torch.Tensor) -> str:
    return (
        f"{name}: Expected all tensors to be on the same device, but found at least two "
        f"devices, {NAME}:0 and {tensor.device}!"
    )


def _filled(template: list[Any], operands: Sequence[Any]) -> list[Any]:
    return map_leaves(lambda arg: operands[arg.index] if type(arg) is _Slot else arg, template)


@dataclass
class _Recipe:
    """How a step is computed, on XLA and, if the lowering refuses it, in eager."""

    owner: Lowered
    template: list[Any]
    default_dtype: torch.dtype

    @contextmanager
    def _as_recorded(self) -> Iterator[None]:
        now = torch.get_default_dtype()
        if now is not self.default_dtype:
            torch.set_default_dtype(self.default_dtype)
        try:
            yield
        finally:
            if now is not self.default_dtype:
                torch.set_default_dtype(now)

    def lower(self, *operands: Any) -> Any:
        op, bound, context = self.owner.op, _filled(self.template, operands), trace.current()
        if self.owner._seeded:
            # The op's own seed takes the place of the graph's seed and of its position.
            draws = count()
            vars(context)["next_key"] = lambda: jax.random.fold_in(
                jax.random.key(value_of(operands[-1])), next(draws)
            )
        try:
            with self._as_recorded(), op.explaining(bound):
                return op.apply(bound)
        finally:
            vars(context).pop("next_key", None)

    def eager(self, *operands: Any) -> Any:
        owner, bound = self.owner, _filled(self.template, operands)
        for index in owner._writes:
            bound[index] = map_leaves(torch.clone, bound[index])
        if "device" in owner._places:
            bound[owner._places["device"]] = values.home()
        args, kwargs = owner.signature.unbind(bound)
        with self._as_recorded(), torch.random.fork_rng([], enabled=owner._seeded):
            if owner._seeded:
                torch.default_generator.manual_seed(operands[-1])
            results = leaves(owner.func(*args, **kwargs)) if owner.signature.returns else []
        extra = [i for i, place in owner._writes.items() if place >= owner.signature.returns]
        return [*results, *(bound[index] for index in extra)]
