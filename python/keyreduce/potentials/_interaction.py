"""The part of an interaction layer that the three families share.

It owns the coefficients, the graph, the radial table and the linear layer that follows the sum.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .._guard import class_of, may_skip
from .._reductions import by_index
from .._tracing import is_forward_mode_on, is_traced
from ..equivariant import TensorProduct
from ..equivariant._e3nn import paths_of, table_of
from ._coefficients import Coefficients
from ._dense import Features, is_readable, linear, linear_map, shapes_of
from ._origins import Origin
from ._radial import Network, network_of
from ._replacement import UnsupportedError
from ._tables import RadialFunction, Tabulation, convolve_tabulated
from ._tiles import Edges, Gather, Tiling, graph_of, recomputed

_PRODUCT = "e3nn.TensorProduct"
# From this many edges on, they are cut into tiles, and the backward pass computes the weights again
# instead of keeping them. Below, one tile for all edges is faster in evaluation.
_MANY_EDGES = 1 << 15
# The most bytes of a tile's weights, and the fewest for which even one tile is worth its overhead.
_TILE_BYTES, _LEAST_BYTES = 31 << 20, 2 << 20
# With a table there are no weights, and this many edges keep a tile's sums small enough.
_TABLE_TILE = 1 << 16


class Product(NamedTuple):
    """An e3nn tensor product, and its stored form in e3nn's layout and in the kernel's."""

    module: Any
    mul_ir: list[Tensor]
    ir_mul: list[Tensor]


class Radial(NamedTuple):
    """The weights are `network(inputs) * factor`, or `function` of an `origin` that is known."""

    network: Module
    inputs: Tensor
    factor: Tensor | None = None
    function: RadialFunction | None = None
    origin: Origin | None = None


def _stored_forms(module: Module) -> list[Tensor]:
    table = table_of(module)
    return [
        one for layout in ("mul_ir", "ir_mul") for one in TensorProduct(*table, layout).tensors()
    ]


class Interaction(Module):
    """The child module of a replaced layer that computes its convolution.

    Args:
        product: The layer's tensor product.
        embedding: The modules that make the edge embedding, if the layer is to have a table.
    """

    def __init__(self, product: Module, embedding: tuple[Module, ...] = ()) -> None:
        super().__init__()
        if class_of(product) != _PRODUCT:
            raise UnsupportedError(
                f"its tensor product is a {type(product).__name__} and not e3nn's, as when another "
                "library's kernel is enabled"
            )
        paths_of(product)  # It raises for what the kernel cannot express.
        self.coefficients, self.table = Coefficients(), Tabulation(embedding)

    @torch.jit.unused
    def product(self, module: Any) -> Any:
        """Return the `Product` of the layer's tensor product, or `None` if that must be called."""
        try:
            return self._product_of(module) if is_readable(module, _PRODUCT) else None
        except ValueError:  # The layer was given a product that the kernel cannot express.
            return None

    def _product_of(self, module: Module) -> Product | None:
        stored = self.coefficients.current(
            module, list(module.buffers()), partial(_stored_forms, module)
        )
        half = len(stored) // 2
        return Product(module, stored[:half], stored[half:]) if stored else None

    @torch.jit.unused
    def prepare_script(self, module: Any) -> None:
        """Let `scripted_product` give the coefficients of `module`, if it may be skipped."""
        # e3nn scripts a layer's children first. The result keeps the original's generated code.
        derived = self.coefficients.derived.target
        known = None if derived is None else derived.key
        is_known = known is not None and list(module.children()) == list(known.children())
        original = known if is_known else module
        is_usable = may_skip(module, _PRODUCT) and self.product(original) is not None
        self.coefficients.prepare_script(list(module.buffers()) if is_usable else [])

    @torch.jit.export
    def scripted_product(self) -> list[Tensor]:
        """Return the `mul_ir` of `product` under TorchScript, or an empty list."""
        stored: list[Tensor] = self.coefficients()
        return stored[: len(stored) // 2]

    def forward(
        self,
        product: list[Tensor],
        features: Tensor,
        attributes: Tensor,
        weights: Tensor,
        src: Tensor,
        dst: Tensor,
    ) -> Tensor:
        """Convolve rows in e3nn's layout. This is for TorchScript and `torch.compile`."""
        graph = graph_of(src, dst, features.size(0), features.size(0))
        out: Tensor = torch.ops.reduce.convolve(graph, product, features, attributes, weights)
        return out

    @torch.jit.export
    def tabulated(
        self,
        product: list[Tensor],
        features: Tensor,
        attributes: Tensor,
        spline: list[Tensor],
        src: Tensor,
        dst: Tensor,
    ) -> Tensor:
        """Do the same with a `spline` from the table."""
        graph = graph_of(src, dst, features.size(0), features.size(0))
        return convolve_tabulated(graph, product, features, attributes, spline)

    @torch.jit.unused
    def convolve(self, product: Any, features: Any, edges: Any, radial: Any, after: Any) -> Any:
        """Convolve `Features` in the kernel's layout, and apply any linear layer `after` that."""
        x = features.packed(shapes_of(product.module.irreps_in1))
        spline = []
        if radial.function is not None and radial.origin is not None:
            spline = self.table.spline(radial.function, radial.origin, x.dtype)
        network = None if spline else network_of(radial.network)
        count, width = edges.ids.size(1), product.module.weight_numel * x.element_size()
        may_tile = x.is_cpu and not (
            is_traced(x) or is_forward_mode_on() or torch.is_autocast_enabled("cpu")
        )
        if may_tile and spline and count > _TABLE_TILE:
            return _in_tiles(
                product, x, edges, _TABLE_TILE, spline[1:], partial(_by_table, spline[0]), after
            )
        if may_tile and network is not None and count * width >= _LEAST_BYTES:
            is_large = count > _MANY_EDGES
            # A training step makes several arrays like the weights. glibc maps each one above 32 MB
            # afresh, and those page faults would cost more than the tiles do.
            is_cut = is_large or (self.training and count * width > _TILE_BYTES)
            most = 1 << ((_TILE_BYTES // width).bit_length() - 1) if is_cut else _MANY_EDGES
            operands = [radial.inputs] if radial.factor is None else [radial.inputs, radial.factor]
            # Training differentiates the backward pass, whose graph would keep the weights anyway.
            recompute = is_large and not self.training
            return _in_tiles(
                product, x, edges, most, operands, partial(_by_network, network, recompute), after
            )
        graph = edges.graph(x.size(0))
        if spline:
            sums = convolve_tabulated(graph, product.ir_mul, x, edges.attributes, spline)
        else:
            weights = (
                _called(radial)
                if network is None
                else network.weights(radial.inputs, radial.factor)
            )
            sums = torch.ops.reduce.convolve(graph, product.ir_mul, x, edges.attributes, weights)
        out = Features.unpacked(sums, shapes_of(product.module.irreps_out))
        return out if after is None else linear(after, out)


def _called(radial: Radial) -> Tensor:
    weights: Tensor = radial.network(radial.inputs)
    return weights if radial.factor is None else weights * radial.factor


def _by_table(
    rows: Tensor,
    graph: list[Tensor],
    product: list[Tensor],
    x: Tensor,
    y: Tensor,
    *per_edge: Tensor,
) -> Tensor:
    return convolve_tabulated(graph, product, x, y, [rows, *per_edge])


def _by_network(
    network: Network,
    recompute: bool,
    graph: list[Tensor],
    product: list[Tensor],
    x: Tensor,
    y: Tensor,
    *per_edge: Tensor,
) -> Tensor:
    compute = partial(network.weights, *per_edge, is_round=True)
    with recomputed(compute) if recompute else nullcontext(compute()) as weights:
        out: Tensor = torch.ops.reduce.convolve(graph, product, x, y, weights)
    return out


def _in_tiles(
    product: Product,
    x: Tensor,
    edges: Edges,
    most: int,
    per_edge: list[Tensor],
    convolve: Callable[..., Tensor],
    after: Any,
) -> Features:
    """Convolve tile by tile. A linear layer `after` goes along, since its result is narrower."""
    tiling: Tiling = edges.tiling(most)
    apply = None if after is None else linear_map(after)
    shapes = shapes_of(product.module.irreps_out)
    out_shapes = shapes if apply is None else shapes_of(after.irreps_out)
    nodes, parts = len(x), []
    for tile, *operands in zip(
        tiling.tiles, *map(tiling.split, (edges.attributes, *per_edge)), strict=True
    ):
        x, rows = Gather.apply(x, tile.sources)
        sums = convolve(tile.graph, product.ir_mul, rows, *operands)
        parts.append(
            sums if apply is None else apply(Features.unpacked(sums, shapes)).packed(out_shapes)
        )
    # A node whose edges lie in two tiles has two rows.
    out = Features.unpacked(by_index(torch.cat(parts), tiling.destinations, nodes), out_shapes)
    return out if after is None or apply is not None else linear(after, out)
