"""Where the built-in manifest, templates and runtime are, in a clone or installed."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
ROOT = _HERE.parent
# A wheel carries the manifest and the templates inside this package.
_DATA = _HERE / "data" if (_HERE / "data").is_dir() else ROOT

MANIFEST = _DATA / "native_functions.yaml"
TEMPLATES = _DATA / "templates"
GENERATED = ROOT / "generated"
RUNTIME = ROOT / "aten_xla"
