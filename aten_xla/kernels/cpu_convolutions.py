"""Convolutions in the forms that XLA's CPU backend runs fast. All work with channels last."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
from jax import lax

from aten_xla._core.sizes import identical
from aten_xla._core.tensors import Array
from aten_xla.kernels.convolutions import convolved
from aten_xla.rules.windows import Window

# More taps than this take too long to compile as separate terms.
_UNROLLED_TAPS = 81


def _padded(x: Array, edges: Sequence[tuple[int, int]]) -> Array:
    config = [(0, 0, 0), *((low, high, 0) for low, high in edges), (0, 0, 0)]
    return lax.pad(x, jnp.zeros((), x.dtype), config)


def _taps(x: Array, window: Window) -> list[Array]:
    """What each element of the kernel meets, row by row."""
    x = _padded(x, [(pad, pad) for pad in window.padding])
    spans = [(steps - 1) * stride + 1 for steps, stride in zip(window.steps, window.stride)]
    corners = itertools.product(*map(range, [0] * window.rank, window.reach, window.dilation))
    return [
        lax.slice(
            x,
            (0, *corner, 0),
            (x.shape[0], *(at + span for at, span in zip(corner, spans)), x.shape[-1]),
            (1, *window.stride, 1),
        )
        for corner in corners
    ]


def _times_filters(x: Array, filters: Array) -> Array:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    product = lax.dot_general(rows, filters, (((1,), (1,)), ((), ())))
    return product.reshape(*x.shape[:-1], filters.shape[0])


def _depthwise(x: Array, weight: Array, window: Window) -> Array:
    x = jnp.repeat(x, window.filters // window.groups, -1) if window.filters > window.groups else x
    factors = weight.reshape(window.filters, -1).T
    return reduce(jnp.add, [tap * factors[index] for index, tap in enumerate(_taps(x, window))])


def _by_columns(x: Array, weight: Array, window: Window) -> Array:
    columns = jnp.stack(_taps(x, window), -1)
    columns = columns.reshape(*columns.shape[:-2], math.prod(weight.shape[1:]))
    return _times_filters(columns, weight.reshape(window.filters, -1))


def _winograd(x: Array, weight: Array, window: Window) -> Array:
    """F(2x2, 3x3) of Lavin and Gray: 16 products give a tile for which the plain sum takes 36."""
    tiles = [(steps + 1) // 2 for steps in window.steps]
    x = _padded(x, [(pad, pad + steps % 2) for pad, steps in zip(window.padding, window.steps)])

    def inputs(x: Array, axis: int) -> list[Array]:
        span = 2 * tiles[axis - 1] - 1
        a, b, c, d = (lax.slice_in_dim(x, at, at + span, 2, axis) for at in range(4))
        return [a - c, b + c, c - b, b - d]

    def filters(weight: Array) -> list[Array]:
        a, b, c = jnp.unstack(weight, axis=2)
        return [a, (a + c + b) * 0.5, (a + c - b) * 0.5, c]

    def outputs(parts: Sequence[Array]) -> list[Array]:
        a, b, c, d = parts
        return [a + b + c, b - c - d]

    rows = [
        outputs(list(map(_times_filters, inputs(row, 2), filters(filter_row))))
        for row, filter_row in zip(inputs(x, 1), filters(weight))
    ]
    y = jnp.stack([jnp.stack(outputs(column), 2) for column in zip(*rows)], 4)
    y = y.reshape(x.shape[0], 2 * tiles[0], 2 * tiles[1], window.filters)
    return y[:, : window.steps[0], : window.steps[1]]


def _native(x: Array, weight: Array, window: Window) -> Array:
    image = "DHW"[-window.rank :]
    return lax.conv_general_dilated(
        x,
        weight,
        window.stride,
        [(pad, pad) for pad in window.padding],
        rhs_dilation=window.dilation,
        dimension_numbers=(f"N{image}C", f"OI{image}", f"N{image}C"),
        feature_group_count=window.groups,
    )


def _channels_last(x: Array, weight: Array, window: Window) -> Array:
    import os
    taps, points = math.prod(window.kernel), x.shape[0] * math.prod(window.steps)
    if window.groups > 1:
        is_depthwise = weight.shape[1] == 1 and taps <= _UNROLLED_TAPS
        return (_depthwise if is_depthwise else _native)(x, weight, window)
    if taps == 1:
        return _by_columns(x, weight, window)
    is_plain = window.kernel == (3, 3) and window.stride == window.dilation == (1, 1)
    if os.environ.get("W") and is_plain and min(weight.shape[:2]) >= 32 and points >= window.filters:
        return _winograd(x, weight, window)
    # The native form rearranges the weight, and this one the input.
    is_small = points < window.filters and taps <= _UNROLLED_TAPS
    return (_by_columns if is_small else _native)(x, weight, window)


def convolved_on_cpu(input: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    if window.transposed or identical(input.size, 0):
        return convolved(input, weight, bias, window)
    output = jnp.moveaxis(_channels_last(jnp.moveaxis(input, 1, -1), weight, window), -1, 1)
    return output if bias is None else output + bias.reshape(-1, *[1] * window.rank)
