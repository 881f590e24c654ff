"""What the fused layers share, above all the test of whether a call may be fused.

A fused call runs none of PyG's steps and skips some of the layer's modules. If the user has changed
any of those, or if there is no kernel for the call, the layer runs PyG's own `forward` instead.
"""

import inspect
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import is_sparse

from .._graph import SparseGraph
from .._guard import is_plain, package_of
from .._tracing import is_traced
from ._aggregations import op_of

# The steps of PyG's `propagate` and `edge_updater`. A fused layer calls none of them.
_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


_source_of = cache(inspect.getsource)


class SameNameAsPyG:
    """Lets PyG's own `forward` run in a class that has the name of PyG's class.

    PyG generates `propagate` from the source of a layer's classes, which it caches by class name.
    It would therefore find only the fused class, which does not say what the messages need.
    """

    def _set_jittable_templates(self: Any, *arguments: Any, **keywords: Any) -> None:
        classes: Any = type(self).__mro__
        original = next(one for one in classes if package_of(one) == "torch_geometric")
        self.inspector._source_dict[original.__name__] = _source_of(original)
        original._set_jittable_templates(self, *arguments, **keywords)


def name_of(layer: MessagePassing) -> str:
    """Return the name with which the layer's errors begin."""
    return f"keyreduce.pyg.{type(layer).__name__}"


def may_fuse(layer: MessagePassing, original: type, edge_index: Any) -> bool:
    """Return whether the edges are dense, and the layer's steps are those of PyG's `original`."""
    if torch.jit.is_tracing() or layer.explain or layer.decomposed_layers != 1:
        return False
    if is_sparse(edge_index) or any(getattr(layer, hooks) for hooks in _HOOKS):
        return False
    for name in _STEPS:
        step = getattr(type(layer), name)
        is_inherited = step is getattr(original, name) and name not in layer.__dict__
        if not (is_inherited and package_of(step) == "torch_geometric"):
            return False
    return all(_is_stock(getattr(layer, name), name) for name in ("propagate", "edge_updater"))


def _is_stock(method: Any, name: str) -> bool:
    # PyG generates these methods for each class, in a module whose name ends in the method's.
    is_generated = (getattr(method, "__module__", None) or "").endswith(f"_{name}")
    is_wrapper = hasattr(method, "__wrapped__")
    return not is_wrapper and (is_generated or package_of(method) == "torch_geometric")


def graph_op(layer: MessagePassing) -> str | None:
    """Return the op of `gspmm` that computes the layer's aggregation, or None if there is none."""
    op = op_of(layer.aggr_module)
    return op if op in ("sum", "mean", "min", "max") else None


def is_plain_linear(module: Any) -> bool:
    """Return whether the layer may read the module's weight and bias instead of calling it."""
    return is_plain(module, "torch_geometric.Linear", "torch.Linear")


def for_pyg(edge_index: Any) -> Any:
    """Turn a `SparseGraph` into an `edge_index`, and leave anything else as it is."""
    if isinstance(edge_index, SparseGraph):
        return torch.stack(edge_index.coo()).long()
    return edge_index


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
