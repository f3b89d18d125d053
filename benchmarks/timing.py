"""What the benchmarks share: interleaved medians, peak memory and tables."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

_PARALLEL_WORK = torch.empty(2**16, dtype=torch.uint8)


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def interleaved(calls: Mapping[str, Callable[[], object]], budget: float = 4.0) -> dict[str, float]:
    """The median time of each call. They take turns, so that noise falls on all alike."""
    for call in [*calls.values()] * 2:
        call()
    times: dict[str, list[float]] = {name: [] for name in calls}
    names, deadline, rounds = list(calls), time.perf_counter() + budget, 0
    while rounds < 7 or time.perf_counter() < deadline:
        rounds += 1
        # Each order in turn, since a call inherits the caches and threads of the one before.
        for name in names if rounds % 2 else [names[0], *names[:0:-1]]:
            # aten_xla stops torch's threads, and the next in turn should not pay to restart them.
            _PARALLEL_WORK.zero_()
            times[name].append(seconds(calls[name]))
    return {name: statistics.median(each) for name, each in times.items()}


def memory(field: str) -> float:
    """Megabytes of this Linux process: ``VmRSS`` now, or ``VmHWM`` at its peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
