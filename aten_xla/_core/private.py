"""The private APIs of torch and JAX that the executor uses, in one place."""

from typing import Any

import torch
from jax._src.core import trace_state_clean


def inside_jax_trace() -> bool:
    return not trace_state_clean()


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Whether this is one of autograd's zeros that have no memory."""
    return bool(tensor._is_zerotensor())


def tensor_from(array: Any) -> torch.Tensor:
    if array.device.platform != "cpu":
        return torch.from_dlpack(array)
    return torch._C._from_dlpack(array.__dlpack__())


def realign(tensor: torch.Tensor) -> None:
    """Move a weight to aligned memory, if no other tensor can see where it lies.

    Checkpoints are mapped from disk at any offset, and XLA would copy them on every call.
    """
    storage = tensor.untyped_storage()
    # One use is the tensor's, and one is the `storage` object's.
    if torch._C._storage_Use_Count(storage._cdata) <= 2 and not tensor.is_inference():
        with torch.inference_mode(False):
            tensor.data = tensor.detach().clone()
