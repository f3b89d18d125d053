"""Replacing a generated package in one step, and comparing one with what it should be."""

from __future__ import annotations

import ctypes
import difflib
import os
import shutil
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path

from codegen.diagnostics import CodegenError
from codegen.render import HEADER

_AT_WORKING_DIRECTORY, _EXCHANGE = -100, 2


def read(folder: Path) -> dict[str, str]:
    """The files in ``folder`` that the generator wrote, by relative path."""
    found = {}
    for path in sorted([*folder.glob("*.py"), *folder.glob("sections/*.py")]):
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
        if text.startswith(HEADER):
            found[path.relative_to(folder).as_posix()] = text
    return found


def diff(folder: Path, old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return "".join(
        line
        for name in sorted(old.keys() | new.keys())
        for line in difflib.unified_diff(
            old.get(name, "").splitlines(keepends=True),
            new.get(name, "").splitlines(keepends=True),
            f"{folder.name}/{name} (on disk)",
            f"{folder.name}/{name} (from the manifest)",
        )
    )


def write(folder: Path, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """Build the package beside ``folder``, then swap the two. Other files there are kept."""
    if foreign := [name for name in new if name not in old and os.path.lexists(folder / name)]:
        raise CodegenError(
            f"{folder / foreign[0]}: error: the generator did not write this file and will not "
            "overwrite it; move it, or choose another --out"
        )
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
        staged = Path(scratch) / "package"
        if folder.exists():
            shutil.copytree(
                folder, staged, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
            )
        for name in old.keys() - new.keys():
            (staged / name).unlink()
        for name, text in new.items():
            if old.get(name) != text:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).write_text(text, encoding="utf-8", newline="\n")
        _swap(staged, folder)


def _swap(staged: Path, folder: Path) -> None:
    if not folder.exists():
        staged.rename(folder)
        return
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    places = (_AT_WORKING_DIRECTORY, bytes(staged), _AT_WORKING_DIRECTORY, bytes(folder))
    if exchange is not None and exchange(*places, _EXCHANGE) == 0:
        return
    # Without an atomic exchange, at least do not stop between the two renames.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    aside = folder.rename(staged.with_name("old"))
    try:
        staged.rename(folder)
    except OSError:
        aside.rename(folder)
        raise
    finally:
        signal.signal(signal.SIGINT, handler)
