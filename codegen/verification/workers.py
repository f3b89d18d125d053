"""Running tasks in processes that may crash or hang. Nothing here imports torch."""

from __future__ import annotations

import faulthandler
import gc
import importlib.util
import multiprocessing
import os
import pkgutil
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

# A process that has compiled thousands of programs runs out of memory mappings.
_TASKS_PER_PROCESS = 150


@dataclass(frozen=True)
class Crash:
    """Stands for the result of a task that raised, hung or took its process down."""

    reason: str


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _serve(connection: Any, function: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # JAX would take three quarters of a GPU in each worker.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Otherwise each collection walks, and so copies, every object that the imports made.
    gc.freeze()
    faulthandler.enable(all_threads=False)
    while True:
        try:
            task = connection.recv()
        except EOFError:
            return
        try:
            result = pkgutil.resolve_name(function)(*task)
        except Exception:
            result = Crash(traceback.format_exc(limit=-6))
        connection.send(result)


class _Worker:
    def __init__(self, context: Any, function: str) -> None:
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, function), daemon=True)
        self.process.start()
        theirs.close()
        self.served = 0

    def give(self, task: tuple[Any, ...], timeout: float) -> None:
        self.task, self.deadline = task, time.monotonic() + timeout
        self.served += 1
        self.connection.send(task)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def run(
    function: str,
    tasks: Sequence[tuple[Any, ...]],
    jobs: int,
    timeout: float,
    preload: Sequence[str] = (),
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each task with the result of ``"module:function"`` for it, as they finish.

    The ``preload`` modules are imported once for all processes, and must not start XLA.
    """
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    # Importing op_db starts CUDA, which a forked process can then never use.
    can_fork &= importlib.util.find_spec("jax_plugins") is None
    context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    context.set_forkserver_preload(list(preload))
    waiting = deque(tasks)
    busy: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(_Worker(context, function))
                busy[-1].give(waiting.popleft(), timeout)
            patience = min(worker.deadline for worker in busy) - time.monotonic()
            ready = wait([worker.connection for worker in busy], max(patience, 0))
            for worker in list(busy):
                task, is_sound = worker.task, False
                if worker.connection in ready:
                    try:
                        result, is_sound = worker.connection.recv(), True
                    except (EOFError, ConnectionError):
                        worker.process.join()
                        result = Crash(f"the process died with exit code {worker.process.exitcode}")
                elif time.monotonic() >= worker.deadline:
                    result = Crash(f"no result after {timeout:g} seconds")
                else:
                    continue
                if is_sound and waiting and worker.served < _TASKS_PER_PROCESS:
                    worker.give(waiting.popleft(), timeout)
                else:
                    busy.remove(worker)
                    worker.stop()
                yield task, result
    finally:
        for worker in busy:
            worker.stop()


class Progress:
    """A count on standard error: rewritten in place on a terminal, else a line now and then."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._began = self._shown = time.monotonic()

    def advance(self) -> None:
        self._done += 1
        now = time.monotonic()
        text = f"{self._label}: {self._done}/{self._total} after {now - self._began:.0f} s"
        if sys.stderr.isatty():
            print(f"\r{text}\033[K", end="", file=sys.stderr, flush=True)
        elif now - self._shown > 30:
            self._shown = now
            print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\033[K", end="", file=sys.stderr, flush=True)
