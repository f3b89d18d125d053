"""Random ops that activation checkpointing runs again in the backward graph.

torch wraps the first run so that it also returns the generator's state, and gives that state to
the second. Here the state is the op's random key.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import fx
from torch._guards import detect_fake_mode

from aten_xla._core import registry, trace
from aten_xla._core.errors import NeedsExact
from aten_xla._core.op import Op, leaves
from aten_xla._core.symbols import Number, symbols_of
from aten_xla._core.tensors import fit
from aten_xla.frontends.fx_sizes import example

# Where each wrapper takes the op. The op's own arguments follow.
_OP_POSITION = {"run_and_save_rng_state": 0, "run_with_rng_state": 1}


def wraps_a_draw(node: fx.Node) -> bool:
    target = node.target
    return isinstance(target, torch._ops.HigherOrderOperator) and target.name() in _OP_POSITION


def fake_result(node: fx.Node) -> Any:
    """What the wrapper returns, which torch's partitioner does not record."""
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    if _OP_POSITION[node.target.name()] == 0:
        parts = {user.args[1]: user.meta["val"] for user in node.users}
        return parts[0], parts[1]
    with detect_fake_mode(leaves(args)):
        return args[1](*args[2:], **kwargs)


def lowering(node: fx.Node) -> tuple[str, Callable[..., Any] | None]:
    position = _OP_POSITION[node.target.name()]
    target = node.args[position]
    if (op := registry.for_torch(target)) is None:
        return target.name(), None

    def first(_: Any, *args: Any, **kwargs: Any) -> Any:
        key = cache(trace.current().next_key)
        result, has_drawn = _draw(op, key, args, kwargs)
        words = jax.random.key_data(key()) if has_drawn else jnp.zeros(2, jnp.uint32)
        state = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(-1)
        return fit(state, [example(fake_result(node)[0].shape[0])]), result

    def second(state: Any, _: Any, *args: Any, **kwargs: Any) -> Any:
        like = jax.random.key_data(jax.random.key(0))
        words = jax.lax.bitcast_convert_type(state[: like.nbytes].reshape(-1, 4), like.dtype)
        return _draw(op, lambda: jax.random.wrap_key_data(words), args, kwargs)[0]

    return target.name(), second if position else first


def _draw(op: Op, key: Callable[[], Any], args: Any, kwargs: Any) -> tuple[Any, bool]:
    """The op's result, whatever its place in the graph, and whether it used the key."""
    outer = trace.current()
    with trace.tracing(replace(outer, key=key, position=0, draws=0, checks=[])) as inner:
        result = op(*args, **kwargs)
    if outer.checks is not None:
        outer.checks += [replace(each, position=outer.position) for each in inner.checks or ()]
    sized = (each for each in leaves([args, result]) if not isinstance(each, Number))
    # The numbers drawn depend on the padding, which the two graphs need not share.
    if inner.draws and (symbols := symbols_of(sized)):
        raise NeedsExact(symbols)
    return result, inner.draws > 0
