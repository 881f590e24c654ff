"""Tells an ordinary call from one that torch traces or transforms.

torch has public functions for only some of these questions. The uses of private ones stand here.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import _disable_current_modes


def is_traced(tensor: Tensor) -> bool:
    """Return whether `tensor` is being traced, so that nothing may depend on its values."""
    if not torch.jit.is_scripting():
        return (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._C._len_torch_dispatch_stack() > 0
            or type(tensor) is not Tensor
            or tensor.is_meta
            or torch._C._are_functorch_transforms_active()
        )
    return False


def has_values(tensor: Tensor) -> bool:
    """Return whether the values of `tensor` can be read within `untraced`."""
    return (
        not torch.compiler.is_dynamo_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and not is_transformed(tensor)
    )


def is_transformed(tensor: Tensor) -> bool:
    """Return whether `torch.func` or forward mode differentiates `tensor`, or maps over it."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor) or (
        is_forward_mode_on() and forward_ad.unpack_dual(tensor).tangent is not None
    )


def is_forward_mode_on() -> bool:
    """Return whether any tensor can have a tangent."""
    return forward_ad._current_level >= 0


@contextmanager
def untraced() -> Iterator[None]:
    """Compute constants as in a plain program, whatever traces, modes or transforms are active."""
    tracer = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    # Checkpointing counts the tensors that autograd saves, through such hooks.
    has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
    try:
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch._C._DisableFuncTorch(),
            torch._C._DisableAutocast(),
            torch.inference_mode(False),
            saved_tensors_hooks(Tensor.detach, Tensor.detach) if has_hooks else nullcontext(),
        ):
            yield
    finally:
        torch._C._set_tracing_state(tracer)  # type: ignore[attr-defined]
