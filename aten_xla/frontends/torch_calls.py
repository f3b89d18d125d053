"""One op on torch tensors, run by XLA and differentiated with the manifest's derivative."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import torch

from aten_xla._core import private, registry, trace
from aten_xla._core.dtypes import as_dtype
from aten_xla._core.op import Op, leaves, map_leaves
from aten_xla._core.signature import Kind
from aten_xla._core.symbols import Symbol
from aten_xla._core.tensors import Spec, data_of, fit
from aten_xla.execution.cache import Cache
from aten_xla.execution.executor import Program, draw_seed
from aten_xla.execution.graph import Graph, Node, Ref, Variable
from aten_xla.execution.transfers import memory_order

_programs: Cache[Program] = Cache()


@dataclass(frozen=True)
class Flat:
    """A JAX function from a flat list of tensors and numbers to a flat list of results."""

    name: str
    key: Hashable
    function: Callable[..., Sequence[Any]]
    results: int
    eager: Callable[..., Any] | None = None

    def pullback(self, inputs: int, wanted: Sequence[bool], given: Sequence[bool]) -> Flat:
        """From the inputs and the ``given`` results' gradients to the ``wanted`` inputs'."""

        def function(*values: Any) -> Sequence[Any]:
            primals, gradients = values[:inputs], values[inputs:]

            def forward(*chosen: Any) -> list[Any]:
                rest = iter(chosen)
                merged = [next(rest) if want else each for each, want in zip(primals, wanted)]
                with trace.tracing(replace(trace.current(), differentiable=True, checks=[])):
                    return [
                        data_of(each) for each, has in zip(self.function(*merged), given) if has
                    ]

            outputs, pull = jax.vjp(forward, *(each for each, want in zip(primals, wanted) if want))
            # torch's complex gradients are the conjugates of JAX's.
            cotangents = [fit(grad.conj(), each.shape) for grad, each in zip(gradients, outputs)]
            return [gradient.conj() for gradient in pull(cotangents)]

        return Flat(self.name, (self.key, tuple(wanted), tuple(given)), function, sum(wanted))


def flatten(op: Op, bound: Sequence[Any]) -> tuple[Flat, list[Any]]:
    """The op as a function of its tensors and scalars. The other arguments are fixed."""
    inputs: list[Any] = []

    def lift(value: Any) -> Ref:
        inputs.append(value)
        return Ref(len(inputs) - 1)

    outline = [
        map_leaves(lift, value) if parameter.kind in (Kind.TENSOR, Kind.SCALAR) else value
        for parameter, value in zip(op.signature.parameters, bound)
    ]

    def rebuild(values: Sequence[Any]) -> list[Any]:
        return map_leaves(lambda leaf: values[leaf.id] if isinstance(leaf, Ref) else leaf, outline)

    def function(*values: Any) -> list[Any]:
        arguments = rebuild(values)
        with op.explaining(arguments):
            return leaves(op.apply(arguments))

    def eager(*values: Any) -> Any:
        args, kwargs = op.signature.unbind(rebuild(values))
        return op.torch_op(*args, **kwargs)

    results = max([op.signature.returns, *(index + 1 for index in op.signature.writes.values())])
    if op.signature.returns_list:
        results = len(leaves(shapes_of(op, bound)))
    can_fall_back = op.name.startswith("aten::") and not op.signature.writes
    key = (op, registry.version, repr(outline))
    return Flat(op.name, key, function, results, eager if can_fall_back else None), inputs


def spec_of(value: Any) -> Any:
    return Spec(value.shape, as_dtype(value.dtype)) if isinstance(value, torch.Tensor) else value


def shapes_of(op: Op, bound: Sequence[Any]) -> Any:
    arguments = map_leaves(spec_of, list(bound))
    with op.explaining(arguments):
        return op.apply_shapes(arguments)


def execute(
    flat: Flat, inputs: Sequence[Any], device: torch.device, seed: Callable[[], int] = draw_seed
) -> list[Any]:
    """Run a flat function with no autograd."""
    described = tuple(
        (each.shape, each.dtype, each.stride()) if isinstance(each, torch.Tensor) else type(each)
        for each in inputs
    )
    key: Any = (flat.key, described, device, torch.get_default_dtype())
    if (program := _programs.get(key)) is None:
        templates = [
            (
                spec_of(each)
                if isinstance(each, torch.Tensor)
                else Variable(Symbol(f"x{n}"), type(each))
            )
            for n, each in enumerate(inputs)
        ]
        orders = {
            number: memory_order(each.shape, each.stride())[1]
            for number, each in enumerate(inputs)
            if isinstance(each, torch.Tensor)
        }
        results = list(range(len(inputs), len(inputs) + flat.results))
        args = [Ref(number) for number in range(len(inputs))]
        node = Node(flat.name, flat.function, flat.eager, args, {}, results)
        node.contiguous = 0 not in orders or inputs[0].is_contiguous()
        program = _programs.put(key, Program(Graph(templates, [node], results, orders), device))
    return program(inputs, seed)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(flat: Flat, device: Any, seed: Any, *inputs: Any) -> tuple[Any, ...]:
        return tuple(execute(flat, inputs, device, seed))

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        ctx.call, inputs = arguments[:3], arguments[3:]
        ctx.numbers = [None if isinstance(each, torch.Tensor) else each for each in inputs]
        tensors = [each if isinstance(each, torch.Tensor) else None for each in inputs]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.results = [(each.shape, each.dtype) if _is_inexact(each) else None for each in results]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        (flat, device, seed), inputs = ctx.call, _saved_inputs(ctx)
        wanted, given = ctx.needs_input_grad[3:], [each is not None for each in gradients]
        pullback = flat.pullback(len(inputs), wanted, given)
        present = [each for each in gradients if each is not None]
        found = iter(_run(pullback, [*inputs, *present], device, seed))
        return (None, None, None, *(next(found) if want else None for want in wanted))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        """The pullback is linear in the gradients, so its own pullback pushes tangents forward."""
        (flat, device, seed), inputs = ctx.call, _saved_inputs(ctx)
        present = [each for each in tangents if each is not None]
        zeros = [torch.zeros(n, dtype=kind, device=device) for n, kind in filter(None, ctx.results)]
        moved = [each is not None for each in tangents[3:]]
        pullback = flat.pullback(len(inputs), moved, [each is not None for each in ctx.results])
        wanted = [False] * len(inputs) + [True] * len(zeros)
        push = pullback.pullback(len(wanted), wanted, [True] * len(present))
        found = iter(_run(push, [*inputs, *zeros, *present], device, seed) if zeros else ())
        return tuple(None if each is None else next(found) for each in ctx.results)

    @staticmethod
    def vmap(info: Any, axes: Any, flat: Flat, device: Any, seed: Any, *inputs: Any) -> Any:
        """One call for each example, which keeps every check on data."""

        def example(index: int) -> Sequence[Any]:
            given = zip(inputs, axes[3:])
            picked = [each if axis is None else each.select(axis, index) for each, axis in given]
            return _run(flat, picked, device, partial(draw, index))

        def draw(index: int) -> int:
            if info.randomness == "error":
                raise RuntimeError(f"{flat.name} is random, so vmap needs its `randomness` option")
            return int(seed()) ^ (index if info.randomness == "different" else 0)

        if not info.batch_size:
            raise NotImplementedError(f"{flat.name} cannot be mapped over an empty batch")
        columns = zip(*map(example, range(info.batch_size)))
        results = tuple(None if each[0] is None else torch.stack(each) for each in columns)
        return results, tuple(None if each is None else 0 for each in results)


def _saved_inputs(ctx: Any) -> list[Any]:
    return [n if each is None else each for each, n in zip(ctx.saved_tensors, ctx.numbers)]


def _is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _run(flat: Flat, inputs: Sequence[Any], device: torch.device, seed: Any) -> Sequence[Any]:
    if private.inside_torch_transform() or (
        torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs)
    ):
        return _Differentiable.apply(flat, device, seed, *inputs)
    return execute(flat, inputs, device, seed)


def device_of(bound: Sequence[Any]) -> torch.device:
    """Where the op runs: on its tensors' accelerator, else where its arguments say."""
    values = leaves(list(bound))
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    places = {each.device for each in tensors if each.ndim or not each.is_cpu}
    if len(places) > 1:
        raise RuntimeError(f"expected tensors on one device, got {sorted(map(str, places))}")
    named = [each for each in values if isinstance(each, torch.device)]
    return places.pop() if places else named[0] if named else torch.device("cpu")


def call(op: Op, bound: Sequence[Any]) -> list[Any]:
    """The op's results as a flat list, with autograd."""
    flat, inputs = flatten(op, bound)
    # The backward pass runs the op again, and must draw the same numbers.
    results = _run(flat, inputs, device_of(bound), cache(draw_seed))
    named = [each for each in bound if isinstance(each, torch.device)]
    return [each.to(named[0]) for each in results] if named else list(results)
