"""The adapter for NequIP. Its layers pass a dictionary along, and it deploys by `make_fx`."""

from typing import Any

import torch
from nequip.data import AtomicDataDict as keys
from nequip.nn import ApplyFactor, ConvNetLayer, InteractionBlock, SequentialGraphNetwork
from nequip.nn._tp_scatter_base import TensorProductScatter
from nequip.nn.embedding import BesselEdgeLengthEncoding, EdgeLengthNormalizer
from torch import Tensor
from torch.nn import Module

from . import _dense
from ._convolution import FusedConvolution
from ._edges import (
    Edges,
    discard_edges,
    edges_of,
    is_traced,
    leave_edges,
    left_edges,
    paired_edges_of,
    per_pair,
)
from ._replacement import Reference, Replacement, Report, UnsupportedError, random_for
from ._tables import RadialFunction


class Scatter(Replacement, TensorProductScatter):  # type: ignore[misc]
    """Gather, tensor product and scatter, for the calls that run the package's own block."""

    # NequIP imports the libraries named here before it loads a compiled model.
    _nequip_custom_ops_libs = ("keyreduce",)

    def forward(
        self, x: Tensor, edge_attr: Tensor, edge_weight: Tensor, edge_dst: Tensor, edge_src: Tensor
    ) -> Tensor:
        return self.fused(edges_of(edge_src, edge_dst, x.shape[0]), x, edge_attr, edge_weight)  # type: ignore[no-any-return]

    def derive_constants(self) -> None:
        self.fused.take_coefficients(self.tp)


class Block(Replacement, InteractionBlock):  # type: ignore[misc]
    """The whole block. Within it, features have the kernel's layout, with the channels last."""

    def forward(self, data: dict[str, Any]) -> dict[str, Any]:
        if _fetches_ghosts(self, data):
            return InteractionBlock.forward(self, data)  # type: ignore[no-any-return]
        data[keys.NODE_FEATURES_KEY] = _dense.rows_of(self.result_of(data))
        return data

    def result_of(self, data: dict[str, Any]) -> _dense.Blocks:
        """Return the new node features."""
        features = _dense.blocks_of(data[keys.NODE_FEATURES_KEY], self.linear_1.irreps_in)
        mixed = _dense.linear(self.linear_1, features)
        data[keys.NODE_FEATURES_KEY] = _dense.rows_of(mixed, "ir_mul")
        data = self.avg_num_neighbors_norm(data)
        messages = _dense.blocks_of(self._convolve(data), self.tp_scatter.tp.irreps_out, "ir_mul")
        out = _dense.linear(self.linear_2, _dense.regrouped(messages, self.linear_2.irreps_in))
        if self.sc is not None:
            attributes = data[keys.NODE_ATTRS_KEY]
            types = data[keys.ATOM_TYPE_KEY].flatten() if self.has_attributes_by_type else None
            species = _dense.species_of(attributes, types)
            skipped = _dense.self_connection(self.sc, features, attributes, species)
            out = [a + b for a, b in zip(out, skipped, strict=True)]
        return out

    def _convolve(self, data: dict[str, Any]) -> Tensor:
        fused, features = self.fused, data[keys.NODE_FEATURES_KEY]
        dst, src = data[keys.EDGE_INDEX_KEY]
        nodes, attributes = features.shape[0], data[keys.EDGE_ATTRS_KEY]
        distances = species = None
        if fused.radial.is_started:
            species = data[keys.ATOM_TYPE_KEY].flatten()
            distances = data[keys.EDGE_LENGTH_KEY].flatten()
            distances = distances if fused.radial.is_ready(distances, species) else None
        edges = Edges([], None) if self.is_first else left_edges(data)
        if self.is_first or self.is_last:
            discard_edges(data)
        if distances is not None and fused.radial.is_typed:
            edges = fused.typed_edges(src, dst, nodes, species)
        elif not edges.graph:
            if distances is None and self._may_pair(data):
                edges = paired_edges_of(src, dst, nodes, data[keys.EDGE_VECTORS_KEY])
            else:
                edges = edges_of(src, dst, nodes)
            if not self.is_last:
                leave_edges(data, edges)
        if distances is not None:
            return fused.tabulated(edges, features, attributes, distances)  # type: ignore[no-any-return]
        embedding = per_pair(edges, data[keys.EDGE_EMBEDDING_KEY])
        return fused(edges, features, attributes, _dense.radial_network(self.edge_mlp, embedding))  # type: ignore[no-any-return]

    def derive_constants(self) -> None:
        self.fused.take_coefficients(self.tp_scatter.tp, "ir_mul")

    def _may_pair(self, data: dict[str, Any]) -> bool:
        """Pairs need weights that are the same in both directions, and no gradients per edge."""
        embedding = self.embedding.target
        return (
            embedding is not None
            and not is_traced(data[keys.NODE_FEATURES_KEY])
            # NequIP adds the strain when it differentiates by positions, rather than by edges.
            and "_displacement" in data
            and _is_symmetric(embedding[0])
        )


class Layer(Replacement, ConvNetLayer):  # type: ignore[misc]
    """A block and its gate, with no change of layout between them."""

    def forward(self, data: dict[str, Any]) -> dict[str, Any]:
        if not _dense.is_unmodified(self.conv, "keyreduce", "Block") or _fetches_ghosts(
            self.conv, data
        ):
            return ConvNetLayer.forward(self, data)  # type: ignore[no-any-return]
        old = data[keys.NODE_FEATURES_KEY]
        new = _dense.gate(self.equivariant_nonlin, self.conv.result_of(data))
        data[keys.NODE_FEATURES_KEY] = old + new if self.resnet else new
        return data


