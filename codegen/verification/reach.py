"""Which op_db entries reach which ATen overload, remembered on disk for each torch version."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from codegen.verification import workers

_FORMAT = 1
_SHARDS = 40
_HARVEST = "codegen.verification.harvest"


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home) / "aten-xla" / f"torch-{version('torch')}-{_FORMAT}"


def store(path: Path, content: bytes) -> None:
    """Write a cache file whole or not at all. A cache that cannot be written only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
        os.replace(file.name, path)


def index(jobs: int = 1) -> dict[str, dict[str, int]]:
    """For each overload, the entries that call it and how many different calls each makes."""
    path = cache_folder() / "reach.json"
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_text()))
    found: dict[str, dict[str, int]] = {}
    progress, is_whole = workers.Progress("reading op_db (once for each torch)", _SHARDS), True
    tasks = [(shard, _SHARDS) for shard in range(_SHARDS)]
    for _, result in workers.run(f"{_HARVEST}:survey", tasks, jobs, 900, [_HARVEST]):
        progress.advance()
        if isinstance(result, workers.Crash):
            progress.clear()
            print(f"warning: part of op_db could not be read: {result.reason}")
            is_whole = False
            continue
        for overload, entry, calls in result:
            found.setdefault(overload, {})[entry] = calls
    progress.clear()
    if is_whole:
        store(path, json.dumps(found, sort_keys=True).encode())
    return found
