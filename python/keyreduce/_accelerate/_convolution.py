"""The fused convolution, as the child module that each replaced layer gets."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..equivariant import TensorProduct
from ._edges import Edges, edges_of
from ._replacement import Constants
from ._tables import Tabulation


class FusedConvolution(Module):
    """Holds the table of one e3nn tensor product, and any radial table of its weights."""

    def __init__(self) -> None:
        super().__init__()
        self.product = Constants([])
        self.radial = Tabulation()

    @torch.jit.unused
    def take_coefficients(self, tensor_product: Any, layout: str = "mul_ir") -> None:
        """Read the coefficients that the layer's own e3nn module uses."""
        self.product = Constants(TensorProduct.from_e3nn(tensor_product, layout).tensors())

    def forward(
        self, edges: Edges, features: Tensor, attributes: Tensor, weights: Tensor
    ) -> Tensor:
        """Convolve with the given weights, which have a row per pair if `edges` has pairs."""
        result: Tensor = torch.ops.reduce.convolve(
            edges.graph, self.product(), features, attributes, weights, edges.pairs is not None
        )
        return result

    @torch.jit.export
    def tabulated(
        self, edges: Edges, features: Tensor, attributes: Tensor, distances: Tensor
    ) -> Tensor:
        """Convolve with the radial table, which `radial.is_ready` must have accepted."""
        result: Tensor = torch.ops.reduce.convolve_radial(
            edges.graph,
            self.product(),
            features,
            attributes,
            self.radial(distances).to(features.dtype),
            self.radial.table(),
        )
        return result

    @torch.jit.export
    def typed_edges(self, src: Tensor, dst: Tensor, nodes: int, species: Tensor) -> Edges:
        """Build the graph for a table that depends on the two elements."""
        types = self.radial.pair_types()[0][species[src], species[dst]]
        return edges_of(src, dst, nodes, types, self.radial.pair_count)
