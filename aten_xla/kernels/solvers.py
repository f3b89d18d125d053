"""Linear systems, inverses and the matrix exponential."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aten_xla._core.dtypes import convert
from aten_xla._core.tensors import Array
from aten_xla.kernels.factorizations import (
    conjugate_transpose,
    first_true,
    hermitian_eigensystem,
    lu_factors,
    main_diagonal,
    require_success,
    row_order,
    singular_value_factors,
)
from aten_xla.rules.matrices import is_vector_rhs


def _one_batch(*matrices: Array) -> list[Array]:
    batch = jnp.broadcast_shapes(*(each.shape[:-2] for each in matrices))
    return [jnp.broadcast_to(each, (*batch, *each.shape[-2:])) for each in matrices]


def _identity_like(matrix: Array) -> Array:
    return jnp.eye(matrix.shape[-1], dtype=matrix.dtype)


def substituted(
    triangle: Array, rhs: Array, upper: bool, left: bool = True, unit: bool = False
) -> Array:
    """The solution of a triangular system."""
    return lax.linalg.triangular_solve(
        *_one_batch(triangle, rhs), left_side=left, lower=not upper, unit_diagonal=unit
    )


def solved_by_lu(
    factors: Array, swaps: Array, rhs: Array, left: bool = True, adjoint: bool = False
) -> Array:
    if not left:
        flipped = solved_by_lu(factors, swaps, conjugate_transpose(rhs), True, not adjoint)
        return conjugate_transpose(flipped)
    order, rhs = _one_batch(row_order(swaps, factors.shape[-1])[..., None], rhs)
    if not adjoint:
        halfway = substituted(factors, jnp.take_along_axis(rhs, order, -2), upper=False, unit=True)
        return substituted(factors, halfway, upper=True)
    factors = conjugate_transpose(factors)
    shuffled = substituted(factors, substituted(factors, rhs, upper=False), upper=True, unit=True)
    return jnp.take_along_axis(shuffled, jnp.argsort(order, -2), -2)


def solved_system(matrix: Array, rhs: Array, left: bool) -> tuple[Array, Array, Array, Array]:
    factors, swaps, info = lu_factors(matrix)
    if is_vector_rhs(matrix, rhs):
        return solved_by_lu(factors, swaps, rhs[..., None])[..., 0], factors, swaps, info
    return solved_by_lu(factors, swaps, rhs, left), factors, swaps, info


def inverted_matrix(matrix: Array) -> tuple[Array, Array]:
    factors, swaps, info = lu_factors(matrix)
    return solved_by_lu(factors, swaps, _identity_like(matrix)), info


def solved_by_cholesky(factor: Array, rhs: Array, upper: bool) -> Array:
    lower = conjugate_transpose(factor) if upper else factor
    return substituted(conjugate_transpose(lower), substituted(lower, rhs, upper=False), upper=True)


def inverted_by_cholesky(factor: Array, upper: bool) -> Array:
    require_success(first_true(main_diagonal(factor) == 0), "cholesky_inverse")
    return solved_by_cholesky(factor, _identity_like(factor), upper)


def cholesky_solution_gradient(grad: Array, factor: Array, solution: Array, upper: bool) -> Array:
    """The gradient of the factor. torch fills the triangle that it did not read, too."""
    product = solved_by_cholesky(factor, grad, upper) @ conjugate_transpose(solution)
    product += conjugate_transpose(product)
    return -factor @ product if upper else -product @ factor


def _reciprocals(values: Array, absolute: Any, relative: Any) -> Array:
    """The reciprocal of each singular value or eigenvalue, and zero for a negligible one."""
    largest = jnp.abs(values).max(-1, initial=0)
    kept = jnp.abs(values) > jnp.maximum(absolute, relative * largest)[..., None]
    return jnp.where(kept, 1 / jnp.where(kept, values, 1), 0)


def _default_cutoff(matrix: Array) -> float:
    return float(jnp.finfo(matrix.dtype).eps) * max(matrix.shape[-2:])


def pseudo_inverse(matrix: Array, atol: Any, rtol: Any, hermitian: bool) -> Array:
    atol = 0.0 if atol is None else atol
    rtol = jnp.where(atol > 0, 0, _default_cutoff(matrix)) if rtol is None else rtol
    if hermitian:
        values, u = hermitian_eigensystem(matrix, upper=False)
        vh = conjugate_transpose(u)
    else:
        u, values, vh = singular_value_factors(matrix, full=False)
    scales = convert(_reciprocals(values, atol, rtol), matrix.dtype)
    return (conjugate_transpose(vh) * scales[..., None, :]) @ conjugate_transpose(u)


def pseudo_inverse_gradient(grad: Array, matrix: Array, inverse: Array) -> Array:
    """Golub and Pereyra's formula, which repeated singular values do not upset."""
    grad_h, inverse_h = conjugate_transpose(grad), conjugate_transpose(inverse)
    off_range = grad_h - matrix @ (inverse @ grad_h)
    off_rows = grad_h - (grad_h @ inverse) @ matrix
    within = inverse_h @ grad @ inverse_h
    return off_range @ inverse @ inverse_h + inverse_h @ (inverse @ off_rows) - within


