"""A bounded cache that drops what was used least recently."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from aten_xla.execution import options

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Safe between threads without a lock: each step is atomic, and a lost race is a miss."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> Value | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: Hashable, value: Value) -> Value:
        self._entries[key] = value
        with contextlib.suppress(KeyError):
            while len(self._entries) > options.defaults().cache_size:
                self._entries.popitem(last=False)
        return value

    def clear(self) -> None:
        self._entries.clear()
