"""One op at a time against eager, at a realistic size and at ten times that."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import timing

R = torch.randn
aten = torch.ops.aten
Case = tuple[Callable[..., Any], tuple[Any, ...]]


def convolution(
    shape: tuple[int, ...], weight: tuple[int, ...], backward: bool = False, **keys: Any
) -> Case:
    spatial = len(shape) - 2
    stride, padding = [keys.get("stride", 1)] * spatial, [weight[-1] // 2] * spatial
    geometry = (
        stride,
        padding,
        [1] * spatial,
        keys.get("transposed", False),
        [0] * spatial,
        keys.get("groups", 1),
    )
    x, w = R(shape), R(weight) / 10
    if not backward:
        return lambda x, w: aten.convolution(x, w, None, *geometry), (x, w)
    grad = torch.randn_like(aten.convolution(x, w, None, *geometry))
    wanted = [True, True, False]
    return lambda *args: aten.convolution_backward(*args, None, *geometry, wanted)[:2], (grad, x, w)


def with_gradient(function: Callable[..., Any], *args: torch.Tensor) -> Case:
    return function, tuple(each.requires_grad_(each.is_floating_point()) for each in args)


CONVOLUTIONS: dict[str, Callable[..., Case]] = {
    "conv 3x3": lambda n, **k: convolution((n, 64, 56, 56), (64, 64, 3, 3), **k),
    "conv 1x1": lambda n, **k: convolution((n, 256, 28, 28), (128, 256, 1, 1), **k),
    "conv 7x7 stride 2": lambda n, **k: convolution((n, 3, 224, 224), (64, 3, 7, 7), stride=2, **k),
    "conv depthwise": lambda n, **k: convolution((n, 144, 56, 56), (144, 1, 3, 3), groups=144, **k),
    "conv grouped": lambda n, **k: convolution((n, 128, 28, 28), (128, 16, 3, 3), groups=8, **k),
    "conv 32 groups": lambda n, **k: convolution((n, 128, 56, 56), (128, 4, 3, 3), groups=32, **k),
    "conv depthwise 13x13": lambda n, **k: convolution(
        (n, 64, 28, 28), (64, 1, 13, 13), groups=64, **k
    ),
    "conv transposed": lambda n, **k: convolution(
        (n, 64, 28, 28), (64, 32, 4, 4), stride=2, transposed=True, **k
    ),
    "conv 1-D": lambda n, **k: convolution((n, 128, 1500), (128, 128, 3), **k),
    "conv 3-D": lambda n, **k: convolution((n, 16, 12, 28, 28), (32, 16, 3, 3, 3), **k),
}
CASES: dict[str, Callable[[int], Case]] = {
    **CONVOLUTIONS,
    **{f"{name}, backward": partial(case, backward=True) for name, case in CONVOLUTIONS.items()},
    "max pool": lambda n: (lambda x: F.max_pool2d(x, 3, 2, 1), (R(n, 64, 112, 112),)),
    "max pool, with gradient": lambda n: with_gradient(
        lambda x: F.max_pool2d(x, 3, 2, 1), R(n, 64, 112, 112)
    ),
    "average pool": lambda n: (lambda x: F.avg_pool2d(x, 3, 2, 1), (R(n, 64, 112, 112),)),
    "adaptive pool": lambda n: (lambda x: F.adaptive_avg_pool2d(x, 7), (R(n, 256, 30, 30),)),
    "resize nearest": lambda n: (lambda x: F.interpolate(x, scale_factor=2.0), (R(n, 64, 56, 56),)),
    "resize bilinear": lambda n: (
        lambda x: F.interpolate(x, 100, mode="bilinear"),
        (R(n, 64, 56, 56),),
    ),
    "resize bicubic": lambda n: (
        lambda x: F.interpolate(x, 224, mode="bicubic"),
        (R(n, 3, 320, 320),),
    ),
    "attention": lambda n: (F.scaled_dot_product_attention, tuple(R(3, n, 12, 256, 64))),
    "attention, with gradient": lambda n: with_gradient(
        F.scaled_dot_product_attention, *(R(n, 12, 256, 64) for _ in "qkv")
    ),
    "layer norm": lambda n: (lambda x, w: F.layer_norm(x, [768], w, w), (R(n, 512, 768), R(768))),
    "layer norm, with gradient": lambda n: with_gradient(
        lambda x, w: F.layer_norm(x, [768], w, w), R(n, 512, 768), R(768)
    ),
    "batch norm, training": lambda n: (
        lambda x: F.batch_norm(x, None, None, training=True),
        (R(4 * n, 64, 56, 56),),
    ),
    "group norm": lambda n: (lambda x: F.group_norm(x, 32), (R(n, 256, 56, 56),)),
    "softmax": lambda n: (lambda x: x.softmax(-1), (R(n * 1024, 1024),)),
    "embedding, with gradient": lambda n: with_gradient(
        F.embedding, torch.randint(8000, (n, 1024)), R(8000, 256)
    ),
    "scatter_add": lambda n: (
        lambda x, i: torch.zeros_like(x).scatter_add(1, i, x),
        (R(n * 256, 1024), torch.randint(1024, (n * 256, 1024))),
    ),
    "index_add": lambda n: (
        lambda x, i: torch.zeros_like(x).index_add(0, i, x),
        (R(n * 4096, 128), torch.randint(4096, (n * 4096,))),
    ),
    "sort": lambda n: (lambda x: x.sort(stable=True), (R(n * 64, 2048),)),
    "top-k": lambda n: (lambda x: x.topk(50), (R(n * 8, 50000),)),
    "argmax": lambda n: (lambda x: x.argmax(-1), (R(n * 32, 32000),)),
    "cumsum": lambda n: (lambda x: x.cumsum(-1), (R(n * 256, 2048),)),
    "logcumsumexp": lambda n: (lambda x: x.logcumsumexp(-1), (R(n * 256, 2048),)),
    "cummax": lambda n: (lambda x: x.cummax(-1), (R(n * 256, 2048),)),
    "nonzero": lambda n: (torch.nonzero, (R(n * 512, 1024) > 0,)),
}


def step(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    result, wanted = function(*args), [each for each in args if each.requires_grad]
    return torch.autograd.grad(result, wanted, result.detach()) if wanted else result


def ratio(case: Case, device: str) -> tuple[float, float]:
    """Eager's time, and aten_xla's over it."""
    function, args = case[0], tuple(each.to(device) for each in case[1])
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *args: function(*args), backend="aten_xla", fullgraph=True, dynamic=False
    )
    calls = {"eager": partial(step, function, args), "xla": partial(step, compiled, args)}
    for ours, theirs in zip(*(torch.utils._pytree.tree_leaves(call()) for call in calls.values())):
        if theirs.is_floating_point():
            torch.testing.assert_close(
                ours, theirs, rtol=1e-3, atol=1e-3 * theirs.abs().max().item()
            )
    times = timing.interleaved(calls, budget=1)
    return times["eager"], times["xla"] / times["eager"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases that hold one of these")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(
        timing.table(
            ["op", "eager ms", "time over eager's", "at 10x: eager ms", "time over eager's"], []
        )
    )
    for name, case in CASES.items():
        if not arguments.words or any(word in name for word in arguments.words):
            torch.manual_seed(0)
            found = [ratio(case(scale), arguments.device) for scale in (1, 10)]
            print(
                f"| {name} |",
                *(f"{eager * 1e3:.2f} | {over:.2f} |" for eager, over in found),
                flush=True,
            )


if __name__ == "__main__":
    main()
