"""One training step of a torch model on several devices, compared with the step on one.

python examples/shard_with_jax.py                # data- and tensor-parallel, on 4 CPU devices
python examples/shard_with_jax.py --processes 2  # data-parallel, across processes on this machine
"""

import argparse
import os
import socket
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import torch
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from torch import nn

import aten_xla

# The first layer is split by its outputs and the second by its inputs, so one sum joins them.
TENSOR_PARALLEL = {"0.weight": P("devices"), "0.bias": P("devices"), "2.weight": P(None, "devices")}


def compare(title: str, weight_specs: dict[str, P], batch_spec: P) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8), nn.LayerNorm(8))
    inputs, targets = torch.randn(2, 16, 8).numpy()
    fn, params = aten_xla.to_jax(model, (torch.from_numpy(inputs),))

    @jax.jit
    def step(params, inputs, targets):
        gradients = jax.grad(lambda p: ((fn(p, inputs) - targets) ** 2).mean())(params)
        return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, params, gradients)

    mesh = Mesh(np.array(jax.devices()), ("devices",))

    def spread(array, spec):
        # Each process fills in the parts that its own devices hold.
        sharding = NamedSharding(mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)

    weights = {name: spread(array, weight_specs.get(name, P())) for name, array in params.items()}
    arguments = (weights, spread(inputs, batch_spec), spread(targets, batch_spec))
    compiled = step.lower(*arguments).compile()
    assert "all-reduce" in compiled.as_text(), "the devices did not share the work"
    together, alone = compiled(*arguments), step(params, inputs, targets)
    error = max(
        np.abs(np.asarray(shard.data) - np.asarray(alone[name])[shard.index]).max()
        for name, array in together.items()
        for shard in array.addressable_shards
    )
    assert error < 1e-6, error
    print(f"{title} on {mesh.size} devices: within {error:.0e} of one device", flush=True)


def launch(processes: int) -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, __file__, "--processes", str(processes), "--port", str(port)]
    workers = [subprocess.Popen([*command, "--rank", str(rank)]) for rank in range(processes)]
    try:
        return max(abs(worker.wait(timeout=300)) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


def stay_on_loopback() -> None:
    """Only for this demonstration: a real cluster needs the addresses that JAX picks."""
    from jaxlib import _jax

    os.environ.update(no_grpc_proxy="127.0.0.1")
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    if options.processes == 1:
        jax.config.update("jax_num_cpu_devices", 4)
        compare("data-parallel", {}, P("devices"))
        compare("tensor-parallel", TENSOR_PARALLEL, P())
    elif options.rank is None:
        sys.exit(launch(options.processes))
    else:
        stay_on_loopback()
        address = f"127.0.0.1:{options.port}"
        jax.distributed.initialize(
            address,
            options.processes,
            options.rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
        compare(f"process {options.rank}: data-parallel", {}, P("devices"))
        jax.distributed.shutdown()


if __name__ == "__main__":
    main()
