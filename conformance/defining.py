"""Entries whose results are not unique, reduced to the property that defines them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from codegen.verification import invariants
from conformance.cases import Case


def _argument(case: Case, position: int, name: str, default: Any) -> Any:
    args, kwargs = case.arguments
    return args[position] if position < len(args) else kwargs.get(name, default)


def _selected(position: int) -> Callable[..., list[Any]]:
    def reduce(case: Case, *results: Any) -> list[Any]:
        if len(results) == 1 or case.sample.kwargs.get("stable"):
            return list(results)
        dim = _argument(case, position, "dim", -1)
        return invariants.selected(case.sample.input.to(results[0].dtype), dim, *results)

    return reduce


def _top(case: Case, values: Any, indices: Any) -> list[Any]:
    dim, is_sorted = _argument(case, 2, "dim", -1), _argument(case, 4, "sorted", True)
    return invariants.top(case.sample.input.to(values.dtype), dim, is_sorted, values, indices)


def _argsort(case: Case, indices: Any) -> list[Any]:
    source, dim = case.sample.input, _argument(case, 1, "dim", -1)
    if case.sample.kwargs.get("stable"):
        return [indices]
    return invariants.selected(source, dim, source.gather(dim, indices), indices)


def _svd(case: Case, left: Any, values: Any, right: Any) -> list[Any]:
    return invariants.singular_triplets(left, values, right.mH)


def _eig(case: Case, values: torch.Tensor, vectors: torch.Tensor) -> list[Any]:
    return invariants.eigenpairs(case.sample.input, values, vectors)


_BY_ENTRY: dict[str, Callable[..., list[Any]]] = {
    "sort": _selected(1),
    "median": _selected(1),
    "nanmedian": _selected(1),
    "mode": _selected(1),
    "kthvalue": _selected(2),
    "argsort": _argsort,
    "topk": _top,
    "svd": _svd,
    "linalg.svd": lambda _, *results: invariants.singular_triplets(*results),
    "linalg.eigh": lambda _, *results: invariants.hermitian_eigenpairs(*results),
    "linalg.eig": _eig,
    "linalg.eigvals": lambda _, values: [invariants.eigenvalues(values)],
}


def defining(case: Case, results: list[Any]) -> list[Any]:
    if case.differentiates or case.entry.name not in _BY_ENTRY:
        return results
    return _BY_ENTRY[case.entry.name](case, *results)
