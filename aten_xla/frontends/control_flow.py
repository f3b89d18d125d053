"""torch's higher-order ops, as XLA's own branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch import fx


def lowering(node: fx.Node, values: Mapping[fx.Node, Any]) -> Callable[..., Any] | None:
    """What computes this higher-order node on traced values, or None to fall back."""
    return None
