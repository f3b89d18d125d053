"""Time and memory of ``ops.sin`` on CSR matrices, as ratios to eager torch in the same run.

python -m benchmarks.sparse
"""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import torch

import aten_xla
from generated import ops

SIDE = 1_000_000
REPEATS = 15
FUNCTIONS = {"xla": ops.sin, "eager": torch.sin}

warnings.filterwarnings("ignore", message="Sparse ")


def matrix(side: int, stored: int) -> torch.Tensor:
    """Elements spread evenly over the rows."""
    starts = torch.arange(side + 1) * stored // side
    columns = torch.arange(stored) - starts[:-1].repeat_interleave(starts.diff())
    return torch.sparse_csr_tensor(starts, columns, torch.randn(stored), (side, side))


def milliseconds(function: Callable[..., torch.Tensor], tensor: torch.Tensor) -> float:
    began = time.perf_counter()
    function(tensor)
    return (time.perf_counter() - began) * 1e3


def _status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_mebibytes(name: str, side: int, stored: int) -> float:
    """How far the first call raises resident memory, once XLA has started. It needs Linux."""
    FUNCTIONS[name](matrix(10, 10))
    tensor = matrix(side, stored)
    before = _status("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")
    FUNCTIONS[name](tensor)
    return _status("VmHWM") - before


def main() -> None:
    print("| side | stored | ms | eager ms | ratio | peak MiB | eager peak MiB |")
    print("| ---: " * 7 + "|")
    for side, stored in [(10_000, 10**6), *((SIDE, 10**power) for power in (4, 6, 7))]:
        tensor = matrix(side, stored)
        torch.testing.assert_close(ops.sin(tensor).values(), tensor.values().sin())
        rounds = [[milliseconds(f, tensor) for f in FUNCTIONS.values()] for _ in range(REPEATS)]
        ours, eager = map(statistics.median, zip(*rounds))
        # A process for each, so that none reuses memory that another has freed.
        with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = [pool.apply(peak_mebibytes, (name, side, stored)) for name in FUNCTIONS]
        print(
            f"| {side:,} | {stored:,} | {ours:.1f} | {eager:.1f} | {ours / eager:.2f} "
            f"| {peaks[0]:.0f} | {peaks[1]:.0f} |"
        )
    aten_xla.metrics.reset()
    counts = range(10_000, 110_000, 1_000)
    for stored in counts:
        ops.tanh(matrix(SIDE, stored))
    compiles = aten_xla.metrics.counters()["compiles"]
    print(f"\n{len(counts)} counts from {counts[0]:,} to {counts[-1]:,} took {compiles} compiles.")


if __name__ == "__main__":
    main()
