"""Convolutions in the forms that XLA's CPU backend runs fast. All work with channels last."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax import lax

from aten_xla._core.sizes import identical, provably
from aten_xla._core.tensors import Array, fit
from aten_xla.kernels.arithmetic import computed_once
from aten_xla.kernels.convolutions import convolution_gradients, convolved, with_channels_swapped
from aten_xla.rules.windows import Window

# More taps than this take too long to compile as separate terms.
_UNROLLED_TAPS = 81
_UNROLLED_GROUPS = 8
_PHASES = 16
# With fewer, a product for each tap is too thin to be fast.
_FEW_CHANNELS = 16


def _padded(x: Array, edges: Sequence[tuple[int, int]]) -> Array:
    config = [(0, 0, 0), *((low, high, 0) for low, high in edges), (0, 0, 0)]
    return lax.pad(x, jnp.zeros((), x.dtype), config)


def _taps(x: Array, window: Window) -> list[Array]:
    """What each element of the kernel meets, row by row."""
    x = _padded(x, [(pad, pad) for pad in window.padding])
    x = computed_once(x) if math.prod(window.kernel) > 1 else x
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
    factors = computed_once(weight.reshape(window.filters, -1).T)
    return reduce(jnp.add, [tap * factors[index] for index, tap in enumerate(_taps(x, window))])


def _by_columns(x: Array, weight: Array, window: Window) -> Array:
    columns = jnp.stack(_taps(x, window), -1)
    columns = columns.reshape(*columns.shape[:-2], math.prod(weight.shape[1:]))
    return _times_filters(columns, weight.reshape(window.filters, -1))


def _native(x: Array, weight: Array, window: Window) -> Array:
    image = "DHW"[-window.rank :]
    output = lax.conv_general_dilated(
        x,
        weight,
        window.stride,
        [(pad, pad) for pad in window.padding],
        rhs_dilation=window.dilation,
        dimension_numbers=(f"N{image}C", f"OI{image}", f"N{image}C"),
        feature_group_count=window.groups,
    )
    # The gradient of a transposed convolution can have room for more steps than its input took.
    return fit(output, (x.shape[0], *window.steps, len(weight)))


def _by_rows(x: Array, weight: Array, window: Window) -> Array:
    """With the channels laid along each row, so that XLA's inner loop is a kernel's row long."""
    channels = x.shape[-1]
    stretched: dict[str, Any] = {
        name: (*getattr(window, name)[:-1], getattr(window, name)[-1] * channels)
        for name in ("kernel", "stride", "padding")
    }
    rows = x.reshape(*x.shape[:-2], x.shape[-2] * channels, 1)
    weight = jnp.moveaxis(weight, 1, -1).reshape(len(weight), 1, *stretched["kernel"])
    return _native(rows, weight, replace(window, **stretched))


def _by_planes(x: Array, weight: Array, window: Window) -> Array:
    """A 3-D convolution as a 2-D one for each plane of the kernel: XLA is fast only at those."""
    batch, depth, step = x.shape[0], window.steps[0], window.stride[0]
    x = _padded(x, [(window.padding[0],) * 2, (0, 0), (0, 0)])
    flat = replace(
        window,
        shape=window.steps[1:],
        **{name: getattr(window, name)[1:] for name in ("kernel", "stride", "padding", "dilation")},
    )

    def plane(tap: int) -> Array:
        start = tap * window.dilation[0]
        images = lax.slice_in_dim(x, start, start + (depth - 1) * step + 1, step, 1)
        return _plain(images.reshape(batch * depth, *x.shape[2:]), weight[:, :, tap], flat)

    total = reduce(jnp.add, map(plane, range(window.kernel[0])))
    return total.reshape(batch, depth, *total.shape[1:])


def _by_groups(x: Array, weight: Array, window: Window) -> Array:
    single = replace(window, groups=1, filters=window.filters // window.groups)
    parts = zip(jnp.split(x, window.groups, -1), jnp.split(weight, window.groups))
    return jnp.concatenate([_plain(*each, single) for each in parts], -1)


def _plain(x: Array, weight: Array, window: Window) -> Array:
    taps, points = math.prod(window.kernel), x.shape[0] * math.prod(window.steps)
    if taps > _UNROLLED_TAPS:
        return _native(x, weight, window)
    if window.rank == 3 and taps > 1 and (window.groups == 1 or weight.shape[1] > 1):
        return _by_planes(x, weight, window)
    if 1 < window.groups <= _UNROLLED_GROUPS and weight.shape[1] > 1:
        return _by_groups(x, weight, window)
    if window.groups > 1:
        return (_depthwise if weight.shape[1] == 1 else _native)(x, weight, window)
    # The native form rearranges the weight, and columns rearrange the input.
    by_columns = taps == 1 or provably(operator.lt, points, window.filters)
    if by_columns:
        return _by_columns(x, weight, window)
    is_thin = 1 < weight.shape[1] < _FEW_CHANNELS and window.dilation[-1] == 1
    return (_by_rows if is_thin else _native)(x, weight, window)


def _full(x: Array, weight: Array, window: Window) -> Array:
    """At stride 1, every position at which the mirrored kernel touches the input."""
    kernel, ones = weight.shape[2:], (1,) * window.rank
    margins = tuple(gap * (size - 1) for size, gap in zip(kernel, window.dilation))
    shape = tuple(size + margin for size, margin in zip(x.shape[1:-1], margins))
    wide = Window(kernel, ones, margins, window.dilation, shape, window.groups, filters=len(weight))
    return _plain(x, jnp.flip(weight, range(2, weight.ndim)), wide)


def _phases(x: Array, weight: Array, window: Window) -> Array:
    """Shape (batch, *image, filters, *stride): the outputs at each offset within a stride.

    Each offset meets its own part of the kernel, so no product with an inserted zero is made.
    """
    stride, rank = window.stride, window.rank
    parts = [-(-size // step) for size, step in zip(window.kernel, stride)]
    image = [
        size + (part - 1) * gap for size, part, gap in zip(x.shape[1:], parts, window.dilation)
    ]
    if _is_tiled(window):
        split = weight.reshape(*weight.shape[:2], *itertools.chain(*zip(parts, stride)))
        split = split.transpose(0, *range(3, split.ndim, 2), 1, *range(2, split.ndim, 2))
        found = _full(x, split.reshape(-1, weight.shape[1], *parts), window)
        return found.reshape(x.shape[0], *image, len(weight), *stride)
    shape, each = (x.shape[0], *image, len(weight)), []
    for offset in itertools.product(*map(range, stride)):
        part = weight[(..., *map(slice, offset, [None] * rank, stride))]
        each.append(fit(_full(x, part, window), shape) if part.size else jnp.zeros(shape, x.dtype))
    return jnp.moveaxis(jnp.stack(each).reshape(*stride, *shape), range(rank), range(-rank, 0))


def _is_tiled(window: Window) -> bool:
    return all(size % step == 0 for size, step in zip(window.kernel, window.stride))


def _transposed(input: Array, weight: Array, window: Window) -> Array:
    count = math.prod(window.stride)
    if count > 1 and (max(window.dilation) > 1 or (count > _PHASES and not _is_tiled(window))):
        return convolved(input, weight, None, window)
    y = _phases(jnp.moveaxis(input, 1, -1), with_channels_swapped(weight, window.groups), window)
    rank = window.rank
    image = [size * step for size, step in zip(y.shape[1:], window.stride)]
    order = itertools.chain(*((1 + axis, 2 + rank + axis) for axis in range(rank)))
    y = y.transpose(0, *order, 1 + rank).reshape(y.shape[0], *image, y.shape[1 + rank])
    axes = zip(window.padding, window.steps, image)
    return jnp.moveaxis(
        _padded(y, [(-pad, steps + pad - size) for pad, steps, size in axes]), -1, 1
    )


def convolved_on_cpu(input: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    if identical(input.size, 0):
        return convolved(input, weight, bias, window)
    if window.transposed:
        output = _transposed(input, weight, window)
    else:
        output = jnp.moveaxis(_plain(jnp.moveaxis(input, 1, -1), weight, window), -1, 1)
    return output if bias is None else output + bias.reshape(-1, *[1] * window.rank)


def _weight_gradient(grad: Array, input: Array, weight: Array, window: Window) -> Array:
    """For a convolution that is not transposed."""
    grad, x = jnp.moveaxis(grad, 1, -1), jnp.moveaxis(input, 1, -1)
    points, groups = math.prod(grad.shape[:-1]), window.groups
    if math.prod(window.kernel) > _UNROLLED_TAPS or (groups == 1 and x.shape[-1] < _FEW_CHANNELS):
        columns = _gathered_columns(x, window).reshape(points, -1, groups, weight.shape[1])
        found = jnp.einsum("pgo,ptgc->goct", grad.reshape(points, groups, -1), columns)
        return found.reshape(weight.shape)
    if groups == window.filters == x.shape[-1]:
        return _depthwise_weight_gradient(grad, x, window).T.reshape(weight.shape)
    rows = grad.reshape(points, groups, -1)
    taps = (tap.reshape(points, groups, -1) for tap in _taps(x, window))
    sums = [jnp.einsum("pgo,pgc->goc", rows, tap) for tap in taps]
    return jnp.stack(sums, -1).reshape(weight.shape)


def _depthwise_weight_gradient(grad: Array, x: Array, window: Window) -> Array:
    """A row of the image at a time, since XLA would store each product whole before summing it."""
    x = _padded(x, [(pad, pad) for pad in window.padding])
    one_row = replace(window, padding=(0,) * window.rank, shape=(1, *window.steps[1:]))

    def add_row(row: Array, total: Array) -> Array:
        band = lax.dynamic_slice_in_dim(x, row * window.stride[0], window.reach[0], 1)
        return total + jnp.stack(_taps(band, one_row)) * lax.dynamic_slice_in_dim(grad, row, 1, 1)

    zeros = jnp.zeros((math.prod(window.kernel), x.shape[0], 1, *grad.shape[2:]), x.dtype)
    return lax.fori_loop(0, grad.shape[1], add_row, zeros).sum(range(1, x.ndim))


def _gathered_columns(x: Array, window: Window) -> Array:
    """Shape (batch, *steps, *kernel, channels), by one gather however large the kernel."""
    x = _padded(x, [(pad, pad) for pad in window.padding])
    places = jnp.zeros((), jnp.int32)
    for axis, size in enumerate(x.shape[1:-1]):
        shape = (*window.steps, *window.kernel)
        step, tap = (
            lax.broadcasted_iota(jnp.int32, shape, at) for at in (axis, axis + window.rank)
        )
        places = places * size + step * window.stride[axis] + tap * window.dilation[axis]
    pixels = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])
    return pixels.at[:, places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def convolution_gradients_on_cpu(
    grad: Array, input: Array, weight: Array, window: Window
) -> tuple[Array, Array, Array]:
    if identical(input.size, 0):
        return convolution_gradients(grad, input, weight, window)
    back = replace(
        window, shape=input.shape, transposed=not window.transposed, filters=input.shape[1]
    )
    operands = (input, grad, weight, back) if window.transposed else (grad, input, weight, window)
    to_bias = jnp.sum(grad, (0, *range(2, grad.ndim)))
    return convolved_on_cpu(grad, weight, None, back), _weight_gradient(*operands), to_bias