def _fetches_ghosts(block: Any, data: dict[str, Any]) -> bool:
    """Under LAMMPS, the number of sources is known only once the block has its ghost atoms."""
    is_idle = _dense.is_unmodified(block.ghost_exchange, "nequip", "NoOpGhostExchangeModule")
    return keys.LMP_MLIAP_DATA_KEY in data or not is_idle


def _has_attributes_by_type(network: Any) -> bool:
    """Return whether the node attributes are an embedding of the atom type, and nothing else."""
    first, *others = network
    return (
        _dense.is_unmodified(first, "nequip", "NodeTypeEmbed")
        and not first.categorical_graph_field_embed_modules
        and all(type(one).__module__.startswith("nequip.") for one in others)
        and all(getattr(one, "out_field", None) != keys.NODE_ATTRS_KEY for one in others)
    )


def _is_symmetric(normalizer: Any) -> bool:
    if not normalizer._per_edge_type:
        return True
    cutoffs = normalizer._rmax_recip.view(normalizer.num_types, -1)
    return torch.equal(cutoffs, cutoffs.T)


class _Radial(RadialFunction):
    def __init__(self, embedding: list[Any], block: Any) -> None:
        super().__init__()
        normalizer = embedding[0]
        self.embedding: Any = torch.nn.Sequential(*embedding)
        self.network = block.edge_mlp
        self.species = normalizer.num_types if normalizer._per_edge_type else 0

    @property
    def cutoff(self) -> float:  # type: ignore[override]
        return 1 / float(self.embedding[0]._rmax_recip.min())

    @property
    def is_symmetric(self) -> bool:  # type: ignore[override]
        return _is_symmetric(self.embedding[0])

    def forward(self, distances: Tensor, pairs: Tensor) -> Tensor:
        # This is a copy of the model's modules, so its type can be changed.
        self.embedding[1]._output_dtype = distances.dtype
        data = {
            keys.EDGE_VECTORS_KEY: torch.nn.functional.pad(distances.unsqueeze(1), (0, 2)),
            keys.EDGE_LENGTH_KEY: distances,
            keys.EDGE_TYPE_KEY: pairs.flip(0),
        }
        return self.network(self.embedding(data)[keys.EDGE_EMBEDDING_KEY])  # type: ignore[no-any-return]


def _embedding_of(network: Any) -> list[Any] | None:
    """Return the modules that make the edge embedding from the length, if they are NequIP's own."""
    writers = [
        module
        for module in network
        if isinstance(module, EdgeLengthNormalizer)
        or getattr(module, "edge_invariant_field", None) == keys.EDGE_EMBEDDING_KEY
        or getattr(module, "out_field", None) == keys.EDGE_EMBEDDING_KEY
    ]
    is_standard = list(map(type, writers)) == [
        EdgeLengthNormalizer,
        BesselEdgeLengthEncoding,
        ApplyFactor,
    ]
    is_known = all(type(module).__module__.startswith("nequip.") for module in network)
    return writers if is_standard and is_known else None


def _example(module: Any) -> Tensor:
    block = getattr(module, "conv", module)

    def rows(count: int, key: str) -> Tensor:
        return random_for(block, count, block.irreps_in[key].dim)

    ids = torch.tensor([[0, 0, 1, 2], [1, 2, 1, 1]], device=block.linear_1.weight.device)
    data = {
        keys.POSITIONS_KEY: random_for(block, 3, 3),
        keys.ATOM_TYPE_KEY: torch.zeros_like(ids[0, :3]),
        keys.NODE_ATTRS_KEY: rows(1, keys.NODE_ATTRS_KEY).expand(3, -1),
        keys.NODE_FEATURES_KEY: rows(3, keys.NODE_FEATURES_KEY),
        keys.EDGE_INDEX_KEY: ids,
        **{key: rows(4, key) for key in (keys.EDGE_ATTRS_KEY, keys.EDGE_EMBEDDING_KEY)},
    }
    return module(data)[keys.NODE_FEATURES_KEY]  # type: ignore[no-any-return]


def replace_layers(root: Module, report: Report) -> None:
    """Replace the interaction blocks of every NequIP model within `root`."""
    for network in [one for one in root.modules() if isinstance(one, SequentialGraphNetwork)]:
        embedding, done = _embedding_of(network), []
        for block in [one for one in network.modules() if isinstance(one, InteractionBlock)]:
            if isinstance(block, Replacement):
                continue
            with report.fusing(block):
                added = {
                    "fused": FusedConvolution(),
                    "embedding": Reference(embedding),
                    "has_attributes_by_type": _has_attributes_by_type(network),
                }
                if type(block.tp_scatter) is not TensorProductScatter:
                    raise UnsupportedError("another library's kernel is enabled in it")
                report.replace(block, Block, _example, is_first=True, is_last=True, **added)
                report.replace(block.tp_scatter, Scatter, fused=FusedConvolution())
                done.append(block)
        for layer in network:
            if type(layer) is ConvNetLayer and layer.conv in done:
                with report.fusing(layer):
                    report.replace(layer, Layer, _example)
        for block in done:
            block.is_first, block.is_last = block is done[0], block is done[-1]
            if report.tabulate and embedding is None:
                report.note(block, "gets no table", "its edge embedding is not NequIP's own")
            elif report.tabulate and embedding is not None:
                report.start_table(block, _Radial(embedding, block))
