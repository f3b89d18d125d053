"""Running a node in eager torch, loudly."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from aten_xla._core.errors import FallbackError, FallbackWarning
from aten_xla._core.symbols import Symbol
from aten_xla.execution import metrics
from aten_xla.execution.graph import Node

_warned: set[str] = set()


def announce(name: str, refusal: str | None, strict: bool) -> None:
    """Count a fallback and warn of it once, or refuse it."""
    reason = (
        refusal or f"it is not in the manifest (`python -m codegen add {name}` starts an entry)"
    )
    if strict:
        raise FallbackError(f"{name} cannot run on XLA, and `strict` forbids a fallback: {reason}")
    packet = name.partition(".")[0]
    metrics.count(packet)
    if packet not in _warned:
        _warned.add(packet)
        warnings.warn(f"{name} falls back to eager: {reason}", FallbackWarning, stacklevel=2)


def run(
    node: Node, values: Any, lookup: Callable[[Symbol], Any], refusal: str | None, strict: bool
) -> None:
    if node.eager is None:
        raise NotImplementedError(f"{node.name} cannot run on XLA: {refusal}")
    if node.name:
        announce(node.name, refusal, strict)
    node.run(node.eager, values, lookup)
