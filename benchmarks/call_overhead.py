"""The cost of calling a compiled function of one op, against Inductor's."""

import timeit
from functools import partial

import torch

from benchmarks import timing

_RUN = 500


def main() -> None:
    x = torch.randn(8)
    calls = {
        backend: partial(torch.compile(function, backend=backend, fullgraph=True), x)
        for backend, function in (("inductor", lambda x: x + 1), ("aten_xla", lambda x: x + 1))
    }
    # Taking turns, each call finds the processor's caches filled by the other backend.
    runs = {name: partial(timeit.timeit, call, number=_RUN) for name, call in calls.items()}
    rows = []
    for name, each, count in (("taking turns", calls, 1), ("in a loop", runs, _RUN)):
        theirs, ours = (time / count for time in timing.interleaved(each, budget=2).values())
        rows.append([name, f"{theirs * 1e6:.0f}", f"{ours * 1e6:.0f}", f"{ours / theirs:.2f}"])
    print(timing.table(["calls", "inductor µs", "aten_xla µs", "ratio"], rows))


if __name__ == "__main__":
    main()
