"""Taking a program out of torch: as a JAX function, as StableHLO or as ONNX."""

from aten_xla.frontends.export.errors import ExportError

__all__ = ["ExportError"]
