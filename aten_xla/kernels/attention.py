"""Scaled dot-product attention. It takes padded tensors as they are, and hides padded keys."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aten_xla._core import trace
from aten_xla._core.dtypes import convert
from aten_xla._core.symbols import value_of
from aten_xla._core.tensors import Array, Tensor, bounds, data_of, fit, positions
from aten_xla.kernels.true_extent import Extent, arrays_in
from aten_xla.rules.dtypes import opmath
from aten_xla.rules.layers import multiplying_dtype
from aten_xla.rules.padding import aligned, exact_along, masked


class _Attention:
    """What the forward and backward passes share.

    Heads that share their keys are stacked along the queries, so that no key is repeated.
    """

    def __init__(self, query: Tensor, key: Tensor, scale: Any) -> None:
        self.shape = (*query.shape[:3], key.shape[2])
        self.dtype = opmath(query)
        self._operands = multiplying_dtype(query)
        self._key_heads = exact_along(key, along=1).shape[1]
        self.query, self.key = self.operands(exact_along(query, along=1), key)
        depth = convert(value_of(query.shape[3]), self.dtype)
        self.scale = 1 / jnp.sqrt(depth) if scale is None else arrays_in(self.dtype, scale)[0]

    def operands(self, *tensors: Tensor) -> list[Array]:
        return arrays_in(self._operands, *(masked(each, along=(2, 3)) for each in tensors))

    def _stacked(self, array: Array) -> Array:
        batch, heads, rows, columns = array.shape
        shape = (batch, self._key_heads, heads // self._key_heads * rows, columns)
        return convert(array, self._operands).reshape(shape)

    def _product(self, left: Array, right: Array, axes: tuple[int, int]) -> Array:
        numbers = (((axes[0],), (axes[1],)), ((0, 1), (0, 1)))
        return lax.dot_general(left, right, numbers, preferred_element_type=self.dtype)

    def per_query(self, rows: Array, per_key: Array, axis: int) -> Array:
        product = self._product(self._stacked(rows), per_key, (3, axis))
        return product.reshape(*rows.shape[:3], product.shape[3])

    def per_key(self, weights: Array, rows: Array) -> Array:
        return self._product(self._stacked(weights), self._stacked(rows), (2, 2))

    def scores(self, mask: Tensor | None, causal: str | None) -> Array:
        scores = self.per_query(self.query, self.key, 3) * self.scale
        if mask is not None:
            scores += convert(data_of(aligned(mask, to=self.shape)), self.dtype)
        if causal:
            lead = value_of(self.shape[3] - self.shape[2]) if causal == "last" else 0
            seen = positions(scores.shape, 3) <= positions(scores.shape, 2) + lead
            scores = jnp.where(seen, scores, -jnp.inf)
        return Extent(self.shape, [3]).fill(scores, -jnp.inf)

    def dropped(self, weights: Array, dropout: tuple[Any, Array] | None) -> Array:
        if dropout is None or dropout[0] == 0:
            return weights
        # The two passes draw alike only if their shapes are alike, whatever their buckets.
        shape = [int(size) for size in self.shape]
        chance, seed = dropout
        key = jax.random.key(convert(data_of(seed).ravel()[0], jnp.uint32))
        (keep,) = arrays_in(self.dtype, 1 - chance)
        return jnp.where(jax.random.bernoulli(key, keep, shape), weights / keep, 0)


def attended(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: str | None,
    scale: Any,
    dropout: tuple[Any, Array] | None = None,
) -> tuple[Array, Array]:
    """The output and each query's log-sum-exp. A query that sees no key gets zeros.

    ``causal`` says whether the "first" or the "last" query and key line up.
    """
    attention = _Attention(query, key, scale)
    scores = attention.scores(mask, causal)
    peak = lax.stop_gradient(jnp.max(scores, 3, keepdims=True, initial=-jnp.inf))
    peak = jnp.where(peak == -jnp.inf, 0, peak)
    weights = jnp.exp(scores - peak)
    total = jnp.sum(weights, 3, keepdims=True)
    total = jnp.where(total == 0, 1, total)
    mixed = attention.per_query(attention.dropped(weights, dropout), *attention.operands(value), 2)
    return mixed / total, (peak + jnp.log(total))[..., 0]


def attention_gradients(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    saved: tuple[Tensor, Tensor],
    mask: Tensor | None,
    causal: str | None,
    scale: Any,
    dropout: tuple[Any, Array] | None = None,
) -> tuple[Array, Array, Array, Array | None]:
    """For the query, key, value and mask, given the ``saved`` output and log-sum-exp."""
    attention = _Attention(query, key, scale)
    grad, value, output = attention.operands(grad, value, saved[0])
    # CUDA's kernels round the length up, or add an axis.
    log_total = data_of(saved[1])
    log_total = fit(log_total.reshape(log_total.shape[:3]), bounds(query.shape[:3]))
    weights = jnp.exp(attention.scores(mask, causal) - log_total[..., None])
    weights = Extent(attention.shape, (2, 3)).fill(weights)
    mean = jnp.sum(convert(grad, attention.dtype) * output, 3, keepdims=True)
    to_scores = weights * (attention.dropped(attention.per_query(grad, value, 3), dropout) - mean)
    return (
        attention.per_query(to_scores, attention.key, 2) * attention.scale,
        attention.per_key(to_scores, attention.query) * attention.scale,
        attention.per_key(attention.dropped(weights, dropout), grad),
        None if mask is None else _summed_to(to_scores, attention.shape, mask),
    )


def _summed_to(array: Array, shape: tuple[Any, ...], tensor: Tensor) -> Array:
    own = bounds((*[1] * (len(shape) - tensor.ndim), *tensor.shape))
    stretched = [axis for axis, size in enumerate(own) if size == 1]
    return Extent(shape, stretched).sum(array).reshape(bounds(tensor.shape))


def attended_with_seed(
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None],
    causal: str | None,
    scale: Any,
    chance: Any,
    seed_slot: int,
    *,
    result: Any,
) -> tuple[Array | None, ...]:
    """The results of a CUDA kernel. Of its by-products, only the dropout's seed is ever read."""
    found = [spec and jnp.zeros(bounds(spec.shape), jnp.uint32) for spec in result]
    if chance != 0:
        shape = result[seed_slot].shape
        found[seed_slot] = jax.random.bits(trace.current().next_key(), shape, jnp.uint32)
    found[0], log_total = attended(*operands, causal, scale, (chance, found[seed_slot]))
    shape = bounds(result[1].shape)
    found[1] = fit(log_total, shape[:3]).reshape(shape)
    return tuple(found)
