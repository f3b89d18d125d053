"""A warm training step of the small Llama on the lazy device, as a ratio to eager.

    python benchmarks/lazy_step.py [--steps N] [--memory STEPS]

A step is forward, backward, AdamW and a cosine schedule. The two sides take turns, so that
a busy machine slows both.
"""

import argparse
import copy
import resource
import statistics
import time
from collections.abc import Callable

import torch
import workloads

import aten_xla

WARM_UP = 5


def stepper(model: torch.nn.Module, args: tuple, device: torch.device) -> Callable[[], float]:
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10_000)

    def step() -> float:
        optimizer.zero_grad()
        loss = model(*(each.to(device) for each in args))
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss.item()

    return step


def compare_speed(steps: int) -> None:
    model, args = workloads.build(workloads.llama_step)
    sides = {
        "eager": stepper(model, args, torch.device("cpu")),
        "lazy": stepper(model, args, aten_xla.device()),
    }
    for _ in range(WARM_UP):
        torch.testing.assert_close(sides["lazy"](), sides["eager"](), rtol=1e-3, atol=0)
    cold = aten_xla.metrics.counters()["compiles"]
    wall: dict[str, list[float]] = {name: [] for name in sides}
    cpu: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(steps):
        for name, step in sides.items():
            began, used = time.perf_counter(), time.process_time()
            step()
            wall[name].append(time.perf_counter() - began)
            cpu[name].append(time.process_time() - used)
    for title, times in (("wall time", wall), ("CPU time", cpu)):
        eager, lazy = (1000 * statistics.median(times[name]) for name in sides)
        print(f"{title:<10} eager {eager:7.1f} ms   lazy {lazy:7.1f} ms   {lazy / eager:.2f}x")
    warm = aten_xla.metrics.counters()["compiles"] - cold
    print(f"compiles: {cold} in the first {WARM_UP} steps, {warm} in the next {steps}")


def watch_memory(steps: int) -> None:
    step = stepper(*workloads.build(workloads.mlp_step), aten_xla.device())
    for done in range(1, steps + 1):
        step()
        if done % max(steps // 5, 1) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"after {done:>5} steps of the MLP: peak memory {peak:.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=30, help="timed steps on each side")
    parser.add_argument("--memory", type=int, metavar="STEPS", help="show memory, not time")
    options = parser.parse_args()
    with aten_xla.configure(strict=True):
        if options.memory:
            watch_memory(options.memory)
        else:
            compare_speed(options.steps)
