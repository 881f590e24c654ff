"""What the fused layers share: they refuse whatever needs a message per edge."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from .._tracing import is_traced
from ._aggregations import op_of

# The steps of PyG's `propagate` and `edge_updater`. A fused layer calls none of them.
_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


def name_of(layer: MessagePassing) -> str:
    """Return the name with which the layer's errors begin."""
    return f"keyreduce.pyg.{type(layer).__name__}"


def unsupported(layer: MessagePassing, what: str) -> NotImplementedError:
    """Return the error for something that only PyG's own layer can do."""
    return NotImplementedError(
        f"{name_of(layer)} does not support {what}. Use PyG's own layer, which loads the same "
        "state_dict"
    )


def check_definition(layer: MessagePassing, original: type) -> None:
    """Raise if a subclass overrides a step of the class `original`, which would have no effect."""
    for step in _STEPS:
        if getattr(type(layer), step) is not getattr(original, step):
            raise unsupported(layer, f"overriding the method {step}")
    check_state(layer)


def check_state(layer: MessagePassing) -> None:
    """Raise if the layer is being traced, or has anything that acts on the steps of `propagate`."""
    if torch.jit.is_tracing():
        raise unsupported(layer, "torch.jit.trace, which would freeze sizes that vary")
    if layer.explain:
        raise unsupported(layer, "explain=True, which masks each message")
    if layer.decomposed_layers != 1:
        raise unsupported(layer, f"decomposed_layers={layer.decomposed_layers}")
    for hooks in _HOOKS:
        if getattr(layer, hooks):
            raise unsupported(layer, f"hooks from register{hooks.removesuffix('s')}")


def graph_op(layer: MessagePassing) -> str:
    """Return the op of `gspmm` that computes the layer's aggregation."""
    op = op_of(layer.aggr_module)
    if op not in ("sum", "mean", "min", "max"):
        raise unsupported(layer, f"aggr={layer.aggr!r}, but only sum, mean, min and max")
    return op


def weight_of(layer: MessagePassing, linear: Any, width: int) -> Tensor:
    """Return the weight of a linear module that the layer multiplies out instead of calling.

    `width` is the number of the module's input columns.
    """
    if linear._forward_hooks:
        raise unsupported(layer, f"forward hooks on its module {linear}, which it does not call")
    if linear._forward_pre_hooks:
        # Lazy initialisation and pruning set the weight in such a hook.
        linear(torch.empty(0, width, dtype=linear.weight.dtype, device=linear.weight.device))
    weight: Tensor = linear.weight
    return weight


def check_rows(layer: MessagePassing, name: str, tensor: Tensor, edges: int) -> None:
    """Raise unless `tensor` has one row per edge."""
    if tensor.shape[:1] != (edges,):
        raise ValueError(
            f"{name_of(layer)}: {name} must have a row for each of the {edges} edges, got the "
            f"shape {list(tensor.shape)}"
        )


def plus(out: Tensor, term: Tensor | None) -> Tensor:
    """Return `out + term`, or `out` if there is no term. This may overwrite `out`."""
    if term is None:
        return out
    # Adding to a view in place would make the backward pass copy the whole gradient.
    in_place = not is_traced(out) and out.dtype == term.dtype and not out._is_view()
    return out.add_(term) if in_place else out + term
