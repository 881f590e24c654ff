"""The tensor-product convolution. Everything but `from_e3nn` compiles under TorchScript."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import Device, check_class, check_types
from .._graph import SparseGraph, towards
from .._stored import moved, sent_in_one_piece, to_cpu, to_cuda
from ._e3nn import table_of

# Positions in the stored form, from torch_ops/equivariant/product_format.hpp.
_LAYOUT, _NODE_BLOCKS, _EDGE_BLOCKS, _OUT_BLOCKS, _PATHS = 5, 6, 7, 8, 9


@sent_in_one_piece
class TensorProduct:
    """The constant part of a convolution: e3nn's "uvu" tensor product, as a table.

    It is a TorchScript class. To keep one in a module, use `Buffers(product.tensors())`.

    Args:
        node_blocks, out_blocks: `(channels, components)` for each block. The irreps
            `128x0e + 64x1o` are `[(128, 1), (64, 3)]`.
        edge_blocks: The components of each block of the edge attributes.
        paths: `(a, b, c)` for each path, which multiplies node block `a` by edge block `b` and adds
            to out block `c`. Blocks `a` and `c` must have equal channels.
        coefficients: For each path, a dense tensor `[components of a, of b, of c]`, with any scale
            included. They are constants, and are kept in float64.
        layout: The order inside a block of the node features and of the result. "mul_ir" is
            `[channel][component]`, as in e3nn, and "ir_mul" is `[component][channel]`.
    """

    def __init__(
        self,
        node_blocks: list[tuple[int, int]],
        edge_blocks: list[int],
        out_blocks: list[tuple[int, int]],
        paths: list[tuple[int, int, int]],
        coefficients: list[Tensor],
        layout: str = "mul_ir",
        _stored: list[Tensor] | None = None,
    ) -> None:
        # TorchScript can create an object only through __init__, so loading needs this argument.
        if _stored is None:
            if not torch.jit.is_scripting():
                check_types(
                    "equivariant.TensorProduct",
                    {
                        "node_blocks": node_blocks,
                        "edge_blocks": edge_blocks,
                        "out_blocks": out_blocks,
                        "paths": paths,
                        "coefficients": coefficients,
                        "layout": layout,
                    },
                )
            flat_paths: list[int] = []
            for a, b, c in paths:
                flat_paths.extend([a, b, c])
            tensors: list[Tensor] = torch.ops.reduce._tensor_product(
                _flat(node_blocks), edge_blocks, _flat(out_blocks), flat_paths, coefficients, layout
            )
        else:
            tensors = torch.ops.reduce._tensor_product_load(_stored)
        self._tensors = tensors

    @staticmethod
    @torch.jit.unused
    def from_e3nn(module: Any, layout: str = "mul_ir") -> "TensorProduct":
        """Take the table that an `e3nn.o3.TensorProduct` really uses. Python only.

        The module must take its weights as an argument, with one row per edge. Each instruction
        must have the mode "uvu", a weight, and one channel in its block of the second input.
        """
        check_types("equivariant.TensorProduct.from_e3nn", {"layout": layout})
        return TensorProduct(*table_of(module), layout)

    @staticmethod
    def from_tensors(tensors: list[Tensor]) -> "TensorProduct":
        """Restore it from the result of `tensors()`, in this release or an earlier one."""
        if not torch.jit.is_scripting():
            check_types("equivariant.TensorProduct.from_tensors", {"tensors": tensors})
        return TensorProduct([(0, 0)], [0], [(0, 0)], [(0, 0, 0)], tensors, "", tensors)

    def tensors(self) -> list[Tensor]:
        """Return the stored form. Its layout is private, and versioned."""
        return list(self._tensors)

    def to(self, device: Device, non_blocking: bool = False) -> "TensorProduct":
        """Return the same product on `device`. `non_blocking` is as for a tensor."""
        tensors = moved("equivariant.TensorProduct.to", self._tensors, device, non_blocking)
        return TensorProduct([(0, 0)], [0], [(0, 0)], [(0, 0, 0)], tensors, "", tensors)

    cpu = to_cpu
    cuda = to_cuda

    @torch.jit.unused
    def __repr__(self) -> str:
        tensors = self._tensors
        if tensors[0].is_meta:
            return "TensorProduct(device=meta)"
        nodes, outs = (
            [tuple(block) for block in tensors[position][:, 1:].tolist()]
            for position in (_NODE_BLOCKS, _OUT_BLOCKS)
        )
        paths = [tuple(path) for path in tensors[_PATHS][:, :3].tolist()]
        layout = "mul_ir" if len(tensors[_LAYOUT]) else "ir_mul"
        return (
            f"TensorProduct(node_blocks={nodes}, "
            f"edge_blocks={tensors[_EDGE_BLOCKS][:, 2].tolist()}, out_blocks={outs}, "
            f"paths={paths}, layout={layout!r}, device={tensors[0].device})"
        )


def _flat(blocks: list[tuple[int, int]]) -> list[int]:
    flat: list[int] = []
    for channels, components in blocks:
        flat.extend([channels, components])
    return flat


def views_for(graph: SparseGraph, node_features: Tensor) -> list[Tensor]:
    """Return the graph's tensors, with the orders of the edges that a convolution will need."""
    by_source = node_features.requires_grad and torch.is_grad_enabled()
    return graph._with(towards("v") | (towards("u") if by_source else 0), None)


def convolve(
    graph: SparseGraph,
    product: TensorProduct,
    node_features: Tensor,
    edge_attributes: Tensor,
    weights: Tensor,
    per_type: bool = False,
) -> Tensor:
    """Gather node features, multiply them by edge attributes, and sum them by destination.

    The sum is over the edges `e = (src → dst)` and the paths `p = (a, b, c)`:

        out[dst, c, u, k] += weights[e, p, u] · Σ_ij coefficients[p][i, j, k]
                             · node_features[src, a, u, i] · edge_attributes[e, b, j]

    Args:
        graph: The edges.
        product: The blocks, the paths and their coefficients.
        node_features: `[sources, columns]`, with the node blocks one after the other.
        edge_attributes: `[edges, columns]`, with the edge blocks one after the other.
        weights: `[edges, columns]`, with the channels of each path in turn.
        per_type: Whether `weights` has one row per edge type of the graph instead. The two
            directions of a pair of atoms can then share a row.
    """
    if not torch.jit.is_scripting():
        name = "equivariant.convolve"
        check_class(name, "graph", graph, SparseGraph)
        check_class(name, "product", product, TensorProduct)
        check_types(
            name,
            {
                "node_features": node_features,
                "edge_attributes": edge_attributes,
                "weights": weights,
                "per_type": per_type,
            },
        )
    result: Tensor = torch.ops.reduce.convolve(
        views_for(graph, node_features),
        product._tensors,
        node_features,
        edge_attributes,
        weights,
        per_type,
    )
    return result
