"""An entry's ``func``, parsed by torchgen."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchgen.model import BaseTy, BaseType, FunctionSchema, ListType, OptionalType, Type

_ANNOTATIONS = {
    "Tensor": "rt.Tensor",
    "Scalar": "rt.Scalar",
    "float": "rt.Scalar",
    "SymInt": "rt.Dim",
    "int": "int",
    "bool": "bool",
    "str": "str",
    "ScalarType": "rt.DType",
}
TYPE_NAMES = tuple(each.name for each in BaseTy)


class SchemaError(Exception):
    def __init__(self, message: str, word: str = "") -> None:
        super().__init__(message)
        self.word = word


@dataclass(frozen=True)
class Argument:
    name: str
    base: str
    is_list: bool
    annotation: str
    has_default: bool
    keyword_only: bool


@dataclass(frozen=True)
class Schema:
    packet: str
    overload: str
    text: str
    arguments: tuple[Argument, ...]
    returns: tuple[str, ...]
    writes: bool

    @property
    def name(self) -> str:
        return f"{self.packet}.{self.overload}" if self.overload else self.packet

    @property
    def namespace(self) -> str:
        return self.packet.partition("::")[0]

    @property
    def base(self) -> str:
        return self.packet.partition("::")[2]


def full_name(name: str) -> str:
    """``aten::add.Tensor`` or ``aten::elu``, however the name was spelled."""
    name = re.sub(r"^(torch\.ops\.)?aten\.", "", name.strip()).removesuffix(".default")
    return name if "::" in name else f"aten::{name}"


def _tidy(text: str) -> str:
    """The spacing that torchgen insists on. Quoted defaults are left alone."""
    parts = re.split(r"""("[^"]*"|'[^']*')""", text)
    for index in range(0, len(parts), 2):
        part = re.sub(r"\s*([=,])\s*", r"\1", re.sub(r"\s+", " ", parts[index]))
        part = re.sub(r"\s*->\s*", " -> ", re.sub(r"(?<=\() | (?=\))", "", part))
        parts[index] = re.sub(r",(?![^\[]*\])", ", ", part)
    return "".join(parts).strip()


def _unwrap(kind: Type) -> tuple[str, bool, str]:
    """A type's base name, whether it is a list, and its Python annotation."""
    if isinstance(kind, OptionalType):
        base, is_list, annotation = _unwrap(kind.elem)
        return base, is_list, annotation if annotation == "Any" else f"{annotation} | None"
    if isinstance(kind, ListType):
        base, _, annotation = _unwrap(kind.elem)
        return base, True, f"tuple[{annotation}, ...]"
    base = kind.name.name if isinstance(kind, BaseType) else str(kind)
    return base, False, _ANNOTATIONS.get(base, "Any")


def parse(text: str) -> Schema:
    head, bracket, rest = _tidy(text).partition("(")
    name = full_name(head)
    if not bracket or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*(\.\w+)?", name, re.ASCII):
        raise SchemaError("a schema looks like `name(Tensor self, int dim=0) -> Tensor`")
    if " -> " not in rest:
        raise SchemaError("the schema needs its result, such as `-> Tensor`")
    try:
        parsed = FunctionSchema.parse(f"{name.partition('::')[2]}({rest}")
    except Exception as error:  # torchgen reports bad input with whatever it happens to raise.
        unknown = re.search(r"unrecognized type (\w+)", str(error))
        if unknown:
            raise SchemaError(f"unknown type `{unknown[1]}`", unknown[1]) from None
        reason = str(error).strip().partition("\n")[0] or "each argument is `Type name`"
        raise SchemaError(f"torchgen cannot parse this schema: {reason}") from None
    positional = {each.name for each in parsed.arguments.flat_positional}
    arguments = tuple(
        Argument(
            each.name, *_unwrap(each.type), each.default is not None, each.name not in positional
        )
        for each in parsed.arguments.flat_all
    )
    for index, argument in enumerate(arguments):
        if not re.fullmatch(r"[A-Za-z_]\w*", argument.name, re.ASCII):
            raise SchemaError(f"`{argument.name}` cannot name an argument", argument.name)
        if any(argument.name == each.name for each in arguments[:index]):
            raise SchemaError(f"the argument `{argument.name}` is repeated", argument.name)
    packet, _, overload = name.partition(".")
    return Schema(
        packet=packet,
        overload=overload,
        text=f"{name}({rest}",
        arguments=arguments,
        returns=tuple(str(each.type) for each in parsed.returns),
        writes=any(each.is_write for each in parsed.arguments.flat_all),
    )
