"""torch's own decompositions, for the ops that no manifest lists."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
import torch._prims
from torch._decomp import core_aten_decompositions, decomposition_table

from aten_xla._core import registry

_state = threading.local()


def table() -> dict[Any, Callable[..., Any]]:
    """A decomposition for each overload that has one and has no lowering.

    One may return NotImplemented, which leaves the op as it is.
    """
    registry.all_ops()
    return _table(registry.version)


@lru_cache(maxsize=1)
def _table(_version: int) -> dict[Any, Callable[..., Any]]:
    found = {**decomposition_table, **core_aten_decompositions()}
    # Many decompositions end in prims, and each prim knows the ATen ops that compute it.
    # Dynamo writes an optimizer's `addcmul_` with a prim of Inductor's.
    from torch._inductor import inductor_prims

    for prim in (*vars(torch._prims).values(), getattr(inductor_prims, "fma", None)):
        if isinstance(prim, torch._ops.OpOverload) and hasattr(prim, "impl_aten"):
            found.setdefault(prim, prim.impl_aten)
    return {
        overload: _once(overload, function)
        for overload, function in found.items()
        if isinstance(overload, torch._ops.OpOverload) and registry.for_torch(overload) is None
    }


def _once(overload: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Stop an op that decomposes into a prim, which decomposes into the op."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        active = vars(_state).setdefault("active", set())
        if overload in active:
            return NotImplemented
        active.add(overload)
        try:
            return function(*args, **kwargs)
        finally:
            active.remove(overload)

    return decompose
