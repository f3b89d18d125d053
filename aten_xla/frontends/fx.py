"""A functional FX graph of ATen ops, in the executor's graph form."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import jax.numpy as jnp
import torch
from torch import fx

from aten_xla._core import registry
from aten_xla._core.dtypes import as_dtype, is_supported
from aten_xla._core.op import leaves, map_leaves
from aten_xla._core.sizes import max_of, min_of
from aten_xla._core.symbols import Symbol
from aten_xla._core.tensors import Spec, data_of, with_shape
from aten_xla.execution.graph import Graph, Node, Order, Ref, Variable
from aten_xla.execution.transfers import memory_order
from aten_xla.frontends import redrawing
from aten_xla.frontends.fx_sizes import SizeTable, example

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# Any other function of scalars is called as it is, and asks for their values if it needs them.
_SCALAR_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.sym_max: max_of,
    torch.sym_min: min_of,
    torch.sym_float: lambda number: 1.0 * number,
    torch.sym_int: math.trunc,
    torch.sym_ite: lambda truth, yes, no: yes if truth else no,
    torch.sym_not: lambda truth: truth == 0,
    torch.sym_sum: lambda *terms: sum(leaves(terms)),
}


def value_of(node: Any) -> Any:
    """The fake tensor or symbolic number that torch recorded for a node."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def layout_of(tensor: torch.Tensor) -> tuple[bool, Order]:
    return memory_order([*map(example, tensor.shape)], [*map(example, tensor.stride())])


def is_readable(value: Any) -> bool:
    """Whether XLA can hold this value."""
    if not isinstance(value, torch.Tensor):
        return True
    plain = value.layout is torch.strided and not value.is_nested and not value.is_quantized
    return plain and is_supported(value.dtype) and value.device.type != "meta"


def viewed(node: Any) -> fx.Node | None:
    """The node whose memory this one's result shares, going by its op's schema."""
    if not isinstance(node, fx.Node) or node.op != "call_function":
        return None
    if node.target is operator.getitem:
        return node.args[0] if viewed(node.args[0]) is not None else None
    return node.args[0] if getattr(node.target, "is_view", False) else None


def base_of(node: fx.Node) -> fx.Node:
    while (parent := viewed(node)) is not None:
        node = parent
    return node


