"""Results that are not unique, reduced to the property that defines them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from codegen.verification.calls import Call, widened

Arguments = Mapping[str, Any]

# Their elements are whatever the memory held.
UNINITIALISED = frozenset(
    ["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"]
)


def selected(source: torch.Tensor, dim: int, values: Any, indices: Any) -> list[Any]:
    """Among ties any index will do, if it points at the value and no other result has it."""
    if not source.ndim or not indices.numel():
        return [values, indices]
    lined_up = indices if indices.ndim == source.ndim else indices.unsqueeze(dim)
    repeats = (lined_up.sort(dim).values.diff(dim=dim) == 0).sum()
    return [values, source.gather(dim, lined_up), repeats]


def top(source: torch.Tensor, dim: int, is_sorted: bool, values: Any, indices: Any) -> list[Any]:
    if not is_sorted and source.ndim:
        values, order = values.sort(dim)
        indices = indices.gather(dim, order)
    return selected(source, dim, values, indices)


def _product(left: Any, diagonal: Any, right: Any) -> torch.Tensor:
    """In double precision, and scaled so that rounding errors are those of numbers near 1."""
    product = (widened(left) * widened(diagonal).unsqueeze(-2)) @ widened(right)
    scale = diagonal.abs().amax(-1)[..., None, None].clamp(min=1) if diagonal.numel() else 1
    return (product / scale).to(left.dtype)


def _gram(columns: torch.Tensor) -> torch.Tensor:
    return (widened(columns).mH @ widened(columns)).to(columns.dtype)


def hermitian_eigenpairs(values: Any, vectors: Any) -> list[Any]:
    if not vectors.numel():
        return [values]
    return [values, _product(vectors, values, vectors.mH), _gram(vectors)]


def eigenvalues(values: torch.Tensor) -> torch.Tensor:
    """In an order that rounding does not change, even within a conjugate pair."""
    return values.gather(-1, (values.real + 0.37 * values.imag).argsort(-1))


def eigenpairs(matrix: Any, values: Any, vectors: Any) -> list[Any]:
    if not vectors.numel():
        return [eigenvalues(values)]
    residual = matrix.to(vectors.dtype) @ vectors - vectors * values.unsqueeze(-2)
    scale = values.abs().amax(-1)[..., None, None].clamp(min=1)
    return [eigenvalues(values), residual / scale, torch.linalg.vector_norm(vectors, dim=-2)]


def singular_triplets(left: Any, values: Any, right: Any) -> list[Any]:
    if not left.numel() or not right.numel():
        return [values]
    rank = values.shape[-1]
    product = _product(left[..., :rank], values, right[..., :rank, :])
    return [values, product, _gram(left), _gram(right.mH)]


def _sorted(named: Arguments, *results: Any) -> list[Any]:
    return list(results) if named.get("stable") else _selected(named, *results)


def _top(named: Arguments, values: Any, indices: Any) -> list[Any]:
    return top(named["self"], named["dim"], named["sorted"], values, indices)


def _selected(named: Arguments, *results: Any) -> list[Any]:
    return selected(named["self"], named["dim"], *results) if results[1:] else list(results)


_BY_PACKET: dict[str, Callable[..., list[Any]]] = {
    "sort": _sorted,
    "kthvalue": _selected,
    "median": _selected,
    "nanmedian": _selected,
    "mode": _selected,
    "topk": _top,
    # Eager leaves part of the second result, a table for the backward pass, uninitialised.
    "_ctc_loss": lambda _, loss, table: [loss],
    "_linalg_eigh": lambda _, *results: hermitian_eigenpairs(*results),
    "_linalg_eigvals": lambda _, *results: list(map(eigenvalues, results)),
    "linalg_eig": lambda named, *results: eigenpairs(named["self"], *results),
    "_linalg_svd": lambda _, *results: singular_triplets(*results),
}


def _short_name(call: Call) -> str:
    return call.op.packet.removeprefix("aten::")


def is_uninitialised(call: Call) -> bool:
    return _short_name(call) in UNINITIALISED


def is_unique(call: Call) -> bool:
    return _short_name(call) not in _BY_PACKET


def defining(call: Call, results: list[Any]) -> list[Any]:
    """What every right answer to the call has in common."""
    return results if is_unique(call) else _BY_PACKET[_short_name(call)](call.named, *results)


def requested(call: Call, results: list[Any]) -> list[Any]:
    """None for each gradient that the call did not ask for, which torch may give or not."""
    mask = call.named.get("output_mask", call.named.get("grad_input_mask"))
    if isinstance(mask, list | tuple) and len(mask) == len(results):
        return [result if wanted else None for result, wanted in zip(results, mask)]
    return results
