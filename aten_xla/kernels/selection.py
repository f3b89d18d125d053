"""Ops whose result's size depends on data. Each fills a result of the bound's size."""

from __future__ import annotations

import jax.numpy as jnp

from aten_xla._core.dtypes import convert
from aten_xla._core.tensors import Array


def true_positions(mask: Array, count: int) -> Array:
    """The flat positions of the first ``count`` true elements, and zeros after the last."""
    flat = mask.reshape(-1)
    slots = jnp.cumsum(flat, dtype=jnp.int32) - 1
    sources = jnp.arange(flat.size, dtype=jnp.int32)
    targets = jnp.where(flat, slots, count)
    return jnp.zeros(count, jnp.int32).at[targets].set(sources, mode="drop")


def padded_coordinates(tensor: Array, rows: int) -> Array:
    """A row of indices for each element that is not zero."""
    flat = convert(true_positions(tensor != 0, rows), int)
    columns = []
    for size in reversed(tensor.shape[1:]):
        flat, column = jnp.divmod(flat, size)
        columns.append(column)
    return jnp.stack([flat, *reversed(columns)], axis=1)[:, : tensor.ndim]
