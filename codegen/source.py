"""From a manifest's bytes to YAML nodes, which keep repeated keys, raw text and positions."""

from __future__ import annotations

from pathlib import Path

import yaml

from codegen.diagnostics import CodegenError, Diagnostic, Location, ManifestError, Source

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read(path: Path) -> tuple[Source, yaml.Node | None]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise CodegenError(f"{path}: error: cannot read the manifest: {error}") from None
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    source = Source(str(name), tuple(text.split("\n")))
    try:
        return source, yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = Location(source, mark.line, mark.column) if mark else Location(source, 0, 0)
        raise ManifestError([Diagnostic(place, f"not valid YAML: {error.problem}")]) from None
