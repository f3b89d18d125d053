"""Reading an image at the points of a grid, whose coordinates run from -1 to 1."""

from __future__ import annotations

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aten_xla._core.dtypes import convert
from aten_xla._core.sizes import Dim
from aten_xla._core.tensors import Array

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _brought_inside(place: Array, size: Dim, padding: int, corners: bool) -> Array:
    """Written with selects, so that the slope at each kink is torch's."""
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        low, span = (0, size - 1) if corners else (-0.5, size)
        distance = jnp.where(place < low, low - place, place - low)
        span = jnp.maximum(convert(span, place.dtype), 1)
        rest = lax.rem(distance, span)
        place = low + jnp.where(jnp.floor(distance / span) % 2 == 0, rest, span - rest)
    return jnp.where(place > 0, jnp.where(place < size - 1, place, size - 1), 0)


def _cubic_weights(t: Array, a: float = -0.75) -> list[Array]:
    def near(x: Array) -> Array:
        return ((a + 2) * x - (a + 3)) * x * x + 1

    def far(x: Array) -> Array:
        return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a

    return [far(t + 1), near(t), near(1 - t), far(2 - t)]


def _neighbours(
    coordinate: Array, size: Dim, interpolation: int, padding: int, corners: bool
) -> list[tuple[Array, Any]]:
    """The pixels that a coordinate reads along one axis, and their weights."""
    place = (coordinate + 1) / 2 * (size - 1) if corners else (coordinate + 1) * (size / 2) - 0.5
    if interpolation == _CUBIC:
        below = jnp.floor(place)
        pixels = (_brought_inside(below + step, size, padding, corners) for step in range(-1, 3))
        return list(zip(pixels, _cubic_weights(place - below)))
    place = _brought_inside(place, size, padding, corners)
    if interpolation == _NEAREST:
        return [(jnp.rint(place), 1)]
    below = jnp.floor(place)
    return [(below, below + 1 - place), (below + 1, place - below)]


def grid_samples(x: Array, grid: Array, interpolation: int, padding: int, corners: bool) -> Array:
    batch, channels, *image = x.shape
    # With channels last, each point reads one run of memory.
    rows = x.reshape(batch, channels, math.prod(image)).swapaxes(1, 2)
    read = jax.vmap(lambda table, at: table.at[at].get(mode="clip", wrap_negative_indices=False))
    # A grid lists x first, which is the last axis.
    axes = [
        _neighbours(grid[..., -1 - axis], size, interpolation, padding, corners)
        for axis, size in enumerate(image)
    ]
    total: Any = 0
    for corner in itertools.product(*axes):
        index, inside, weight = 0, True, 1
        for (pixel, share), size in zip(corner, image):
            inside = inside & (pixel >= 0) & (pixel <= size - 1)
            index, weight = index * size + convert(pixel, jnp.int32), weight * share
        total += jnp.where(inside[..., None], read(rows, index), 0) * jnp.asarray(weight)[..., None]
    return jnp.moveaxis(total, -1, 1)


def grid_samples_gradients(grad: Array, x: Array, grid: Array, *modes: Any) -> tuple[Array, Array]:
    return jax.vjp(lambda *pair: grid_samples(*pair, *modes), x, grid)[1](grad)
