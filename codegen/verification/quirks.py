"""The few places where eager is no oracle. Each is named in the output whenever it applies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from codegen.verification.calls import Call


@dataclass(frozen=True)
class Quirk:
    reason: str
    # The calls that are not compared at all.
    excludes: Callable[[Call], bool] = lambda call: False
    # The argument whose gradient is not compared.
    gradient_of: str | None = None


_WELFORD = Quirk(
    "inputs that hold inf are left out: eager's running mean makes NaN of them, unlike its `mean`",
    excludes=lambda call: any(tensor.isinf().any() for tensor in call.tensors),
)
_BY_PACKET = {
    "aten::var_mean": _WELFORD,
    "aten::std_mean": _WELFORD,
    "aten::as_strided_scatter": Quirk(
        "the gradient of `self` is left out: eager gives one to the elements that are overwritten",
        gradient_of="self",
    ),
    "aten::_assert_tensor_metadata": Quirk(
        "calls that assert strides are left out: an XLA array has none",
        excludes=lambda call: call.named["stride"] is not None,
    ),
}
_NONE = Quirk("")


def quirk_of(packet: str) -> Quirk:
    return _BY_PACKET.get(packet, _NONE)
