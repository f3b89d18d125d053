"""The reference workloads under eager, Inductor and aten_xla: `make bench`.

Each first call runs in a process of its own with empty caches, which also gives its peak memory.
Steady times come from one more process, in which the three take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from torch.utils._pytree import tree_map

from benchmarks import timing, workloads

BACKENDS = ("eager", "inductor", "aten_xla")
WORKLOADS = {each.__name__: each for each in workloads.INFERENCE + workloads.TRAINING}


def steps(name: str, backends: tuple[str, ...], device: str) -> dict[str, Callable[[], Any]]:
    """One step of the workload for each backend. A training step gives its loss and gradients."""
    function, args = workloads.build(WORKLOADS[name])
    args = tuple(arg.to(device) for arg in args)
    weights = (
        list(function.to(device).parameters()) if isinstance(function, torch.nn.Module) else []
    )

    def step(backend: str) -> Callable[[], Any]:
        run = (
            function
            if backend == "eager"
            else torch.compile(function, backend=backend, fullgraph=True)
        )

        def train() -> Any:
            for weight in weights:
                weight.grad = None
            loss = run(*args)
            loss.backward()
            return loss.detach(), [weight.grad for weight in weights]

        return (
            train if WORKLOADS[name] in workloads.TRAINING else torch.no_grad()(lambda: run(*args))
        )

    return {backend: step(backend) for backend in backends}


def first_call(name: str, backend: str, device: str) -> dict[str, float]:
    # Loading a compiler is part of its first call, but its code is part of the baseline.
    def load() -> None:
        if backend == "inductor":
            import torch._inductor.compile_fx  # noqa: F401
        elif backend == "aten_xla":
            import generated  # noqa: F401

    import torch._dynamo  # noqa: F401

    loading = timing.seconds(load)
    timing.reset_peak()
    baseline = timing.memory("VmRSS")
    step = steps(name, (backend,), device)[backend]
    first = timing.seconds(step)
    for _ in range(3):
        step()
    return {"first": loading + first, "memory": timing.memory("VmHWM") - baseline}


def steady(name: str, backends: tuple[str, ...], device: str) -> dict[str, float]:
    calls = steps(name, backends, device)
    expected = tree_map(torch.clone, calls["eager"]())
    for backend in backends[1:]:
        _check(calls[backend](), expected, 1e-4 if device == "cpu" else 2e-2)
    return timing.interleaved(calls)


def _check(actual: Any, expected: Any, tolerance: float) -> None:
    def close(ours: torch.Tensor, theirs: torch.Tensor) -> None:
        # Random weights give outputs of any scale, so the bound follows the largest element.
        scale = theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale + 1e-30)

    tree_map(close, actual, expected)


def measure(name: str, backends: tuple[str, ...], device: str) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as cache:
        # Inductor keeps its precompiled headers in the temporary folder.
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)

        def child(part: str) -> Any:
            command = [
                sys.executable,
                "-m",
                __spec__.name,
                name,
                "--device",
                device,
                "--part",
                part,
            ]
            command += ["--backends", ",".join(backends)]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{name} ({part}) failed:\n{done.stderr[-3000:]}")
            return json.loads(done.stdout.splitlines()[-1])

        results = {backend: child(backend) for backend in backends}
        for backend, time in child("steady").items():
            results[backend]["steady"] = time
    return results


def report(results: dict[str, Any], backends: tuple[str, ...]) -> str:
    compilers = backends[1:]
    header = ["workload", "eager ms", *(f"{each} speed-up" for each in compilers)]
    header += [f"{each} first call s" for each in compilers] + [f"{each} MB" for each in backends]
    rows = [
        [name, f"{row['eager']['steady'] * 1e3:.2f}"]
        + [f"{row['eager']['steady'] / row[each]['steady']:.2f}" for each in compilers]
        + [f"{row[each]['first']:.1f}" for each in compilers]
        + [f"{row[each]['memory']:.0f}" for each in backends]
        for name, row in results.items()
    ]

    def mean(backend: str, field: str) -> float:
        return geometric_mean(max(row[backend][field], 1e-9) for row in results.values())

    rows.append(
        ["geometric mean", ""]
        + [f"{mean('eager', 'steady') / mean(each, 'steady'):.2f}" for each in compilers]
        + [f"{mean(each, 'first'):.1f}" for each in compilers]
        + [f"{mean(each, 'memory'):.0f}" for each in backends]
    )
    return timing.table(header, rows)


def chart(results: dict[str, Any], backends: tuple[str, ...], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = {
        "speed-up over eager": lambda row, each: row["eager"]["steady"] / row[each]["steady"],
        "first call (s)": lambda row, each: row[each]["first"],
        "peak memory over eager's": lambda row, each: row[each]["memory"] / row["eager"]["memory"],
    }
    for axes, (title, value) in zip(figure.subplots(1, 3, sharey=True), panels.items()):
        for offset, backend in enumerate(backends[1:]):
            places = [index + 0.4 * offset for index in range(len(results))]
            axes.barh(places, [value(row, backend) for row in results.values()], 0.4, label=backend)
        if "eager" in title:
            axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(title)
        axes.set_yticks([index + 0.2 for index in range(len(results))], list(results))
    axes.invert_yaxis()
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backends", default=",".join(BACKENDS), help="eager comes first")
    parser.add_argument("--chart", type=Path, default=Path("build/performance.png"))
    parser.add_argument("--part", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    backends, device = tuple(arguments.backends.split(",")), arguments.device
    if arguments.part == "steady":
        print(json.dumps(steady(arguments.names[0], backends, device)))
    elif arguments.part:
        print(json.dumps(first_call(arguments.names[0], arguments.part, device)))
    else:
        results = {}
        for name in arguments.names or WORKLOADS:
            results[name] = measure(name, backends, device)
            print(name, json.dumps(results[name]), file=sys.stderr, flush=True)
        print(report(results, backends))
        chart(results, backends, arguments.chart)
        print(f"\nThe chart is in {arguments.chart}")


if __name__ == "__main__":
    main()
