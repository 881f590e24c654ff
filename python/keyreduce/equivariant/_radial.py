"""The convolution with tabulated weights. Everything but `fit` compiles under TorchScript."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import Device, check_class, check_types
from .._graph import SparseGraph
from .._stored import moved, sent_in_one_piece, to_cpu, to_cuda
from ._product import TensorProduct, views_for
from ._spline import fit_spline


@sent_in_one_piece
class RadialTable:
    """A constant cubic spline from a distance to the weights of a convolution.

    `fit` makes one. It is a TorchScript class. To keep one in a module, use
    `Buffers(table.tensors())`.
    """

    def __init__(self, _stored: list[Tensor]) -> None:
        self._tensors: list[Tensor] = torch.ops.reduce._radial_table_load(_stored)

    @staticmethod
    @torch.jit.unused
    def fit(
        function: Any, low: float, high: float, tolerance: float = 1e-5, max_intervals: int = 2048
    ) -> "RadialTable":
        """Tabulate `function` for the distances from `low` to `high`. Python only.

        The spline has two continuous derivatives, and the function's own value and slope at both
        ends. Its knots lie closer together where the function needs that.

        Args:
            function: Maps `[n]` distances to `[n, weights]`, or to `[n, types, weights]` for one
                spline per edge type. Autograd must be able to differentiate it. It gets distances
                on the default device: in float64, or in float32 if it raises for those.
            low, high: The range of the table, with both ends included.
            tolerance: The greatest error of the values, as a share of the largest value. The
                slopes are held to the same share of the largest slope.
            max_intervals: A `ValueError` is raised if that many intervals are not enough.
        """
        spline = fit_spline(function, low, high, tolerance, max_intervals)
        return RadialTable(torch.ops.reduce._radial_table(*spline))

    @staticmethod
    def from_tensors(tensors: list[Tensor]) -> "RadialTable":
        """Restore it from the result of `tensors()`, in this release or an earlier one."""
        if not torch.jit.is_scripting():
            check_types("equivariant.RadialTable.from_tensors", {"tensors": tensors})
        return RadialTable(tensors)

    def tensors(self) -> list[Tensor]:
        """Return the stored form. Its layout is private, and versioned."""
        return list(self._tensors)

    def to(self, device: Device, non_blocking: bool = False) -> "RadialTable":
        """Return the same table on `device`. `non_blocking` is as for a tensor."""
        return RadialTable(moved("equivariant.RadialTable.to", self._tensors, device, non_blocking))

    cpu = to_cpu
    cuda = to_cuda

    @torch.jit.unused
    def __repr__(self) -> str:
        # The order is that of torch_ops/equivariant/radial_table.hpp.
        _, typed, knots, _, rows, _ = self._tensors
        ends = "" if knots.is_meta else "low={}, high={}, "
        if ends:
            ends = ends.format(*knots[[0, -1]].view(torch.float64).tolist())
        types = f"types={len(rows)}, " if len(typed) else ""
        return (
            f"RadialTable({ends}intervals={len(knots) - 1}, {types}weights={rows.shape[2]}, "
            f"device={knots.device})"
        )


def convolve_radial(
    graph: SparseGraph,
    product: TensorProduct,
    node_features: Tensor,
    edge_attributes: Tensor,
    distances: Tensor,
    table: RadialTable,
) -> Tensor:
    """Return `convolve` with the weights `table(distances)`, without ever storing those.

    `distances` is `[edges]`. A distance outside the table's range, or NaN, is an error. If the
    table has types, each edge takes the spline of its type in the graph.
    """
    if not torch.jit.is_scripting():
        name = "equivariant.convolve_radial"
        check_class(name, "graph", graph, SparseGraph)
        check_class(name, "product", product, TensorProduct)
        check_class(name, "table", table, RadialTable)
        check_types(
            name,
            {
                "node_features": node_features,
                "edge_attributes": edge_attributes,
                "distances": distances,
            },
        )
    result: Tensor = torch.ops.reduce.convolve_radial(
        views_for(graph, node_features),
        product._tensors,
        node_features,
        edge_attributes,
        distances,
        table._tensors,
    )
    return result
