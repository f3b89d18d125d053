"""Matrix products."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from aten_xla._core.dtypes import convert
from aten_xla._core.tensors import Array
from aten_xla.kernels.arithmetic import scaled
from aten_xla.rules.dtypes import opmath


def matrix_product(left: Array, right: Array) -> Array:
    """Accumulated, and returned, in float32 for half-precision operands."""
    return jnp.matmul(left, right, preferred_element_type=opmath(left))


def weighted_sum(bias: Array, product: Array, beta: Any, alpha: Any) -> Array:
    """``beta * bias + alpha * product``, where a beta of 0 hides even a NaN in the bias."""
    term = jnp.where(beta == 0, 0, scaled(convert(bias, product.dtype), beta))
    return scaled(product, alpha) + term
