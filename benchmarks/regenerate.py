"""How long `regenerate` takes after a one-entry edit, and how it grows with the manifest.

    python benchmarks/regenerate.py [--repeats N] [--scales 1,3,10]

It works on a copy of the project. The peer is `python -c "import torch"`, run in turn with it.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
REGENERATE = ("-m", "codegen", "regenerate")
EDITED = """
  - func: bench::edited(Tensor self) -> Tensor
    family: pointwise
    lower: self + {}
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(folder: Path, *arguments: str) -> Cost:
    environment = os.environ | {"PYTHONPATH": str(folder)}
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"python {' '.join(arguments)} failed")
    # Linux counts in KiB, and macOS in bytes.
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes)


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs)))


def enlarged(manifest: str, scale: int) -> str:
    """The manifest, and copies of its entries and sections under other namespaces."""
    entries = manifest.partition("\nops:\n")[2]
    for copy in range(1, scale):
        renamed = re.sub(r"(- func: [\"']?)(?:(\w+)::)?", rf"\1copy{copy}_\2::", entries)
        manifest += "\n" + re.sub(r"(# == .*) ==", rf"\1 {copy} ==", renamed)
    return manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scales", default="1,3,10", help="multiples of the manifest's size")
    arguments = parser.parse_args()
    manifest = (ROOT / "native_functions.yaml").read_text(encoding="utf-8")
    print("scale    ops  run          wall s   CPU s     MB  CPU ms/op  wall over import torch")
    for scale in map(int, arguments.scales.split(",")):
        with tempfile.TemporaryDirectory() as scratch:
            folder, text = Path(scratch), enlarged(manifest, scale)
            for name in ("aten_xla", "codegen", "templates"):
                shutil.copytree(ROOT / name, folder / name)
            file = folder / "native_functions.yaml"
            file.write_text(text + EDITED.format(0), encoding="utf-8")
            fresh = measure(folder, *REGENERATE)
            edits, imports = [], []
            for repeat in range(arguments.repeats):
                file.write_text(text + EDITED.format(repeat + 1), encoding="utf-8")
                edits.append(measure(folder, *REGENERATE))
                imports.append(measure(folder, "-c", "import torch"))
        count, peer = text.count("- func:") + 1, median(imports)
        for name, cost in (("from nothing", fresh), ("one edit", median(edits))):
            print(
                f"{scale:>5} {count:>6}  {name:<12} {cost.seconds:>6.2f} {cost.cpu_seconds:>7.2f} "
                f"{cost.megabytes:>6.0f} {1000 * cost.cpu_seconds / count:>10.2f} "
                f"{cost.seconds / peer.seconds:>10.2f}x of {peer.seconds:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
