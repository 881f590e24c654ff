"""NequIP. Its layers pass a dictionary along, and it deploys by `make_fx`.

Row 1 of its edge index holds the sources.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._guard import class_of, is_plain
from . import _dense
from ._dense import Features
from ._interaction import Interaction, Radial
from ._origins import Origin, note_origin, origin_of
from ._replacement import LayerReplacer, Replacement, instances_of, random_for
from ._self_connection import self_connection
from ._tables import RadialFunction
from ._tiles import Edges

_FEATURES, _EMBEDDING = "node_features", "edge_embedding"


class _Function(RadialFunction):
    """Its modules are those of the embedding, and the network.

    The embedding takes an edge's length as a share of the cutoff. One table of that share therefore
    serves all pairs of elements, also where each has a cutoff of its own.
    """

    def breaks(self) -> list[float]:
        return [1.0]

    def inputs(self, distances: Tensor, pair: tuple[int, int]) -> tuple[Tensor, None]:
        encoding = self.modules[0]
        encoding._output_dtype = distances.dtype
        data = {encoding.norm_length_field: distances.unsqueeze(1)}
        for module in self.modules[:-1]:
            data = module.stock_forward(data)
        return data[_EMBEDDING], None


class Encoding(Replacement, replaces=("nequip.BesselEdgeLengthEncoding",)):
    """Tells layers with a table what the embedding was made from."""

    def forward(self: Any, data: dict[str, Any]) -> dict[str, Any]:
        data = self.stock_forward(data)
        note_origin(data[self.edge_invariant_field], Origin((self,), data[self.norm_length_field]))
        return data


class Factor(Replacement, replaces=("nequip.ApplyFactor",)):
    """Passes on what the embedding was made from."""

    def forward(self: Any, data: dict[str, Any]) -> dict[str, Any]:
        origin = origin_of(data[self.in_field])
        data = self.stock_forward(data)
        if origin is not None:
            note_origin(data[self.out_field], origin._replace(modules=(*origin.modules, self)))
        return data


class Scatter(Replacement, replaces=("nequip.TensorProductScatter",)):
    """Gather, tensor product and scatter, for the calls that run the package's own block."""

    is_fused = True
    # NequIP imports the libraries named here before it loads a compiled model.
    _nequip_custom_ops_libs = ("keyreduce",)

    @staticmethod
    def additions(layer: Any, **options: Any) -> dict[str, Any]:
        return {"fused": Interaction(layer.tp, **options)}

    @staticmethod
    def example(layer: Any) -> Tensor:
        widths = layer.tp.irreps_in1.dim, layer.tp.irreps_in2.dim, layer.tp.weight_numel
        x, y, w = (random_for(layer, *shape) for shape in zip((3, 4, 4), widths, strict=True))
        return layer(x, y, w, *_example_index(x))

    def read_coefficients(self: Any) -> None:
        self.fused.product(self.tp)

    def forward(
        self: Any,
        x: Tensor,
        edge_attr: Tensor,
        edge_weight: Tensor,
        edge_dst: Tensor,
        edge_src: Tensor,
    ) -> Tensor:
        product = self.fused.product(self.tp)
        if product is None:
            return self.stock_forward(x, edge_attr, edge_weight, edge_dst, edge_src)
        return self.fused(product.mul_ir, x, edge_attr, edge_weight, edge_src, edge_dst)


class Block(Replacement, replaces=("nequip.InteractionBlock",)):
    """The whole block, in the kernel's layout."""

    @staticmethod
    def example(layer: Any) -> Tensor:
        return layer(_example_for(layer))[_FEATURES]

    def forward(self, data: dict[str, Any]) -> dict[str, Any]:
        out = _result_of(self, data)
        if out is None:
            return self.stock_forward(data)
        data[_FEATURES] = out.rows()
        return data


class Layer(Replacement, replaces=("nequip.ConvNetLayer",)):
    """A block and its gate, with no change of layout between them."""

    example = staticmethod(Block.example)

    def forward(self: Any, data: dict[str, Any]) -> dict[str, Any]:
        old = data[_FEATURES]
        is_ours = is_plain(self.conv, "nequip.InteractionBlock") and isinstance(self.conv, Block)
        out = _result_of(self.conv, data) if is_ours else None
        if out is None:
            return self.stock_forward(data)
        new = _dense.gate(self.equivariant_nonlin, out)
        data[_FEATURES] = old + new if self.resnet else new
        return data


