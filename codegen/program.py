"""Checking a whole manifest, and resolving every entry in it."""

from __future__ import annotations

import graphlib
import re
from dataclasses import dataclass
from pathlib import Path

from codegen import loader, paths
from codegen.diagnostics import Reporter
from codegen.entry import resolve_entry
from codegen.helpers import helpers_for
from codegen.model import Manifest
from codegen.resolved import ResolvedOp
from codegen.schemas import Schema


@dataclass(frozen=True)
class Program:
    manifest: Manifest
    ops: list[ResolvedOp]
    is_builtin: bool


def build(path: Path) -> Program:
    """Load and resolve a manifest, or raise one error that lists all of its faults."""
    report = Reporter()
    is_builtin = path.resolve() == paths.MANIFEST.resolve()
    base = None if is_builtin else loader.load(paths.MANIFEST, Reporter())
    manifest = loader.load(path, report, base)
    helpers = helpers_for(manifest, report)
    packets: dict[str, dict[str, Schema]] = {}
    for entry in [*(base.entries if base else []), *manifest.entries]:
        packets.setdefault(entry.schema.packet, {})[entry.schema.overload] = entry.schema
    taken: set[str] = set()
    ops = [
        resolve_entry(
            entry, unique(entry.name.removeprefix("aten::"), taken), helpers, packets, report
        )
        for entry in manifest.entries
    ]
    _report_cycles(ops, report)
    report.raise_any()
    return Program(manifest, ops, is_builtin)


def unique(words: str, taken: set[str]) -> str:
    """A lower-case identifier for ``words`` that is not in ``taken``, and is then added to it."""
    name = re.sub(r"\W+", "_", words, flags=re.ASCII).lower()
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _report_cycles(ops: list[ResolvedOp], report: Reporter) -> None:
    by_name = {op.entry.name: op for op in ops}
    calls = {name: sorted(op.calls & by_name.keys()) for name, op in by_name.items()}
    while True:
        try:
            graphlib.TopologicalSorter(calls).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        entry = by_name[cycle[0]].entry
        field = "composite" if "composite" in entry.fields else "lower"
        place = entry.fields["composite"].location if field == "composite" else entry.location
        message = f"a cycle of composites: {' -> '.join(cycle)}"
        report.within(op=entry.name, field=field).error(place, message)
        calls[cycle[0]].remove(cycle[1])
