"""Gradients on JAX arrays, where JAX's own would reach only the last value written."""

import jax
import pytest
import torch

from generated import ops


@pytest.mark.parametrize(
    "write",
    [
        lambda ops, x, at, values: ops.scatter(x, 0, at, values),
        lambda ops, x, at, values: ops.index_put(x, [at], values),
        lambda ops, x, at, values: ops.max_unpool2d(values[None, None], at[None, None], [1, 4]),
    ],
)
def test_every_value_written_to_one_place_gets_its_gradient(write):
    x, at, values = torch.zeros(4), torch.tensor([1, 1, 3]), torch.ones(3, requires_grad=True)
    write(torch.ops.aten, x, at, values).sum().backward()
    x, at, start = (jax.numpy.asarray(each.detach().numpy()) for each in (x, at, values))
    with jax.enable_x64(True):
        found = jax.grad(lambda each: write(ops, x, at.astype("int64"), each).sum())(start)
    assert found.tolist() == values.grad.tolist()
