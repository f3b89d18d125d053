"""The three ways to run generated ops, and a data-dependent size inside one compiled graph."""

import jax
import jax.numpy as jnp
import torch

import aten_xla
from generated import ops, shapes

x = torch.tensor([-200.0, -1.0, 0.0, 2.0], requires_grad=True)
ops.log_sigmoid(x).sum().backward()
print("log_sigmoid's gradient, through torch:", x.grad)
print(
    "elu's gradient, through JAX:", jax.jit(jax.vmap(jax.grad(ops.elu)))(jnp.array([-1.0, 200.0]))
)

found = shapes.nonzero(aten_xla.Spec((3, 4), torch.float32))
print(f"nonzero's shape, from no data: {found}, with at most {found.shape[0].bound} rows")


def positive_mean(values):
    return values[values > 0].sqrt().mean()


compiled = torch.compile(positive_mean, backend="aten_xla", fullgraph=True)
aten_xla.metrics.reset()
for _ in range(3):
    values = torch.randn(1000)
    torch.testing.assert_close(compiled(values), positive_mean(values))
    print(f"{int((values > 0).sum())} of 1000 selected, and the mean is eager's")
print(aten_xla.metrics.report())
