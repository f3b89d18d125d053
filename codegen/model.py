"""A manifest as it was written. Everything carries its place in the file."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codegen.diagnostics import Location
from codegen.schemas import Schema

FORMAT_VERSION = 1
PLATFORMS = ("default", "cpu", "cuda", "tpu")
VARIANTS = ("inplace", "out")
DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


@dataclass(frozen=True)
class Text:
    value: str
    location: Location


@dataclass(frozen=True)
class Check:
    condition: Text
    message: str | None


@dataclass(frozen=True)
class NewSize:
    name: Text
    bound: Text | None
    value: Text


@dataclass(frozen=True)
class Tolerance:
    dtype: str
    rtol: float
    atol: float
    reason: str


class Form(enum.Enum):
    """How a field is written, and (in the comment) what the loader makes of it."""

    WORD = enum.auto()  # Text
    EXPRESSION = enum.auto()  # Text
    EXPRESSIONS = enum.auto()  # list[Text]
    NAMED_EXPRESSIONS = enum.auto()  # dict[Text, Text]
    BY_PLATFORM = enum.auto()  # dict[str, Text]
    CHECKS = enum.auto()  # list[Check]
    SIZES = enum.auto()  # list[NewSize]
    CHOICES = enum.auto()  # list[str]
    TOLERANCES = enum.auto()  # list[Tolerance]


@dataclass(frozen=True)
class Field:
    form: Form
    description: str
    choices: tuple[str, ...] = ()
    in_families: bool = True


FIELDS = {
    "func": Field(Form.WORD, "The op's full PyTorch schema.", in_families=False),
    "family": Field(Form.WORD, "The family that gives defaults for the fields.", in_families=False),
    "let": Field(Form.NAMED_EXPRESSIONS, "Named intermediates that any rule may use."),
    "check": Field(Form.CHECKS, "Preconditions, each with an optional message."),
    "sizes": Field(Form.SIZES, "Data-dependent sizes that the op creates."),
    "shape": Field(Form.EXPRESSION, "The result's shape, or a shape for each result."),
    "dtype": Field(Form.EXPRESSION, "The result's dtype, or a dtype for each result."),
    "promote": Field(Form.EXPRESSIONS, "Conversions of arguments before the lowering runs."),
    "dynamic": Field(Form.EXPRESSIONS, "What the op does with a padded dimension."),
    "lower": Field(Form.BY_PLATFORM, "JAX code for the result, or code for each platform."),
    "composite": Field(Form.EXPRESSION, "The result in terms of other ops."),
    "backward": Field(Form.NAMED_EXPRESSIONS, "The gradient of each argument."),
    "variants": Field(Form.CHOICES, "The in-place and out= forms to generate.", VARIANTS),
    "sparse": Field(Form.CHOICES, "How the op treats sparse tensors.", ("preserves_zero",)),
    "onnx": Field(Form.EXPRESSION, "The op as an expression over ONNX ops."),
    "tolerance": Field(Form.TOLERANCES, "A looser comparison for a dtype, with its reason."),
}
TOP_LEVEL = {
    "imports": "Modules of your own whose functions the rules may call.",
    "families": "Named sets of defaults for an entry's fields.",
    "ops": "The entries, one for each overload.",
}


@dataclass(frozen=True)
class Entry:
    schema: Schema
    location: Location
    section: str
    # With the family's defaults merged in. A field that is absent or null has no key.
    fields: Mapping[str, Any]
    # The names of the lets that came from the family, and so need not be used.
    inherited: frozenset[str] = frozenset()
    # Whether a field could not be read, so that its absence is no second error.
    damaged: bool = False

    @property
    def name(self) -> str:
        return self.schema.name


@dataclass
class Manifest:
    path: Path
    imports: list[Text] = field(default_factory=list)
    families: dict[str, dict[str, Any]] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
