"""Forms that a lowering picks only for large inputs, which op_db's samples never reach."""

import math

import pytest
import torch

from generated import ops


@pytest.mark.parametrize("special", [0.0, math.inf, math.nan])
@pytest.mark.parametrize("dim", [0, 1])
def test_cumsum(dim, special):
    x = torch.rand(130, 201)
    x[70, 90] = special
    torch.testing.assert_close(ops.cumsum(x, dim), x.cumsum(dim), equal_nan=True)


def test_nonzero_and_running_extremes():
    x = torch.randint(-2, 3, (40, 30, 20)).float()
    x[3, 4, 5] = math.nan
    assert torch.equal(ops.nonzero(x), x.nonzero())
    torch.testing.assert_close(ops.cummin(x, 1), tuple(x.cummin(1)), equal_nan=True)


def test_activations_keep_their_relative_accuracy():
    x = torch.cat([torch.linspace(-80, 80, 20001), torch.logspace(-30, 0, 999) * -1])
    for name in ("elu", "log_sigmoid", "softplus"):
        exact = getattr(torch.ops.aten, name)(x.double())
        torch.testing.assert_close(getattr(ops, name)(x).double(), exact, rtol=4e-7, atol=0)
