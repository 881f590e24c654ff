"""The operators on graphs. Each also compiles under TorchScript.

Messages flow from source to destination. Per-edge tensors are in the order in which the caller
listed the edges. The dimensions after the first broadcast against each other, from the right.

Each function starts with a short cut for the usual eager call. The general route below it
takes longer than the kernel does on a graph of a few thousand edges.
"""

import torch
from torch import Tensor
from torch.jit import is_scripting

from ._arguments import are_unobserved, check_class, check_optional_types, check_types
from ._graph import SparseGraph, for_dots, handle_of, is_usual, towards
from ._library import OPERATORS, dispatch


def _if_trained(axis: str, tensor: Tensor | None) -> int:
    """Return the view that the gradient of `tensor` will need, or no view if it gets none."""
    if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
        return towards(axis)
    return 0


def _views_for_rspmm(relation: Tensor, input: Tensor, edge_weight: Tensor | None) -> int:
    backward = _if_trained("u", input) | _if_trained("t", relation) | _if_trained("e", edge_weight)
    return towards("v") | backward


def _views_for_gspmm(node_data: Tensor | None, edge_data: Tensor | None) -> int:
    return towards("v") | _if_trained("u", node_data) | _if_trained("e", edge_data)


def _views_for_gsddmm(
    message: str, lhs: Tensor | None, rhs: Tensor | None, lhs_target: str, rhs_target: str
) -> int:
    forward = for_dots() if message == "dot" else towards("e")
    return forward | _if_trained(lhs_target, lhs) | _if_trained(rhs_target, rhs)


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
        if (
            are_unobserved(relation, input, edge_weight)
            and is_usual(graph)
            and type(message) is type(op) is str
            and relation is not None
            and input is not None
        ):
            handle = handle_of(graph, _views_for_rspmm(relation, input, edge_weight), input)
            return dispatch(OPERATORS["rspmm"], handle, relation, input, edge_weight, message, op)
        check_class("rspmm", "graph", graph, SparseGraph)
        check_types("rspmm", {"relation": relation, "input": input, "message": message, "op": op})
        check_optional_types("rspmm", {"edge_weight": edge_weight})
    tensors = graph._with(_views_for_rspmm(relation, input, edge_weight), input)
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
        if (
            are_unobserved(node_data, edge_data)
            and is_usual(graph)
            and type(message) is type(op) is str
        ):
            handle = handle_of(graph, _views_for_gspmm(node_data, edge_data), node_data)
            return dispatch(OPERATORS["gspmm"], handle, message, op, node_data, edge_data)
        check_class("gspmm", "graph", graph, SparseGraph)
        check_types("gspmm", {"message": message, "op": op})
        check_optional_types("gspmm", {"node_data": node_data, "edge_data": edge_data})
    tensors = graph._with(_views_for_gspmm(node_data, edge_data), node_data)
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
        if (
            are_unobserved(lhs, rhs)
            and is_usual(graph)
            and type(message) is type(lhs_target) is type(rhs_target) is str
        ):
            views = _views_for_gsddmm(message, lhs, rhs, lhs_target, rhs_target)
            handle = handle_of(graph, views, rhs if lhs_target == "e" else lhs)
            return dispatch(OPERATORS["gsddmm"], handle, message, lhs, rhs, lhs_target, rhs_target)
        check_class("gsddmm", "graph", graph, SparseGraph)
        check_types(
            "gsddmm", {"message": message, "lhs_target": lhs_target, "rhs_target": rhs_target}
        )
        check_optional_types("gsddmm", {"lhs": lhs, "rhs": rhs})
    tensors = graph._with(
        _views_for_gsddmm(message, lhs, rhs, lhs_target, rhs_target),
        rhs if lhs_target == "e" else lhs,
    )
    result: Tensor = torch.ops.reduce.gsddmm(tensors, message, lhs, rhs, lhs_target, rhs_target)
    return result


def edge_softmax(graph: SparseGraph, scores: Tensor) -> Tensor:
    """Return the softmax of `scores [edges, ...]` over the edges into each destination.

    Where all those scores are minus infinity, the result is 0.
    """
    if not is_scripting():
        if are_unobserved(scores, None) and is_usual(graph) and scores is not None:
            handle = handle_of(graph, towards("v") | towards("e"), None)
            return dispatch(OPERATORS["edge_softmax"], handle, scores)
        check_class("edge_softmax", "graph", graph, SparseGraph)
        check_types("edge_softmax", {"scores": scores})
    tensors = graph._with(towards("v") | towards("e"), None)
    result: Tensor = torch.ops.reduce.edge_softmax(tensors, scores)
    return result
