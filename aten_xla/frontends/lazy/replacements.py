"""Ops whose definition in torch does not suit an added device. These run above autograd.

LSTM and GRU call fused cells that have no CPU kernel to fall back on. Autograd differentiates
the forms here, so their workspaces, which only the fused backward ops read, are left empty.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cy = forget.sigmoid() * cx + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cy.tanh(), cy, cx.new_empty(0)


def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    inputs = _biased(input_gates, input_bias).chunk(3, 1)
    hidden = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset, update = ((inputs[gate] + hidden[gate]).sigmoid() for gate in (0, 1))
    candidate = (inputs[2] + reset * hidden[2]).tanh()
    return (hx - candidate) * update + candidate, hx.new_empty(0)


def _matrix_rank_into(*args: Any, out: Tensor, **kwargs: Any) -> Tensor:
    """Given a tensor subclass, torch's own returns the rank and never writes it to ``out``."""
    rank = aten.linalg_matrix_rank(*args, **kwargs)
    return out.resize_(rank.shape).copy_(rank)


def _pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """The lengths come from the host and the batch sizes must stay there, as on CUDA."""
    steps = input.transpose(0, 1) if batch_first else input
    rows = torch.arange(steps.shape[0] * steps.shape[1], device="cpu").view(steps.shape[:2])
    chosen, batch_sizes = aten._pack_padded_sequence(rows, lengths.cpu(), False)
    return steps.flatten(0, 1).index_select(0, chosen.to(input.device)), batch_sizes


KERNELS: dict[Any, Callable[..., Any]] = {
    aten._pack_padded_sequence.default: _pack,
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_gru_cell.default: _gru_cell,
    **{
        getattr(aten.linalg_matrix_rank, overload): _matrix_rank_into
        for overload in aten.linalg_matrix_rank.overloads()
        if "out" in overload
    },
}
