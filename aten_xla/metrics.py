"""What ran on XLA, what fell back, and what was compiled."""

from aten_xla.execution.metrics import counters, report, reset

__all__ = ["counters", "report", "reset"]
