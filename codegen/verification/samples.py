"""Choosing the calls with which an op is checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from aten_xla._core.op import Op
from codegen.verification import synthesis
from codegen.verification.calls import Call, varied
from codegen.verification.harvest import harvested

_HALVES = ("'Half'", "'BFloat16'", "'ComplexHalf'", "dtype Half", "dtype BFloat16")


@dataclass(frozen=True, eq=False)
class Sample:
    call: Call
    dtype: str
    # Eager's flat results, or the error that it raised.
    expected: Any


def has_tag(op: Op, name: str) -> bool:
    return getattr(torch.Tag, name, None) in getattr(op.torch_op, "tags", ())


class Sampler:
    def __init__(self, op: Op, callers: Mapping[str, int]) -> None:
        self.op, self.callers = op, callers
        self._seen: Counter[Hashable] = Counter()
        self.is_pointwise = has_tag(op, "pointwise") or not op.name.startswith("aten::")
        # Elsewhere, where a NaN spreads depends on the algorithm.
        self._takes_edges = self.is_pointwise or has_tag(op, "reduction") or not callers

    def _candidates(self, dtype: torch.dtype) -> list[Call]:
        calls = harvested(self.op, self.callers, dtype)
        for source in (torch.float32, torch.int64, torch.complex64):
            if not calls:
                others = varied(harvested(self.op, self.callers, source), 8)
                calls = [synthesis.recast(call, dtype) for call in others]
        if self._takes_edges or not calls:
            calls += synthesis.synthesised(self.op, dtype)
        return calls

    def choose(self, name: str, count: int, with_error_inputs: bool) -> list[Sample]:
        """Up to ``count`` calls that eager accepts, and some that it refuses."""
        dtype = getattr(torch, name)
        outcomes = {call: _outcome(call) for call in self._candidates(dtype)}
        accepted = [call for call, outcome in outcomes.items() if isinstance(outcome, list)]
        full = [call for call in accepted if call.tensors and all(t.numel() for t in call.tensors)]
        if self._takes_edges and full:
            base = max(full, key=lambda call: min(call.elements, 60))
            for finite in (True, False)[: 2 - dtype.is_complex]:
                for any_shape in (True, False)[not self.is_pointwise :]:
                    edge = synthesis.with_edge_values(base, dtype, finite, any_shape)
                    if isinstance(outcome := _outcome(edge), list):
                        outcomes[edge] = outcome
                        accepted.append(edge)
                        break
        if with_error_inputs:
            outcomes |= {call: _outcome(call) for call in harvested(self.op, self.callers, None)}
        # One call for each of eager's complaints. They cost a trace at most, so all are kept.
        refused = {
            "".join(filter(str.isalpha, str(outcome)))[:60]: call
            for call, outcome in outcomes.items()
            if isinstance(outcome, Exception) and not _is_gap_in_cpu_kernels(outcome)
        }
        chosen = [*varied(accepted, count, self._seen), *refused.values()]
        return [Sample(call, name, outcomes[call]) for call in chosen]


def _outcome(call: Call) -> Any:
    try:
        return call.eager()
    except Exception as error:
        return error.with_traceback(None)


def _is_gap_in_cpu_kernels(error: Exception) -> bool:
    """Whether the call is sound, and torch merely has no CPU code for it."""
    text = str(error)
    return "from the 'CPU' backend" in text or any(each in text for each in _HALVES)
