"""Each thread's pending values, and when they are computed."""

from __future__ import annotations

import copy
import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from aten_xla.frontends.lazy import programs
from aten_xla.frontends.lazy.values import Value

# Past this many ops, a recording is cut where its loop next comes round, or at twice as many.
LONG_RECORDING = 2500
# Pending ops keep their inputs alive, so this much new data also ends a recording.
_MOST_BYTES_SENT = 2**28

# Threads may share tensors, and computing one changes it.
_computing = threading.RLock()


class Recording:
    def __init__(self) -> None:
        # Whatever holds a pending `value`. One that is gone by the cut is not computed.
        self.holders: list[weakref.ref[Any]] = []
        self.history: list[Hashable] = []
        self._landmark: Hashable = None
        self._bytes_sent = 0
        self._unreported: Exception | None = None

    def before(self, op: Hashable) -> None:
        """Note an op that is about to be recorded, and cut first if the recording is long."""
        length = len(self.history)
        if length >= LONG_RECORDING:
            if length == LONG_RECORDING:
                self._choose_landmark()
            if op is self._landmark or length >= 2 * LONG_RECORDING:
                self.compute()
        self.history.append(op)

    def _choose_landmark(self) -> None:
        """Pick an op that comes once a turn of the loop, so that every cut gives one graph."""
        recent = set(self.history[LONG_RECORDING // 2 :])
        if self._landmark not in recent:
            counts = Counter(self.history)
            repeated = [op for op, times in counts.items() if times > 1 and op in recent]
            self._landmark = min(repeated, key=counts.__getitem__, default=self.history[0])

    def before_sending(self, nbytes: int) -> None:
        if self._bytes_sent > _MOST_BYTES_SENT:
            self.compute()
        self._bytes_sent += nbytes

    def compute(self, wanted: Sequence[Value] = ()) -> None:
        """Compute what is pending and alive. Only an error in ``wanted`` is raised."""
        holders = [holder for each in self.holders if (holder := each()) is not None]
        self.holders, self.history, self._bytes_sent = [], [], 0
        with _computing:
            try:
                errors = programs.compute([*(holder.value for holder in holders), *wanted])
            except Exception:
                # No one op is to blame. The other values stay pending, each until it is read.
                if not wanted:
                    raise
                errors = programs.compute(wanted)
        self._unreported = self._unreported or next(iter(errors), None)
        for value in wanted:
            if value.error is not None:
                self._raise(value.error)

    def sync(self) -> None:
        self.compute()
        if self._unreported is not None:
            self._raise(self._unreported)

    def _raise(self, error: Exception) -> None:
        if error is self._unreported:
            self._unreported = None
        # A copy, because a raised error holds on to its frames and their tensors.
        raise copy.copy(error)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.recording = Recording()
        # Autograd would record on a thread of its own, and it has none for a device that
        # was registered after the process's first backward pass.
        torch.autograd.set_multithreading_enabled(False)


_threads: Any = None


def current() -> Recording:
    global _threads
    if _threads is None:
        with _computing:
            _threads = _threads or _PerThread()
    return _threads.recording


def data_of(value: Value) -> Any:
    if value.data is None:
        current().compute([value])
    return value.data
