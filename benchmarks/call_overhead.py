"""The cost of calling a compiled function of one op, against Inductor's."""

from functools import partial

import torch

from benchmarks import timing


def main() -> None:
    x = torch.randn(8)
    calls = {
        backend: partial(torch.compile(function, backend=backend, fullgraph=True), x)
        for backend, function in (("inductor", lambda x: x + 1), ("aten_xla", lambda x: x + 1))
    }
    times = timing.interleaved(calls, budget=2)
    print(
        timing.table(
            ["backend", "µs a call"], [[name, f"{t * 1e6:.1f}"] for name, t in times.items()]
        )
    )
    print(f"\n{times['aten_xla'] / times['inductor']:.2f}x Inductor's time")


if __name__ == "__main__":
    main()
