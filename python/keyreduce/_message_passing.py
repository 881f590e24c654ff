"""The operators on graphs. Each also compiles under TorchScript.

Messages flow from source to destination. Per-edge tensors are in the order in which the caller
listed the edges. The dimensions after the first broadcast against each other, from the right.
"""

import torch
from torch import Tensor
from torch.jit import is_scripting

from ._arguments import check_types
from ._graph import SparseGraph, for_dots, towards
from ._tracing import can_dispatch_directly, dispatch


def _if_trained(axis: str, tensor: Tensor | None) -> int:
    """Return the view that the gradient of `tensor` will need, or no view if it gets none."""
    if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
        return towards(axis)
    return 0


def rspmm(
    graph: SparseGraph,
    relation: Tensor,
    input: Tensor,
    edge_weight: Tensor | None = None,
    message: str = "mul",
    op: str = "sum",
) -> Tensor:
    """Return `out[dst] = op of edge_weight[e] * message(relation[type[e]], input[src])`.

    Args:
        graph: A graph with edge types.
        relation: `[types, ...]`.
        input: `[sources, ...]`.
        edge_weight: `[edges]`, or `None` for ones.
        message: "mul" (DistMult), "add" (TransE) or "rotate": the complex product, where the last
            dimension holds the real half and then the imaginary one.
        op: "sum", "mean", "min" or "max". A destination without edges gets 0.
    """
    if not is_scripting():
        check_types(
            "rspmm",
            {
                "graph": graph,
                "relation": relation,
                "input": input,
                "edge_weight": edge_weight,
                "message": message,
                "op": op,
            },
        )
    backward = _if_trained("u", input) | _if_trained("t", relation) | _if_trained("e", edge_weight)
    tensors = graph._with(towards("v") | backward, input)
    if not is_scripting():
        if can_dispatch_directly(tensors[0], relation, input, edge_weight):
            return dispatch("rspmm", tensors, relation, input, edge_weight, message, op)
    result: Tensor = torch.ops.reduce.rspmm(tensors, relation, input, edge_weight, message, op)
    return result


def generalized_rspmm(
    edge_index: Tensor,
    edge_type: Tensor,
    edge_weight: Tensor,
    relation: Tensor,
    input: Tensor,
    sum: str = "add",
    mul: str = "mul",
) -> Tensor:
    """Replace the function of this name in ULTRA and NBFNet-PyG, with its conventions.

    `edge_index[0]` is the *output* row. `sum` is "add", "min" or "max", and `mul` is "mul" or
    "add". An empty row holds the type's largest finite value under min and its lowest under max,
    and every tied edge gets the full gradient.
    """
    if not is_scripting():
        check_types(
            "generalized_rspmm",
            {
                "edge_index": edge_index,
                "edge_type": edge_type,
                "edge_weight": edge_weight,
                "relation": relation,
                "input": input,
                "sum": sum,
                "mul": mul,
            },
        )
    result: Tensor = torch.ops.reduce.generalized_rspmm(
        edge_index, edge_type, edge_weight, relation, input, sum, mul
    )
    return result


def gspmm(
    graph: SparseGraph,
    message: str,
    op: str,
    node_data: Tensor | None = None,
    edge_data: Tensor | None = None,
) -> Tensor:
    """Return `out[dst] = op of message(node_data[src], edge_data[e])`.

    Args:
        graph: The edges.
        message: "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs". A copy reads one side.
        op: "sum", "mean", "min" or "max". A destination without edges gets 0.
        node_data: `[sources, ...]`.
        edge_data: `[edges, ...]`.
    """
    if not is_scripting():
        check_types(
            "gspmm",
            {
                "graph": graph,
                "message": message,
                "op": op,
                "node_data": node_data,
                "edge_data": edge_data,
            },
        )
    backward = _if_trained("u", node_data) | _if_trained("e", edge_data)
    tensors = graph._with(towards("v") | backward, node_data)
    if not is_scripting():
        if can_dispatch_directly(tensors[0], node_data, edge_data):
            return dispatch("gspmm", tensors, message, op, node_data, edge_data)
    result: Tensor = torch.ops.reduce.gspmm(tensors, message, op, node_data, edge_data)
    return result


def gsddmm(
    graph: SparseGraph,
    message: str,
    lhs: Tensor | None = None,
    rhs: Tensor | None = None,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """Return `out[e] = message(lhs, rhs)`, with one row per edge.

    Args:
        graph: The edges.
        message: Any message of `gspmm`, or "dot", which keeps a last dimension of 1.
        lhs, rhs: The two sides.
        lhs_target, rhs_target: What the rows of each side stand for: sources ("u"),
            destinations ("v") or edges ("e").
    """
    if not is_scripting():
        check_types(
            "gsddmm",
            {
                "graph": graph,
                "message": message,
                "lhs": lhs,
                "rhs": rhs,
                "lhs_target": lhs_target,
                "rhs_target": rhs_target,
            },
        )
    forward = for_dots() if message == "dot" else towards("e")
    backward = _if_trained(lhs_target, lhs) | _if_trained(rhs_target, rhs)
    tensors = graph._with(forward | backward, rhs if lhs_target == "e" else lhs)
    if not is_scripting():
        if can_dispatch_directly(tensors[0], lhs, rhs):
            return dispatch("gsddmm", tensors, message, lhs, rhs, lhs_target, rhs_target)
    result: Tensor = torch.ops.reduce.gsddmm(tensors, message, lhs, rhs, lhs_target, rhs_target)
    return result


def edge_softmax(graph: SparseGraph, scores: Tensor) -> Tensor:
    """Return the softmax of `scores [edges, ...]` over the edges into each destination.

    Where all those scores are minus infinity, the result is 0.
    """
    if not is_scripting():
        check_types("edge_softmax", {"graph": graph, "scores": scores})
    tensors = graph._with(towards("v") | towards("e"), None)
    if not is_scripting():
        if can_dispatch_directly(tensors[0], scores):
            return dispatch("edge_softmax", tensors, scores)
    result: Tensor = torch.ops.reduce.edge_softmax(tensors, scores)
    return result
