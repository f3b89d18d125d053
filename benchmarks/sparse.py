"""CPU time and memory of ``ops.sin`` on CSR matrices, as ratios to eager torch in the same run.

python -m benchmarks.sparse
"""

from __future__ import annotations

import ctypes
import gc
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

import aten_xla
from generated import ops

SIDE = 1_000_000
REPEATS = 15
FUNCTIONS = (ops.sin, torch.sin)

warnings.filterwarnings("ignore", message="Sparse ")
# Idle threads of torch spin, which would count as CPU time.
torch.set_num_threads(1)


def matrix(side: int, stored: int) -> torch.Tensor:
    """Elements spread evenly over the rows."""
    starts = torch.arange(side + 1) * stored // side
    columns = torch.arange(stored) - starts[:-1].repeat_interleave(starts.diff())
    return torch.sparse_csr_tensor(starts, columns, torch.randn(stored), (side, side))


def milliseconds(function: Callable[..., torch.Tensor], tensor: torch.Tensor) -> float:
    began = time.process_time()
    function(tensor)
    return (time.process_time() - began) * 1e3


def _status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_mebibytes(function: Callable[..., torch.Tensor], tensor: torch.Tensor) -> float:
    """How far one call raises resident memory. It needs Linux and glibc."""
    # Otherwise the call would reuse memory that an earlier one has freed.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    function(tensor)
    return _status("VmHWM") - before


def main() -> None:
    print("| side | stored | ms | eager ms | ratio | peak MiB | eager peak MiB |")
    print("| ---: " * 7 + "|")
    for side, stored in [(10_000, 10**6), *((SIDE, 10**power) for power in (4, 6, 7))]:
        tensor = matrix(side, stored)
        torch.testing.assert_close(ops.sin(tensor).values(), tensor.values().sin())
        rounds = [[milliseconds(f, tensor) for f in FUNCTIONS] for _ in range(REPEATS)]
        ours, eager = map(statistics.median, zip(*rounds))
        peaks = [peak_mebibytes(function, tensor) for function in FUNCTIONS]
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
