"""An op's gradients as an op of their own, so that a compiled backward graph can hold them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NoReturn

import jax

from aten_xla._core import trace
from aten_xla._core.errors import Rejected
from aten_xla._core.op import Op, leaves, map_leaves
from aten_xla._core.signature import is_tensor
from aten_xla._core.tensors import Spec, data_of, fill_padding, fit, with_shape


def pullback(schema: str, find: Callable[[], Op]) -> Op:
    """From the gradients of the results numbered ``given`` to those of the tensors ``wanted``.

    The schema is ``(Tensor[] grads, int[] given, int[] wanted, ...) -> Tensor[]``, with the
    arguments of the op that ``find`` gives in place of the dots.
    """

    def chosen(wanted: Sequence[int], args: Sequence[Any]) -> list[Any]:
        tensors = list(filter(is_tensor, leaves(args)))
        return [tensors[index] for index in wanted]

    def infer(_grads: Any, _given: Any, wanted: Sequence[int], *args: Any) -> list[Spec]:
        return [Spec(each.shape, each.dtype) for each in chosen(wanted, args)]

    def compose(
        _ops: Any, grads: Sequence[Any], given: Sequence[int], wanted: Sequence[int], *args: Any
    ) -> list[Any]:
        def forward(*arrays: Any) -> list[Any]:
            new, numbers = dict(zip(wanted, arrays)), count()

            def traced(value: Any) -> Any:
                number = next(numbers) if is_tensor(value) else None
                return with_shape(new[number], value.shape) if number in new else value

            # The forward pass has made its checks already.
            context = replace(trace.current(), differentiable=True, checks=[], memo={}, key=_no_key)
            with trace.tracing(context):
                results = leaves(find().apply(map_leaves(traced, list(args))))
            return [data_of(results[index]) for index in given]

        primals = chosen(wanted, args)
        outputs, pull = jax.vjp(forward, *map(data_of, primals))
        # torch's complex gradients are the conjugates of JAX's.
        clean = [data_of(fill_padding(grad, 0)).conj() for grad in grads]
        found = pull([fit(grad, output.shape) for grad, output in zip(clean, outputs)])
        return [with_shape(grad.conj(), each.shape) for grad, each in zip(found, primals)]

    return Op(schema, infer=infer, compose=compose)


def _no_key() -> NoReturn:
    raise Rejected(
        "the op draws random numbers, and its gradient cannot draw the same ones; "
        "pass them in as a tensor"
    )
