"""The lazy device: ops are recorded, and compiled as one graph when a value is read."""

from __future__ import annotations

import torch

from aten_xla.frontends.lazy import backend, programs, recording
from aten_xla.frontends.lazy.tensor import LazyTensor

__all__ = ["device", "stablehlo", "sync"]


def device() -> torch.device:
    """The lazy XLA device. The first call registers it with torch, for the whole process."""
    return backend.register()


def sync() -> None:
    """Compute every pending tensor that this thread recorded and that is still referenced."""
    recording.current().sync()


def stablehlo(tensor: torch.Tensor) -> str:
    """The StableHLO text of what is still to be computed for ``tensor``. Nothing is run."""
    if not isinstance(tensor, LazyTensor):
        got = f"one on {tensor.device}" if isinstance(tensor, torch.Tensor) else repr(type(tensor))
        raise TypeError(f"stablehlo() takes a tensor on aten_xla.device(), got {got}")
    return programs.stablehlo(tensor._view.read())
