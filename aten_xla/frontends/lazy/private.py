"""The private APIs of torch that the device uses, in one place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch.utils import backend_registration

make_wrapper = torch.Tensor._make_wrapper_subclass
set_conj, set_neg = torch._C._set_conj, torch._C._set_neg
set_data = torch._C.TensorBase.data.__set__
no_torch_function = torch._C._disabled_torch_function_impl

_EXPLICIT = (
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeExplicitAutogradNonFunctional,
)
_LAZY_BITS = (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor)


def set_up_backend(name: str, module: Any) -> None:
    taken = torch._C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise RuntimeError(f"torch has room for one added device, and {taken!r} has taken it")
    backend_registration._setup_privateuseone_for_python_backend(name, module)


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def schemas(packet: str) -> list[Any]:
    return torch._C._jit_get_schemas_for_operator(packet)


def all_schemas() -> list[Any]:
    """The schema of every ATen op that goes through the dispatcher."""
    names = set(torch._C._dispatch_get_all_op_names())
    return [
        schema
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::") and full_name(schema) in names
    ]


def full_name(schema: Any) -> str:
    return f"{schema.name}.{schema.overload_name}".rstrip(".")


def overload_of(schema: Any) -> Any:
    namespace, _, name = schema.name.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")


def is_dispatched(name: str) -> bool:
    """Whether this is a real op, and not one of TorchScript's namesakes."""
    return bool(torch._C._dispatch_has_kernel(name))


def is_implicit(name: str) -> bool:
    return bool(
        torch._C._dispatch_has_kernel_for_dispatch_key(name, DispatchKey.CompositeImplicitAutograd)
    )


def implicit_kernel(func: Any) -> Callable[..., Any] | None:
    """torch's definition of an op that autograd sees only as other ops."""
    if not is_implicit(func.name()):
        return None
    return partial(func._op_dk, DispatchKey.CompositeImplicitAutograd)


def python_kernel(func: Any) -> Callable[..., Any] | None:
    """What torch's own tracers put in the op's place, such as a batch norm with a true schema."""
    return func.py_kernels.get(DispatchKey.CompositeImplicitAutograd)


def explicit_kernel(func: Any) -> Callable[..., Any] | None:
    """torch's definition of an op, in other ops, for any device."""
    for key in _EXPLICIT:
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key):
            return partial(func._op_dk, key)
    return None


@contextmanager
def plain_torch() -> Iterator[None]:
    """Run torch on ordinary tensors, out of sight of autograd, autocast and the user's modes.

    Inside ``__torch_dispatch__`` torch also ignores conjugate bits, which its kernels rely on.
    """
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in _LAZY_BITS:
        excluded = excluded.remove(key)
    for key in (DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA, DispatchKey.Python):
        excluded = excluded.add(key)
    with (
        torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded),
        torch._C.DisableTorchFunction(),
        torch.no_grad(),
    ):
        yield


def swap(first: torch.Tensor, second: torch.Tensor) -> None:
    """Exchange what two Python objects stand for, even while autograd refers to one."""
    first.__class__, second.__class__ = second.__class__, first.__class__
    torch._C._swap_tensor_impl(first, second)
