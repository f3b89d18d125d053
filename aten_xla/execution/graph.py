"""The one graph form. Every front end builds it, and the executor runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aten_xla._core import trace
from aten_xla._core.op import leaves
from aten_xla._core.sizes import Size
from aten_xla._core.symbols import Symbol

# Dimensions from outermost to innermost in memory. None is the usual, contiguous order.
Order = tuple[int, ...] | None


@dataclass(frozen=True)
class Ref:
    """A value of the graph. Inputs are numbered from 0, and results go on from there."""

    id: int


@dataclass(frozen=True)
class Variable:
    """A Python int or float that may change between calls. With no type, it is a size."""

    symbol: Symbol
    type: type | None = None


@dataclass(eq=False)
class Node:
    # The op as counters and messages name it, such as "aten::elu". Empty for scalar arithmetic.
    name: str
    # Computes the results from traced values. None if the op has no lowering.
    lower: Callable[..., Any] | None
    # Computes them from torch tensors, for a fallback.
    eager: Callable[..., Any] | None
    # Refs, constants and Sizes over the inputs' symbols, in nested lists.
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    # A value's number for each leaf of what the call returns.
    results: Sequence[int]
    # The user's line, for errors found at run time.
    origin: str = ""
    # Whether torch holds the first argument contiguously.
    contiguous: bool = True

    @cached_property
    def operands(self) -> list[Any]:
        return leaves([self.args, list(self.kwargs.values())])

    @cached_property
    def reads(self) -> list[int]:
        return [leaf.id for leaf in self.operands if isinstance(leaf, Ref)]

    def run(
        self, function: Callable[..., Any], values: Any, lookup: Callable[[Symbol], Any]
    ) -> None:
        """Call ``function`` on this node's arguments, and store its results in ``values``."""

        def resolve(arg: Any) -> Any:
            if isinstance(arg, Ref):
                return values[arg.id]
            if isinstance(arg, list | tuple):
                items = [resolve(item) for item in arg]
                return items if isinstance(arg, list) else tuple(items)
            return arg.evaluate(lookup) if isinstance(arg, Size) else arg

        kwargs = {name: resolve(arg) for name, arg in self.kwargs.items()}
        for number, value in zip(self.results, leaves(function(*resolve(self.args), **kwargs))):
            values[number] = value


@dataclass(eq=False)
class Graph:
    # For each input a Spec, a Size or a Variable; or None, to go by what each call passes.
    inputs: list[Any]
    nodes: list[Node]
    outputs: list[int]
    # The memory order that eager gives a value, where it is not contiguous.
    orders: dict[int, Order] = field(default_factory=dict)
    # Inputs that stay at one address from call to call, as weights do.
    resident: frozenset[int] = frozenset()
    # The axes of a value that may differ in size from call to call, where the front end knows.
    varying: dict[int, list[int]] = field(default_factory=dict)

    @cached_property
    def last_use(self) -> dict[int, int]:
        """For each value that is read, the last node to read it. Outputs outlive every node."""
        uses = {number: index for index, node in enumerate(self.nodes) for number in node.reads}
        return uses | dict.fromkeys(self.outputs, len(self.nodes))

    @cached_property
    def value_count(self) -> int:
        numbers = [number + 1 for node in self.nodes for number in node.results]
        return max(numbers, default=len(self.inputs))


def interpret(
    graph: Graph,
    positions: range,
    values: MutableMapping[int, Any],
    lookup: Callable[[Symbol], Any],
) -> None:
    """Trace some nodes into the active JAX trace, adding their results to ``values``."""
    context = trace.current()
    for position in positions:
        node = graph.nodes[position]
        assert node.lower is not None
        context.move_to(position)
        context.contiguous = node.contiguous
        node.run(node.lower, values, lookup)
