"""The small Llama over 40 sequence lengths, with and without bucketing."""

import random
from functools import partial

import torch

import aten_xla
from benchmarks import timing, workloads


@torch.no_grad()
def serve(
    model: torch.nn.Module, batches: list[torch.Tensor], bucketing: bool
) -> tuple[float, int]:
    """The total time of all calls, tracing and compiling included, and the number of compiles."""
    torch.compiler.reset()
    aten_xla.metrics.reset()
    options = {"bucketing": bucketing, "strict": True}
    compiled = torch.compile(model, backend="aten_xla", dynamic=True, options=options)
    total = 0.0
    for batch in batches:
        total += timing.seconds(partial(compiled, batch))
        torch.testing.assert_close(compiled(batch), model(batch), rtol=1e-4, atol=1e-4)
    return total, aten_xla.metrics.counters()["compiles"]


def main() -> None:
    torch.manual_seed(0)
    lengths = [8, 128, *random.Random(0).sample(range(9, 128), 38)]
    model, batches = workloads.small_llama(), [workloads.tokens(1, n)[0] for n in lengths]
    # Bucketing goes first, so it is the one that pays for loading the compiler.
    (on, few), (off, many) = (serve(model, batches, bucketing) for bucketing in (True, False))
    rows = [["on", few, f"{on:.1f}"], ["off", many, f"{off:.1f}"]]
    print(timing.table(["bucketing", "XLA compiles", "total s"], rows))
    print(f"\n{off / on:.1f}x less time with bucketing")


if __name__ == "__main__":
    main()
