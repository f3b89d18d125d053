"""Symbolic sizes for a call, and poison for the padding behind them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from aten_xla._core.dtypes import BOOL, INTEGER, category


@dataclass(frozen=True)
class Stretch:
    """One size that a run treats as a symbol."""

    name: str
    value: int
    low: int
    bound: int


def stretch(
    size: int, place: str, shared: bool, by_axis: bool, exact: Collection[str]
) -> Stretch | None:
    """The symbol for a size at some place in a call, or None to leave it plain.

    With ``shared``, equal sizes are one symbol and 0 and 1 stay plain, as under Dynamo. Without,
    each has a symbol and a bound of its own, as sizes that come from data do. ``by_axis``
    shares a symbol only along one axis, which is the last word of ``place``.
    """
    if shared:
        found = Stretch(f"n{size}" + by_axis * f"_{place.rpartition('_')[2]}", size, 2, size + 2)
    else:
        found = Stretch(place, size, 0, size + 1 + sum(place.encode()) % 3)
    return None if size < found.low or found.name in exact else found


def poisoned(array: np.ndarray, bounds: Sequence[int]) -> np.ndarray:
    """The array filled out to ``bounds`` with values that spoil any result they reach."""
    kind = category(array.dtype)
    if kind == BOOL:
        poison = np.array([True, False])
    elif kind == INTEGER:
        limits = np.iinfo(array.dtype)
        poison = np.array([limits.max, limits.min, 1, 101], array.dtype)
    else:
        poison = np.array([np.nan, np.inf, np.nan, -np.inf, 1000.0]).astype(array.dtype)
    whole = poison[np.random.default_rng(0).integers(len(poison), size=tuple(bounds))]
    whole[tuple(map(slice, array.shape))] = array
    return whole
