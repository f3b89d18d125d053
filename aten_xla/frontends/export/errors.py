"""The one error of an export that meets ops it cannot translate."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Obstacle:
    op: str
    reason: str
    # The user's line that calls the op, if torch recorded one.
    origin: str = ""


class ExportError(RuntimeError):
    """Some ops of the program cannot be exported. ``ops`` names them all."""

    ops: tuple[str, ...] = ()

    @classmethod
    def listing(cls, target: str, obstacles: Iterable[Obstacle], advice: str) -> ExportError:
        first: dict[str, Obstacle] = {}
        for obstacle in obstacles:
            first.setdefault(obstacle.op, obstacle)
        lines = [f"{len(first)} op{'s' * (len(first) != 1)} cannot be exported to {target}:"]
        for each in first.values():
            lines.append(f"  {each.op}: {each.reason}")
            lines += textwrap.indent(textwrap.dedent(each.origin), " " * 6).splitlines()
        error = cls("\n".join([*lines, advice]))
        error.ops = tuple(first)
        return error
