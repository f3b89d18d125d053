"""Each built-in `func` is torch's own schema."""

import torch

from generated.sections import OPS


def test_every_func_is_torchs_schema():
    present = [op for op in OPS if op.torch_op is not None]
    different = {
        op.schema: str(op.torch_op._schema)
        for op in present
        if str(torch._C.parse_schema(op.schema)) != str(op.torch_op._schema)
    }
    assert not different
    # Another release of torch may lack a few, but a misspelt name must not pass as one of those.
    if torch.__version__.startswith("2.13."):
        assert [op.name for op in OPS if op not in present] == []