def _result_of(block: Any, data: dict[str, Any]) -> Features | None:
    """Return the block's new node features, or `None` if its own `forward` must run."""
    scatter = block.tp_scatter
    # Earlier versions have no module for these two. Each of them is handed the whole dictionary.
    exchange, norm = (
        getattr(block, name, None) for name in ("ghost_exchange", "avg_num_neighbors_norm")
    )
    if (
        torch.compiler.is_dynamo_compiling()
        # Under LAMMPS, the number of sources is known only once the block has its ghost atoms.
        or "lmp_mliap_data" in data
        or not (exchange is None or is_plain(exchange, "nequip.NoOpGhostExchangeModule"))
        or not (norm is None or is_plain(norm, "nequip.AvgNumNeighborsNorm"))
        or not is_plain(scatter, "nequip.TensorProductScatter")
        or not hasattr(scatter, "fused")
        or (product := scatter.fused.product(scatter.tp)) is None
    ):
        return None
    x = Features(data[_FEATURES])
    skipped = None if block.sc is None else self_connection(block.sc, x, data["node_attrs"])
    x = _dense.linear(block.linear_1, x)
    if norm is not None:
        # It multiplies each row by a number, which a column of ones reveals.
        data[_FEATURES] = torch.ones_like(data[_FEATURES][:, :1])
        x = x.scaled(norm(data)[_FEATURES])
    elif block.scatter_norm_factor is not None:
        x = x.scaled(block.scatter_norm_factor)
    embedding, modules = data[_EMBEDDING], scatter.fused.table.embedding.target
    function = _Function(*modules, block.edge_mlp) if modules else None
    radial = Radial(block.edge_mlp, embedding, None, function, origin_of(embedding))
    edges = Edges(data["edge_index"], 1, data["edge_attrs"])
    out: Features = scatter.fused.convolve(product, x, edges, radial, block.linear_2)
    return out if skipped is None else out + skipped


def _example_index(like: Tensor) -> Tensor:
    return torch.tensor([[0, 0, 1, 2], [1, 2, 1, 1]], device=like.device)


def _example_for(layer: Any) -> dict[str, Tensor]:
    """Return a small input for a block or a layer."""

    def rows(count: int, key: str) -> Tensor:
        return random_for(layer, count, layer.irreps_in[key].dim)

    index = _example_index(positions := random_for(layer, 3, 3))
    return {
        "pos": positions,
        "atom_types": torch.zeros_like(index[0, :3]),
        "node_attrs": rows(1, "node_attrs").expand(3, -1),
        _FEATURES: rows(3, _FEATURES),
        "edge_index": index,
        **{key: rows(4, key) for key in ("edge_attrs", _EMBEDDING)},
    }


def _embedding_of(network: Module) -> tuple[Module, ...]:
    """Return the modules that make the edge embedding from the length, in their order."""
    encodings = instances_of(network, "nequip.BesselEdgeLengthEncoding")
    encodings = [one for one in encodings if one.edge_invariant_field == _EMBEDDING]
    factors = [
        one for one in instances_of(network, "nequip.ApplyFactor") if one.out_field == _EMBEDDING
    ]
    return (*encodings, *factors) if len(encodings) == 1 else ()


def replace_layers(root: Module, replacer: LayerReplacer, tabulate: bool) -> None:
    """Replace the layers of every NequIP model within `root`."""
    embedding_of: dict[Module, tuple[Module, ...]] = {}
    for network in instances_of(root, "nequip.SequentialGraphNetwork") if tabulate else ():
        embedding = _embedding_of(network)
        # Allegro has such an embedding, but none of these blocks.
        has_blocks = instances_of(network, "nequip.TensorProductScatter")
        if embedding and has_blocks and all(map(replacer.replace, embedding)):
            embedding_of |= dict.fromkeys(network.modules(), embedding)
    for layer in instances_of(root, "nequip.TensorProductScatter"):
        is_replaced = replacer.replace(layer, embedding=embedding_of.get(layer, ()))
        if is_replaced and tabulate and layer not in embedding_of:
            replacer.note(layer, "gets no table", "its edge embedding is not NequIP's own")
    for block in instances_of(root, "nequip.InteractionBlock"):
        if isinstance(getattr(block, "tp_scatter", None), Replacement):
            replacer.replace(block)
    for layer in instances_of(root, "nequip.ConvNetLayer"):
        if class_of(layer) == "nequip.ConvNetLayer" and isinstance(layer.conv, Replacement):
            replacer.replace(layer)
