import importlib
from pathlib import Path

import pytest
import torch
from support import assert_matches_eager, compiled, fallbacks


def test_a_package_in_format_1_still_runs(own_registry, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "format_1")
    assert importlib.import_module("stored_ops").FORMAT_VERSION == 1
    stored = torch.ops.stored

    def ours(x):
        return stored.soft_cap(x), stored.twice(x), *stored.extremes(x, 1), stored.places(x > 0)

    def reference(x):
        places = (x > 0).flatten().nonzero()[:, 0]
        return 30 * (x / 30).tanh(), 2 * (x.sin() / 2).tanh(), x.amin(1), x.amax(1), places

    x = torch.randn(3, 4, requires_grad=True)
    assert_matches_eager(compiled(ours), reference, x)
    assert not fallbacks()


def test_a_package_in_an_unknown_format_says_how_to_regenerate(project, monkeypatch):
    project.regenerate("ops: []", out="future_ops")
    file = Path("future_ops/__init__.py")
    file.write_text(file.read_text().replace("FORMAT_VERSION = 1", "FORMAT_VERSION = 99"))
    Path("future_ops/ops.py").write_text("from aten_xla.runtime import not_there_yet")
    monkeypatch.syspath_prepend(project.folder)
    with pytest.raises(ImportError, match="format 99.*python -m codegen regenerate"):
        importlib.import_module("future_ops")
