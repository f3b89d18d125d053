"""Errors that point into a manifest."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Source:
    name: str
    lines: tuple[str, ...] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Location:
    """A stretch of a source. Lines and columns count from 0."""

    source: Source
    line: int
    column: int
    end_line: int = 0

    def at_word(self, word: str) -> Location:
        """Where ``word`` first stands in the stretch, however YAML quoted or folded it."""
        pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
        last = min(max(self.line, self.end_line), len(self.source.lines) - 1)
        for line in range(self.line, last + 1):
            if found := pattern.search(self.source.lines[line], self.column * (line == self.line)):
                return Location(self.source, line, found.start())
        return self

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line + 1}:{self.column + 1}"


@dataclass(frozen=True)
class Diagnostic:
    location: Location
    message: str
    op: str = ""
    field: str = ""

    def __str__(self) -> str:
        place = self.location
        context = ", ".join(filter(None, [self.op, self.field and f"field `{self.field}`"]))
        text = f"{place}: error: {context + ': ' if context else ''}{self.message}"
        if (
            place.line < len(place.source.lines)
            and (line := place.source.lines[place.line]).strip()
        ):
            start = max(0, place.column - 120)
            shown = "".join(c if c.isprintable() else " " for c in line[start : start + 240])
            text += f"\n    {shown}\n    {' ' * (place.column - start)}^"
        return text


class CodegenError(Exception):
    """A failure that the command line reports without a traceback."""


class ManifestError(CodegenError):
    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(
            dict.fromkeys(diagnostics), key=lambda each: (each.location.line, each.location.column)
        )
        total = len(self.diagnostics)
        summary = f"{total} error{'s' * (total != 1)}; nothing was written"
        super().__init__("\n".join([*map(str, self.diagnostics), summary]))


@dataclass(frozen=True)
class Reporter:
    """Collects errors, each under the op and field that is being read."""

    found: list[Diagnostic] = field(default_factory=list)
    op: str = ""
    field: str = ""

    def within(self, *, op: str | None = None, field: str = "") -> Reporter:
        return Reporter(self.found, self.op if op is None else op, field)

    def error(self, location: Location, message: str) -> None:
        self.found.append(Diagnostic(location, message, self.op, self.field))

    def raise_any(self) -> None:
        if self.found:
            raise ManifestError(self.found)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause to end a message with, naming the closest known spelling if one is close."""
    close = difflib.get_close_matches(word[:100], list(known), 1, 0.6)
    return f"; did you mean `{close[0]}`?" if close else ""