class Translation:
    """``graph`` takes the module's placeholders, and then its tensor ``constants``."""

    def __init__(self, module: fx.GraphModule, outputs: Sequence[fx.Node]) -> None:
        self.constants: list[torch.Tensor] = []
        self.graph = Graph([], [], [])
        self._values: dict[fx.Node, Any] = {}
        placeholders = list(module.graph.find_nodes(op="placeholder"))
        examples = [value_of(node) for node in placeholders]
        self.sizes = SizeTable(
            size
            for each in examples
            for size in (each.shape if isinstance(each, torch.Tensor) else [each])
        )
        for node, each in zip(placeholders, examples):
            self._add_input(node, each)
        for node in module.graph.find_nodes(op="get_attr"):
            self._values[node] = attribute = operator.attrgetter(node.target)(module)
            if isinstance(attribute, torch.Tensor):
                self.constants.append(attribute)
                self._add_input(node, attribute)
        self._numbers = count(len(self.graph.inputs))
        for node in _needed(module, outputs):
            self._add_call(node)
        self.graph.outputs = [self._as_ref(self._values[node]).id for node in outputs]

    def _add_input(self, node: fx.Node, value: Any) -> None:
        number = len(self.graph.inputs)
        template: Any = None
        # A token looks like a tensor here, but a call may pass None for it.
        effects = torch.ops.higher_order.with_effects
        is_token = any(user.target is effects and user.args[0] is node for user in node.users)
        if isinstance(value, torch.Tensor) and is_readable(value) and not is_token:
            template = Spec(map(self.sizes.find, value.shape), as_dtype(value.dtype))
            self._note_order(number, value)
        elif isinstance(value, torch.SymInt):
            template = self.sizes.find(value)
        elif isinstance(value, torch.SymFloat):
            template = Variable(Symbol(f"value{number}"), float)
        self.graph.inputs.append(template)
        self._values[node] = Ref(number)

    def _note_order(self, number: int, value: Any) -> None:
        if (
            isinstance(value, torch.Tensor)
            and is_readable(value)
            and (order := layout_of(value)[1])
        ):
            self.graph.orders[number] = order

    def _as_ref(self, value: Any) -> Ref:
        return value if isinstance(value, Ref) else self._emit(lambda same: same, [value])

    def _emit(self, function: Callable[..., Any], args: Sequence[Any]) -> Ref:
        """A node of plumbing, which both tensors and arrays can run and no counter sees."""
        result = Ref(next(self._numbers))
        self.graph.nodes.append(Node("", function, function, args, {}, [result.id]))
        return result

    def _add_call(self, node: fx.Node) -> None:
        result = redrawing.fake_result(node) if redrawing.wraps_a_draw(node) else value_of(node)
        if isinstance(result, torch.SymInt) and (size := self.sizes.find(result)) is not None:
            self._values[node] = size
            return
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
        if node.target is operator.getitem and isinstance(args[0], list | tuple):
            self._values[node] = args[0][args[1]]
            return
        touched = leaves([result, *map(value_of, node.all_input_nodes)])
        name, lower = self._lowering(node, touched)
        if lower is not None and _addresses_storage(node.target):
            lower, args, kwargs = self._over_storage(node, lower, args, kwargs)
        if lower is not None and isinstance(result, list | tuple):
            lower = _with_empty_byproducts(lower, leaves(result))
        refs = _numbered(result, self._numbers)
        for ref, leaf in zip(leaves(refs), leaves(result)):
            self._note_order(ref.id, leaf)
            if isinstance(leaf, torch.Tensor) and is_readable(leaf):
                sizes = enumerate(leaf.shape)
                self.graph.varying[ref.id] = [i for i, n in sizes if isinstance(n, torch.SymInt)]
        numbers = [ref.id for ref in leaves(refs)]
        first = value_of(node.args[0]) if node.args else None
        is_strided = isinstance(first, torch.Tensor) and is_readable(first)
        contiguous = not is_strided or layout_of(first) == (True, None)
        self.graph.nodes.append(
            Node(name, lower, node.target, args, kwargs, numbers, _origin(node), contiguous)
        )
        # A result that torch leaves undefined needs no value.
        is_tuple = isinstance(result, list | tuple)
        self._values[node] = map_leaves(lambda _, ref: ref, result, refs) if is_tuple else refs

    def _lowering(self, node: fx.Node, touched: list[Any]) -> tuple[str, Callable[..., Any] | None]:
        target = node.target
        if isinstance(target, torch._ops.OpOverload):
            lowerable = all(map(is_readable, touched))
            return target.name(), registry.for_torch(target) if lowerable else None
        if target is torch.ops.higher_order.with_effects:
            # torch orders an op that can only raise with a token. Checks keep their own order.
            op = registry.for_torch(node.args[1]) if all(map(is_readable, touched)) else None
            return node.args[1].name(), op and (lambda token, _, *a, **k: (token, op(*a, **k)))
        if redrawing.wraps_a_draw(node):
            name, lower = redrawing.lowering(node)
            return name, lower if all(map(is_readable, touched)) else None
        if isinstance(target, torch._ops.HigherOrderOperator):
            from aten_xla.frontends import control_flow

            return f"higher_order::{target.name()}", control_flow.lowering(node, self._values)
        if all(isinstance(each, (*_SYMBOLIC, int, float)) for each in touched):
            return "", _SCALAR_FUNCTIONS.get(target, target)
        return f"python::{getattr(target, '__name__', target)}", None

    def _over_storage(self, node: fx.Node, op: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
        """Give an op that takes strides the memory that they count in. XLA values have none."""
        tensor, base = value_of(node.args[0]), base_of(node.args[0])
        memory = value_of(base)
        dense, order = layout_of(memory)
        whole = (
            example(memory.untyped_storage().nbytes()) == example(memory.numel()) * memory.itemsize
        )
        if not (dense and whole and memory.dtype == tensor.dtype):
            return None, args, kwargs
        if not node.target.is_view:
            is_plain = order is None and layout_of(tensor) == (True, None)
            return (
                op if is_plain and example(tensor.numel()) == example(memory.numel()) else None,
                args,
                kwargs,
            )
        bound = op.signature.bind(args, kwargs)
        if bound[-1] is None:
            bound[-1] = self.sizes.find(tensor.storage_offset())
        if bound[-1] is None:
            return None, args, kwargs
        bound[0] = self._values[base]
        if order is not None:
            bound[0] = self._emit(lambda value: _in_order(value, order), [bound[0]])
        return op, bound, {}


def _with_empty_byproducts(lower: Callable[..., Any], expected: list[Any]) -> Callable[..., Any]:
    """torch leaves some results empty on some devices, and later graphs count on that."""
    empty = {
        index: as_dtype(each.dtype)
        for index, each in enumerate(expected)
        if isinstance(each, torch.Tensor) and each.ndim == 1 and str(each.shape[0]) == "0"
    }

    def call(*args: Any, **kwargs: Any) -> list[Any]:
        results = enumerate(leaves(lower(*args, **kwargs)))
        return [jnp.zeros(0, empty[i]) if i in empty else each for i, each in results]

    return call if empty else lower


def _in_order(value: Any, order: Sequence[int]) -> Any:
    return with_shape(data_of(value).transpose(order), [value.shape[axis] for axis in order])


def _addresses_storage(target: Any) -> bool:
    schema = getattr(target, "_schema", None)
    return schema is not None and [each.name for each in schema.arguments[-1:]] == [
        "storage_offset"
    ]


def _numbered(result: Any, numbers: Any) -> Any:
    if isinstance(result, list | tuple):
        return [_numbered(item, numbers) for item in result]
    return Ref(next(numbers))


def _needed(module: fx.GraphModule, outputs: Sequence[fx.Node]) -> list[fx.Node]:
    """The calls that an output depends on or that have an effect, in order."""
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    wanted = set(outputs)
    for node in reversed(calls):
        if node in wanted or node.is_impure(impure_random=False):
            wanted.update([node, *node.all_input_nodes])
    return [node for node in calls if node in wanted]


def _origin(node: fx.Node) -> str:
    """The innermost line of the user's code that made this node."""
    lines = (node.meta.get("stack_trace") or "").splitlines()
    frames = [index for index, line in enumerate(lines) if line.lstrip().startswith("File ")]
    ours = [index for index in frames if torch.__path__[0] not in lines[index]] or frames
    return "\n".join(lines[ours[-1] : ours[-1] + 2]) if ours else ""
