"""Peak memory of each export, above the process's baseline, as a multiple of the weights.

python benchmarks/export_memory.py [distilbert] [resnet]

Each export runs in a process of its own. The baseline is the resident size once the model has run
in eager and the libraries are imported. Linux only: the peak is the kernel's VmHWM.
"""

import gc
import importlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUTES = ("to_jax", "export_stablehlo", "export_onnx")
LIMIT = 3


def resident(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def measure(name: str, route: str) -> bool:
    import torch

    import aten_xla

    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
    loader, repository, make_inputs, _ = importlib.import_module("export_pretrained").MODELS[name]
    model, example, export = (
        loader.from_pretrained(repository).eval(),
        make_inputs(2),
        getattr(aten_xla, route),
    )
    # A checkpoint is mapped from disk, and counts as resident only once it has been read.
    for tensor in model.state_dict().values():
        tensor.sum()
    with torch.no_grad():
        model(**example)
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    shapes = dict.fromkeys(example, {0: torch.export.Dim("batch")})
    gc.collect()
    # This sets the peak back to the present size.
    Path("/proc/self/clear_refs").write_text("5")
    baseline, began = resident("VmRSS"), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        place = [] if route == "to_jax" else [Path(folder) / "model"]
        export(model, (), *place, shapes, kwargs=example)
    extra, seconds = resident("VmHWM") - baseline, time.process_time() - began
    print(
        f"{name:<11}{route:<17}weights {weights / 2**20:4.0f} MiB, peak +{extra / 2**20:4.0f} MiB "
        f"= {extra / weights:.2f}x, {seconds:.0f} CPU-seconds"
    )
    return extra < LIMIT * weights


def main(arguments: list[str]) -> int:
    if arguments[-1:] and arguments[-1] in ROUTES:
        return int(not measure(*arguments))
    runs = [(name, route) for name in arguments or ("distilbert", "resnet") for route in ROUTES]
    return max(abs(subprocess.call([sys.executable, __file__, *run])) for run in runs)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
