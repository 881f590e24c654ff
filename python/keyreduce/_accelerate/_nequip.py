"""The adapter for NequIP. Its layers pass a dictionary along, and it deploys by `make_fx`."""

from typing import Any, NamedTuple

import torch
from nequip.data import AtomicDataDict as keys
from nequip.nn import ApplyFactor, InteractionBlock, SequentialGraphNetwork
from nequip.nn._tp_scatter_base import TensorProductScatter
from nequip.nn.embedding import BesselEdgeLengthEncoding, EdgeLengthNormalizer
from torch import Tensor
from torch.nn import Module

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
from ._replacement import Reference, Replacement, Report, random_for
from ._tables import RadialFunction


class _Step(NamedTuple):
    """What a block tells its scatter, in the place of the destinations."""

    edges: Edges
    # Only where the radial table is used.
    distances: Tensor | None


class Scatter(Replacement, TensorProductScatter):  # type: ignore[misc]
    """Gather, tensor product and scatter."""

    # NequIP imports the libraries named here before it loads a compiled model.
    _nequip_custom_ops_libs = ("keyreduce",)

    def forward(
        self, x: Tensor, edge_attr: Tensor, edge_weight: Tensor, edge_dst: Any, edge_src: Tensor
    ) -> Tensor:
        is_told = isinstance(edge_dst, _Step)
        step = edge_dst if is_told else _Step(edges_of(edge_src, edge_dst, x.shape[0]), None)
        if step.distances is not None:
            return self.fused.tabulated(step.edges, x, edge_attr, step.distances)  # type: ignore[no-any-return]
        return self.fused(step.edges, x, edge_attr, edge_weight)  # type: ignore[no-any-return]

    def derive_constants(self) -> None:
        self.fused.take_coefficients(self.tp)


class Block(Replacement, InteractionBlock):  # type: ignore[misc]
    """Runs the package's own block, but shows its radial network only the rows that are needed."""

    def forward(self, data: dict[str, Any]) -> dict[str, Any]:
        if keys.LMP_MLIAP_DATA_KEY in data:
            # The number of sources is known only once the block has fetched its ghost atoms.
            return InteractionBlock.forward(self, data)  # type: ignore[no-any-return]
        index, embedding = data[keys.EDGE_INDEX_KEY], data[keys.EDGE_EMBEDDING_KEY]
        step = self._step_of(data)
        data[keys.EDGE_INDEX_KEY] = step, index[1]
        needed = per_pair(step.edges, embedding) if step.distances is None else embedding[:0]
        data[keys.EDGE_EMBEDDING_KEY] = needed
        try:
            return InteractionBlock.forward(self, data)  # type: ignore[no-any-return]
        finally:
            data[keys.EDGE_INDEX_KEY], data[keys.EDGE_EMBEDDING_KEY] = index, embedding

    def _step_of(self, data: dict[str, Any]) -> _Step:
        fused, nodes = self.tp_scatter.fused, data[keys.NODE_FEATURES_KEY].shape[0]
        dst, src = data[keys.EDGE_INDEX_KEY]
        distances = species = None
        if fused.radial.is_started:
            distances, species = data[keys.EDGE_LENGTH_KEY].flatten(), data[keys.ATOM_TYPE_KEY]
            distances = distances if fused.radial.is_ready(distances, species.flatten()) else None
        edges = Edges([], None) if self.is_first else left_edges(data)
        if self.is_first or self.is_last:
            discard_edges(data)
        if distances is not None and species is not None and fused.radial.is_typed:
            return _Step(fused.typed_edges(src, dst, nodes, species.flatten()), distances)
        if not edges.graph:
            if distances is None and self._may_pair(data):
                edges = paired_edges_of(src, dst, nodes, data[keys.EDGE_VECTORS_KEY])
            else:
                edges = edges_of(src, dst, nodes)
            if not self.is_last:
                leave_edges(data, edges)
        return _Step(edges, distances)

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


def _is_symmetric(normalizer: Any) -> bool:
    if not normalizer._per_edge_type:
        return True
    cutoffs = normalizer._rmax_recip.view(normalizer.num_types, -1)
    return torch.equal(cutoffs, cutoffs.T)


class _Radial(RadialFunction):
    def __init__(self, embedding: list[Any], block: Any) -> None:
        super().__init__()
        normalizer = embedding[0]
        self.embedding, self.network = torch.nn.Sequential(*embedding), block.edge_mlp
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


def _example(block: Any) -> Tensor:
    def rows(count: int, key: str) -> Tensor:
        return random_for(block, count, block.irreps_in[key].dim)

    ids = torch.tensor([[0, 0, 1, 2], [1, 2, 1, 1]], device=block.linear_1.weight.device)
    data = {
        keys.POSITIONS_KEY: random_for(block, 3, 3),
        keys.ATOM_TYPE_KEY: torch.zeros_like(ids[0, :3]),
        keys.EDGE_INDEX_KEY: ids,
        **{key: rows(3, key) for key in (keys.NODE_FEATURES_KEY, keys.NODE_ATTRS_KEY)},
        **{key: rows(4, key) for key in (keys.EDGE_ATTRS_KEY, keys.EDGE_EMBEDDING_KEY)},
    }
    return block(data)[keys.NODE_FEATURES_KEY]  # type: ignore[no-any-return]


def replace_layers(root: Module, report: Report) -> None:
    """Replace the interaction blocks of every NequIP model within `root`."""
    for network in [one for one in root.modules() if isinstance(one, SequentialGraphNetwork)]:
        embedding, done = _embedding_of(network), []
        for block in [one for one in network.modules() if isinstance(one, InteractionBlock)]:
            if isinstance(block, Replacement):
                continue
            with report.fusing(block):
                report.replace(block.tp_scatter, Scatter, fused=FusedConvolution())
                try:
                    added = {"is_first": True, "is_last": True, "embedding": Reference(embedding)}
                    report.replace(block, Block, _example, **added)
                except BaseException:
                    block.tp_scatter.undo()
                    raise
                done.append(block)
                if report.tabulate and embedding is None:
                    report.note(block, "gets no table", "its edge embedding is not NequIP's own")
                elif report.tabulate and embedding is not None:
                    report.start_table(block.tp_scatter, _Radial(embedding, block))
        for block in done:
            block.is_first, block.is_last = block is done[0], block is done[-1]
