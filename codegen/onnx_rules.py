"""Resolving an entry's ``onnx`` field."""

from __future__ import annotations

from codegen.diagnostics import Reporter
from codegen.model import Entry


def resolve(entry: Entry, report: Reporter) -> object | None:
    """What ``templates/onnx.py.j2`` needs for this entry."""
    return None
