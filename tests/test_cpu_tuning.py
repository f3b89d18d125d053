"""What the CPU's compile options are for, as seen in XLA's optimised program."""

import torch

from aten_xla.execution import compiler


def optimised(monkeypatch, function, *args):
    programs, compile_traced = [], compiler.compile_traced

    def keep(*args):
        programs.append(compile_traced(*args))
        return programs[-1]

    monkeypatch.setattr(compiler, "compile_traced", keep)
    compiled = torch.compile(function, backend="aten_xla", fullgraph=True, dynamic=False)
    torch.testing.assert_close(compiled(*args), function(*args))
    (program,) = programs
    return program.as_text()


def test_a_table_of_sines_is_computed_once(monkeypatch):
    def rotate(angles, queries, keys):
        sines = angles.sin()
        return queries * sines, keys * sines

    args = torch.randn(64, 32), torch.randn(8, 64, 32), torch.randn(4, 64, 32)
    assert optimised(monkeypatch, rotate, *args).count(" sine(") == 1


def test_short_loops_stay_on_one_thread(monkeypatch):
    text = optimised(monkeypatch, torch.nn.functional.elu, torch.randn(64, 256))
    assert 'partitions":["' not in text
