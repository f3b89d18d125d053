"""Symbols, and the Python scalars that depend on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jax
import numpy as np

from aten_xla._core.dtypes import DType, category
from aten_xla._core.errors import NeedsBucket, NeedsExact, Undecided


@dataclass(frozen=True)
class Symbol:
    """One quantity that is known only at run time. Its name is its identity."""

    name: str
    low: Any = field(default=0, compare=False)
    bound: Any = field(default=math.inf, compare=False)
    data_dependent: bool = field(default=False, compare=False)
    # Empty until the value is computed, and for good where only shapes are inferred.
    _cell: list[Any] = field(default_factory=list, compare=False, repr=False)

    @property
    def has_value(self) -> bool:
        return bool(self._cell)

    @property
    def value(self) -> Any:
        if not self._cell:
            raise NeedsExact([self])
        return self._cell[0]

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])

    def bind(self, value: Any) -> Symbol:
        self._cell[:] = [value]
        return self

    def unbound(self) -> Symbol:
        """A copy that keeps no tracer alive."""
        return Symbol(self.name, self.low, self.bound, self.data_dependent)

    def evaluate(self, lookup: Callable[[Symbol], Any]) -> Any:
        return lookup(self)


_PYTHON_TYPES = (bool, int, float, complex)
_WIDEST = tuple(np.dtype(kind) for kind in _PYTHON_TYPES)


def scalar_type(value: Any) -> type:
    """The Python type that a scalar, symbolic or not, stands for."""
    if isinstance(value, Number):
        return value.type
    if hasattr(value, "dtype"):
        return _PYTHON_TYPES[category(value.dtype)]
    return next((kind for kind in _PYTHON_TYPES if isinstance(value, kind)), int)


def symbols_of(values: Iterable[Any]) -> frozenset[Symbol]:
    """Every symbol in these sizes, numbers and tensors, looking into lists."""
    found: frozenset[Symbol] = frozenset()
    for value in values:
        if isinstance(value, list | tuple):
            found |= symbols_of(value)
        elif isinstance(value, Symbolic):
            found |= value.symbols
    return found


def value_of(scalar: Any) -> Any:
    """The run-time value of a size or number. A plain scalar is its own."""
    return scalar.value if isinstance(scalar, Symbolic) else scalar


class Symbolic:
    """Anything that may hold symbols."""

    value: Any

    @property
    def symbols(self) -> frozenset[Symbol]:
        raise NotImplementedError


def _plain(scalar: Any) -> Any:
    # A constant stays a Python number, so that a check on it is settled while tracing.
    is_constant = isinstance(scalar, Number) and not scalar.symbols
    return scalar.compute() if is_constant else value_of(scalar)


def combine(function: Callable[..., Any], *operands: Any, to: type | None = None) -> Number:
    """``function`` of scalars, as a number that is computed when it is used."""
    widest = max((scalar_type(operand) for operand in operands), key=_PYTHON_TYPES.index)
    return Number(to or widest, symbols_of(operands), lambda: function(*map(_plain, operands)))


def _operator(function: Callable[..., Any], to: type | None = None, swap: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        if not all(isinstance(each, (*_PYTHON_TYPES, Scalar)) for each in operands):
            return NotImplemented
        return combine(function, *(operands[::-1] if swap else operands), to=to)

    return method


class Scalar(Symbolic):
    """Arithmetic on run-time scalars. Branching on one asks the executor to read it."""

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, swap=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swap=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, swap=True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, swap=True)
    __floordiv__ = _operator(operator.floordiv)
    __rfloordiv__ = _operator(operator.floordiv, swap=True)
    __truediv__ = _operator(lambda left, right: 1.0 * left / right, float)
    __rtruediv__ = _operator(lambda left, right: 1.0 * right / left, float)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __xor__ = __rxor__ = _operator(operator.xor)
    __pos__ = _operator(operator.pos)
    __neg__, __abs__ = _operator(operator.neg), _operator(abs)
    __lt__, __le__ = _operator(operator.lt, bool), _operator(operator.le, bool)
    __gt__, __ge__ = _operator(operator.gt, bool), _operator(operator.ge, bool)
    __eq__, __ne__ = _operator(operator.eq, bool), _operator(operator.ne, bool)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent >= 0:
            return math.prod([self] * exponent)
        return combine(lambda base, power: (1.0 * base) ** power, self, exponent, to=float)

    def _read(self, *_: Any) -> NoReturn:
        raise NeedsExact(self.symbols)

    def __bool__(self) -> NoReturn:
        raise Undecided(self.symbols)

    __index__ = __int__ = __float__ = __round__ = __trunc__ = __rpow__ = _read
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _read


class Number(Scalar):
    """A Python scalar computed at run time. To shape rules it looks like a 0-d tensor."""

    shape: tuple[int, ...] = ()
    ndim = 0
    size = 1

    def __init__(self, kind: type, symbols: frozenset[Symbol], compute: Callable[[], Any]) -> None:
        self.type = kind
        self._symbols = symbols
        self.compute = compute

    @classmethod
    def wrap(cls, scalar: Any) -> Number:
        return scalar if isinstance(scalar, Number) else combine(lambda value: value, scalar)

    @classmethod
    def of(cls, symbol: Symbol, kind: type) -> Number:
        return cls(kind, symbol.symbols, lambda: symbol.value)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self._symbols

    @property
    def dtype(self) -> DType:
        return _WIDEST[_PYTHON_TYPES.index(self.type)]

    @property
    def value(self) -> Any:
        """A weakly typed array, which promotes in JAX as a Python scalar does."""
        return jax.lax.full_like(self.type(0), self.compute())

    def as_size(self) -> NoReturn:
        """A number has no bound, so it serves as a size only once it has been read."""
        raise NeedsBucket(self._symbols)

    def __repr__(self) -> str:
        if self._symbols:
            return f"{self.type.__name__}({', '.join(sorted(s.name for s in self._symbols))})"
        return repr(self.compute())
