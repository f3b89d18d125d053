"""Recorded values. Each holds its operands until it is computed, so dead ones simply go."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import count
from types import CodeType, FrameType
from typing import Any
from weakref import WeakValueDictionary

import jax
import torch

# The user's code and the offset of an instruction in it.
Origin = tuple[CodeType, int] | None


class Step:
    """What a call does, whatever its operands. Equal steps are one object."""

    def __init__(
        self,
        name: str,
        lower: Callable[..., Any],
        eager: Callable[..., Any],
        results: int = 1,
        seeded: bool = False,
        fuses: bool = True,
    ) -> None:
        self.name, self.lower, self.eager, self.results = name, lower, eager, results
        # Whether the last operand is a random seed.
        self.seeded = seeded
        # Whether it is elementwise, so that XLA puts it in one loop with its neighbours.
        self.fuses = fuses


_steps: WeakValueDictionary[Hashable, Step] = WeakValueDictionary()


def step(key: Hashable, *fields: Any) -> Step:
    return _steps.get(key) or _steps.setdefault(key, Step(*fields))


_serials = count()


class Value:
    """An immutable tensor or size: a step and its operands, then data or an error.

    With an index in place of a step, it is one of the several results of its operand.
    """

    __slots__ = ("data", "error", "operands", "origin", "serial", "step")

    def __init__(
        self, step: Any, operands: Sequence[Any], origin: Origin = None, data: Any = None
    ) -> None:
        self.step, self.operands, self.origin, self.data = step, operands, origin, data
        self.error: Exception | None = None
        self.serial = next(_serials)


def known(data: Any) -> Value:
    """A value with data, which nothing may write to from now on."""
    return Value(None, (), None, data)


@cache
def home() -> torch.device:
    """Where computed values are kept, and so where XLA runs."""
    has_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    return torch.device("cuda", 0) if has_gpu else torch.device("cpu")


_LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep,
)


# For each source file seen, whether it is the user's.
_is_users: dict[str, bool] = {}


def origin() -> Origin:
    """The innermost call from outside torch and this package."""
    frame: FrameType | None = sys._getframe(3)
    while frame is not None:
        path = frame.f_code.co_filename
        if (found := _is_users.get(path)) is None:
            found = _is_users[path] = not path.startswith(_LIBRARIES)
        if found:
            return frame.f_code, frame.f_lasti
        frame = frame.f_back
    return None


def _line(code: CodeType, offset: int) -> int:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or code.co_firstlineno


def place(where: Origin) -> str:
    if where is None:
        return "an unknown line"
    return f"{os.path.basename(where[0].co_filename)}:{_line(*where)}"


def traceback_entry(where: Origin) -> str:
    if where is None:
        return ""
    code, line = where[0], _line(*where)
    source = linecache.getline(code.co_filename, line).strip()
    return f'\n  File "{code.co_filename}", line {line}, in {code.co_name}\n    {source}'.rstrip()
