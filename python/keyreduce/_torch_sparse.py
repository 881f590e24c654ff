"""Converts between lists of edges and torch's sparse matrices, whose rows are destinations."""

from typing import Any

import torch
from torch import Tensor

from ._arguments import check_types

_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def _check_layout(function: str, name: str, layout: object) -> None:
    if layout not in _LAYOUTS:
        accepted = ", ".join(map(str, _LAYOUTS))
        raise TypeError(f"keyreduce.{function}: {name} must be one of {accepted}, got {layout}")


def edges_of_matrix(matrix: Tensor) -> tuple[dict[str, Any], Tensor]:
    """Return the arguments of `SparseGraph` that hold the edges, and the value of each edge."""
    function = "SparseGraph.from_torch_sparse"
    check_types(function, {"matrix": matrix})
    _check_layout(function, "the layout of matrix", matrix.layout)
    if matrix.sparse_dim() != 2 or matrix.dim() != 2 + matrix.dense_dim():
        raise ValueError(
            f"keyreduce.{function}: matrix must have two sparse dimensions and no batch, "
            f"got the shape {list(matrix.shape)} with {matrix.sparse_dim()} sparse"
        )
    if matrix.layout == torch.sparse_csr:
        return {"cdst_ids": matrix.crow_indices(), "src_ids": matrix.col_indices()}, matrix.values()
    if matrix.layout == torch.sparse_csc:
        return {"csrc_ids": matrix.ccol_indices(), "dst_ids": matrix.row_indices()}, matrix.values()
    matrix = matrix.coalesce()
    return {"dst_ids": matrix.indices()[0], "src_ids": matrix.indices()[1]}, matrix.values()


def matrix_of_edges(
    src: Tensor,
    dst: Tensor,
    size: tuple[int, int],
    values: Tensor | None,
    layout: torch.layout | None,
) -> Tensor:
    """Return the coalesced matrix with `values[e]` in row `dst[e]` and column `src[e]`."""
    function = "SparseGraph.to_torch_sparse"
    check_types(function, {"values": values})
    layout = torch.sparse_coo if layout is None else layout
    _check_layout(function, "layout", layout)
    if values is None:
        values = torch.ones(len(src), device=src.device)
    if values.shape[:1] != src.shape:
        raise ValueError(
            f"keyreduce.{function}: values must have {len(src)} rows to match the edges, "
            f"got the shape {list(values.shape)}"
        )
    indices = torch.stack([dst, src]).to(values.device, torch.int64)
    matrix = torch.sparse_coo_tensor(
        indices, values, (*size, *values.shape[1:]), check_invariants=True
    ).coalesce()
    return matrix if layout == torch.sparse_coo else matrix.to_sparse(layout=layout)
