"""Tells an ordinary call from one that torch traces or transforms.

torch has public functions for only some of these questions. The uses of private ones stand here,
where tests/python/contracts/test_structure.py finds them and names any that a new torch lacks.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves as tree_leaves


def is_traced(tensor: Tensor) -> bool:
    """Return whether `tensor` is being traced, so that nothing may depend on its values."""
    if not torch.jit.is_scripting():
        return (
            is_recorded()
            or torch._C._len_torch_dispatch_stack() > 0
            or type(tensor) is not Tensor
            or tensor.is_meta
            or torch._C._are_functorch_transforms_active()
        )
    return False


def is_recorded() -> bool:
    """Return whether `torch.compile`, `torch.export` or `torch.jit.trace` records this call."""
    if not torch.jit.is_scripting():
        return torch.compiler.is_compiling() or torch.jit.is_tracing()
    return False


def has_fixed_sizes(tensor: Tensor) -> bool:
    """Return whether a decision may depend on the sizes of `tensor`, without freezing them."""
    return not (is_recorded() or tensor._has_symbolic_sizes_strides)


def traced_size(name: str, size: Any) -> Any:
    """Return the size to pass as the argument `name` of the operator that is called next.

    Under `torch.jit.trace`, `x.shape[0]` is a tensor, which `torch.ops` would record as a constant.
    A number is announced in the same way, because `by_index` refuses a size that was not.
    """
    if size is None or not torch.jit.is_tracing():
        return size
    tensor = size if isinstance(size, Tensor) else torch.full((), size, device="cpu")
    return torch.ops.reduce._trace_size(tensor, name)


_ORDINARY_TYPES = frozenset([Tensor, torch.nn.Parameter, type(None)])


def can_dispatch_directly(*tensors: Tensor | None) -> bool:
    """Return whether an operator on these tensors may be called through `dispatch`."""
    return (
        not torch.compiler.is_dynamo_compiling()
        and _ORDINARY_TYPES.issuperset(map(type, tensors))
        and not (torch._C._is_torch_function_mode_enabled() or torch._C._is_tracing())
    )


def dispatch(name: str, *arguments: Any, **keywords: Any) -> Tensor:
    """Call `torch.ops.reduce.<name>` without its search for `__torch_function__` and overloads.

    That search takes about two microseconds, which is as long as a small reduction. Dispatch modes
    and the profiler see the call as usual.
    """
    result: Tensor = torch._C._dispatch_call_boxed(_operator(name), *arguments, **keywords)
    return result


@cache
def _operator(name: str) -> Any:
    return torch._C._dispatch_find_schema_or_throw(f"reduce::{name}", "")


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


def is_gradient_wanted(ctx: Any, position: int) -> bool:
    """Return whether this backward pass needs the gradient of an autograd function's tensor input.

    `ctx.needs_input_grad` is also true for a parameter when the caller has asked only for forces.
    """
    node = ctx.next_functions[position][0]
    # torch cannot answer for a leaf, whose node has a `variable`.
    return node is not None and (
        hasattr(node, "variable") or torch._C._will_engine_execute_node(node)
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
    # Turning `__torch_function__` off instead would break the copying of e3nn's generated code.
    modes = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    try:
        with (
            _disable_current_modes(),
            torch._C._DisableFuncTorch(),
            torch._C._DisableAutocast(),
            torch.inference_mode(False),
            saved_tensors_hooks(Tensor.detach, Tensor.detach) if has_hooks else nullcontext(),
        ):
            yield
    finally:
        for mode in reversed(modes):
            torch.overrides._push_mode(mode)
        torch._C._set_tracing_state(tracer)  # type: ignore[attr-defined]
