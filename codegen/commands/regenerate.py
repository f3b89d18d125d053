"""Write the package that a manifest describes."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from codegen import output, paths, program, render
from codegen.diagnostics import CodegenError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--manifest", type=Path, metavar="FILE", help="default: the built-in one")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the package's folder")
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if it is stale")


def run(arguments: argparse.Namespace) -> int:
    built = program.build(arguments.manifest or paths.MANIFEST)
    if arguments.out is None and not built.is_builtin:
        raise CodegenError("error: a manifest of your own needs --out DIR for its package")
    folder = arguments.out or paths.GENERATED
    old = output.read(folder)
    new = render.render(built, old)
    if old == new:
        print(f"{folder} is up to date ({len(built.ops)} ops)")
    elif arguments.check:
        print(output.diff(folder, old, new), end="")
        print(f"{folder} is stale: run `python -m codegen regenerate`", file=sys.stderr)
        return 1
    else:
        output.write(folder, old, new)
        print(f"wrote {len(built.ops)} ops to {folder}")
    return 0


def generate(manifest: Path, folder: Path) -> program.Program:
    """Bring ``folder`` up to date with ``manifest``, for the other commands."""
    built, old = program.build(manifest), output.read(folder)
    if (new := render.render(built, old)) != old:
        output.write(folder, old, new)
    return built
