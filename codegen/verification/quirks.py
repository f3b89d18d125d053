"""The few places where eager is no oracle. Each is named in the output whenever it applies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from codegen.verification.calls import Call


@dataclass(frozen=True)
class Quirk:
    ops: tuple[str, ...]
    reason: str
    applies: Callable[[Call], bool] = lambda call: True
    # The argument whose gradient is not compared. With None, the whole call is left out.
    gradient_of: str | None = None


_QUIRKS = (
    Quirk(
        ("var_mean", "std_mean"),
        "inputs that hold inf are left out: eager's running mean makes NaN of them",
        lambda call: any(tensor.isinf().any() for tensor in call.tensors),
    ),
    Quirk(
        ("var", "std", "var_mean", "std_mean"),
        "the gradient for dim=[] is left out: eager's fails `gradcheck`",
        lambda call: call.named.get("dim") in ([], ()),
        gradient_of="self",
    ),
    Quirk(
        ("as_strided_scatter",),
        "the gradient of `self` is left out: eager gives one to the elements that are overwritten",
        gradient_of="self",
    ),
    Quirk(
        ("mkldnn_rnn_layer_backward",),
        "all calls are left out: eager reads a workspace that only its own forward op can fill",
    ),
    Quirk(
        ("_assert_tensor_metadata",),
        "calls that assert strides are left out: an XLA array has none",
        lambda call: call.named["stride"] is not None,
    ),
)


def quirks_of(call: Call) -> list[Quirk]:
    name = call.op.packet.removeprefix("aten::")
    return [quirk for quirk in _QUIRKS if name in quirk.ops and quirk.applies(call)]
