"""Writing an export's files so that a failure leaves nothing behind."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_folder(folder: Path) -> None:
    """Refuse, before any work is done, a folder that cannot be made."""
    if not (existing := _nearest_existing(folder)).is_dir():
        raise NotADirectoryError(f"cannot write into {folder}: {existing} is not a folder")


def _nearest_existing(folder: Path) -> Path:
    return next(each for each in (folder, *folder.absolute().parents) if each.exists())


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder, whose files move into ``folder`` once all of them are written."""
    with tempfile.TemporaryDirectory(prefix=".aten_xla-", dir=_nearest_existing(folder)) as name:
        yield Path(name)
        files = sorted(Path(name).iterdir())
        for file in files:
            if (folder / file.name).is_dir():
                raise IsADirectoryError(f"cannot write {folder / file.name}: it is a folder")
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            os.replace(file, folder / file.name)
