"""The few places where eager is no oracle. Each is named in the output whenever it applies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from codegen.verification.calls import Call, is_inexact


@dataclass(frozen=True)
class Quirk:
    ops: tuple[str, ...]
    reason: str
    applies: Callable[[Call], bool] = lambda call: True
    # The argument whose gradient is not compared. With None, the whole call is left out.
    gradient_of: str | None = None


def _holds_inf(call: Call) -> bool:
    return any(tensor.isinf().any() for tensor in call.tensors)


def _is_nan_in_half(call: Call) -> bool:
    try:
        (result,) = call.eager()
    except Exception:
        return False
    return result.dtype in (torch.float16, torch.bfloat16) and bool(result.isnan().any())


def _is_no_draw(call: Call) -> bool:
    if not all(each.is_floating_point() and each.numel() for each in call.tensors):
        return False
    if not all((each.isfinite() & (each > 0)).all() for each in call.tensors):
        return True
    x, alpha, *total = call.tensors
    return bool(total) and bool(x.max() >= 1 or alpha.max() >= total[0].min())


# Eager takes a step for each degree, and never returns for the largest integers.
HANGS_ON_EDGES = ("aten::special_legendre_polynomial_p",)

_QUIRKS = (
    Quirk(
        ("var_mean", "std_mean"),
        "inputs that hold inf are left out: eager's running mean makes NaN of them",
        _holds_inf,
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
        (
            "elu_backward",
            "hardtanh_backward",
            "hardshrink_backward",
            "softshrink_backward",
            "hardswish_backward",
        ),
        "inputs that hold NaN are left out: eager's vector loop and scalar loop treat it differently",
        lambda call: bool(call.tensors[1].isnan().any()),
    ),
    Quirk(
        ("gelu",),
        "inputs that hold inf are left out: on some processors oneDNN makes NaN of it",
        _holds_inf,
    ),
    Quirk(
        ("gelu_backward",),
        "mixed dtypes are left out: oneDNN reads one operand as the other's dtype",
        lambda call: call.tensors[0].dtype != call.tensors[1].dtype,
    ),
    Quirk(
        ("ldexp",),
        "the gradient with integer exponents is left out: eager's takes 2 ** -1 to be 0",
        lambda call: not is_inexact(call.named["other"]),
        gradient_of="self",
    ),
    Quirk(
        ("ldexp", "prod", "soft_margin_loss_backward", "linalg_matrix_exp"),
        "half-precision results with NaN are left out: eager overflows on the way to them",
        _is_nan_in_half,
    ),
    Quirk(
        ("view",),
        "empty tensors in another dtype are left out: eager judges strides that mean nothing",
        lambda call: "dtype" in call.named and not call.elements,
    ),
    Quirk(
        (
            "convolution_backward",
            "embedding_dense_backward",
            "rrelu_with_noise_backward",
            "soft_margin_loss_backward",
        ),
        "only floats are compared: autograd never asks for another gradient",
        lambda call: not call.tensors[0].is_floating_point(),
    ),
    Quirk(
        ("native_dropout", "randn_like", "_pdist_forward"),
        "calls with nothing to compute are left out: eager returns before it looks at dtypes",
        lambda call: not call.elements
        or (call.op.packet.endswith("pdist_forward") and call.tensors[0].shape[:1] == (1,)),
    ),
    Quirk(
        ("soft_margin_loss",),
        "complex inputs are refused: eager takes them only because it composes other ops",
        lambda call: call.tensors[0].is_complex(),
    ),
    Quirk(
        ("_standard_gamma_grad", "_dirichlet_grad"),
        "values that no draw can give are left out: eager's approximations return anything",
        _is_no_draw,
    ),
    Quirk(
        ("mkldnn_rnn_layer",),
        "guessed calls are left out: eager writes past tensors whose sizes disagree",
        lambda call: call.is_guess,
    ),
    Quirk(
        ("special_zeta", *(f"special_bessel_{name}" for name in ("j0", "j1", "y0", "y1"))),
        "integers beyond 2 ** 24 are left out: eager's float32 series breaks down there",
        lambda call: not is_inexact(x := call.tensors[0])
        and bool((x.double().abs() > 2**24).any()),
    ),
    Quirk(
        ("special_laguerre_polynomial_l",)
        + tuple(
            f"special_{shift}chebyshev_polynomial_{kind}"
            for shift in ("", "shifted_")
            for kind in "tuvw"
        ),
        "inputs that hold NaN are left out: eager returns an uninitialised variable",
        lambda call: any(tensor.isnan().any() for tensor in call.tensors),
    ),
    Quirk(
        ("_neg_view",),
        "bools are refused at once: eager refuses them when the view is read",
        lambda call: call.tensors[0].dtype is torch.bool,
    ),
    Quirk(
        ("_prelu_kernel_backward",),
        "one gradient at 0 is left out: eager's takes the other side of the kink than its value",
        lambda call: bool((call.named["self"] == 0).any()),
        gradient_of="grad_output",
    ),
    Quirk(
        ("_ctc_loss",),
        "the gradient with tensor lengths is left out: eager's holds only after a log_softmax",
        lambda call: isinstance(call.named["input_lengths"], torch.Tensor),
        gradient_of="log_probs",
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