@jax.custom_jvp
def _as_solution(solution: Array, matrix: Array, rhs: Array, inverse: Array) -> Array:
    """The solution, with Golub and Pereyra's derivative in place of the SVD's."""
    return solution


@_as_solution.defjvp
def _solution_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (_, matrix, rhs, inverse), (_, moved, moved_rhs, _) = primals, tangents
    solution = _as_solution(*primals)
    moved_h, inverse_h = conjugate_transpose(moved), conjugate_transpose(inverse)
    free = moved_h @ (inverse_h @ solution)
    off_range = inverse_h @ (moved_h @ (rhs - matrix @ solution))
    return solution, free + inverse @ (moved_rhs - moved @ solution + off_range - matrix @ free)


def least_squares(matrix: Array, rhs: Array, rcond: Any, driver: str, *, result: Any) -> Any:
    """The solution of least norm. The driver decides only what is reported beside it."""
    is_vector = is_vector_rhs(matrix, rhs)
    rhs = rhs[..., None] if is_vector else rhs
    rcond = _default_cutoff(matrix) if rcond is None else rcond
    rcond = jnp.where(rcond < 0, jnp.finfo(matrix.dtype).eps / 2, rcond)
    u, values, vh = singular_value_factors(matrix, full=False)
    scales = convert(_reciprocals(values, 0, 0 if driver == "gels" else rcond), matrix.dtype)
    if driver == "gels":
        require_success(first_true(values == 0), "torch.linalg.lstsq")
    solution = conjugate_transpose(vh) @ (scales[..., None] * (conjugate_transpose(u) @ rhs))
    inverse = (conjugate_transpose(vh) * scales[..., None, :]) @ conjugate_transpose(u)
    solution = _as_solution(solution, matrix, rhs, inverse)
    error = matrix @ solution - rhs
    extras = (error * error.conj()).real.sum(-2), (scales != 0).sum(-1), values
    reported = (jnp.zeros(s.shape) if s.size == 0 else each for each, s in zip(extras, result[1:]))
    return solution[..., 0] if is_vector else solution, *reported


def exponential_of_matrix(matrix: Array) -> Array:
    """A Taylor polynomial of degree 19, with scaling and squaring."""
    if matrix.shape[-1] in (0, 1):
        return jnp.exp(matrix)
    norm = jnp.abs(matrix).sum(-2, keepdims=True).max(-1, keepdims=True)
    # Up to this norm the polynomial's error is below the dtype's rounding.
    reach = 1.0 if norm.dtype == jnp.float64 else 3.0
    halvings = jnp.where(jnp.isfinite(norm), jnp.maximum(jnp.ceil(jnp.log2(norm / reach)), 0), 0)
    scaled = matrix * jnp.ldexp(jnp.ones_like(norm), -convert(halvings, jnp.int32))
    square = scaled @ scaled
    powers, fourth = [_identity_like(matrix), scaled, square, square @ scaled], square @ square
    total, *groups = (
        sum(power * (1 / math.factorial(start + k)) for k, power in enumerate(powers))
        for start in (16, 12, 8, 4, 0)
    )
    for group in groups:
        total = group + total @ fourth

    def square_once(count: Array, value: Array) -> Array:
        return jnp.where(count < halvings, value @ value, value)

    total = lax.fori_loop(0, convert(halvings.max(initial=0), int), square_once, total)
    return jnp.where(jnp.isfinite(norm), total, jnp.nan)


def exponential_of_matrix_gradient(grad: Array, matrix: Array) -> Array:
    size, adjoint = matrix.shape[-1], conjugate_transpose(matrix)
    block = jnp.block([[adjoint, grad], [jnp.zeros_like(grad), adjoint]])
    return exponential_of_matrix(block)[..., :size, size:]
