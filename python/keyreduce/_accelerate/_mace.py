"""The adapter for MACE's interaction blocks. MACE deploys by TorchScript.

`edge_index[0]` holds the sources. The blocks get their inputs as arguments, and have no dictionary
through which to share a graph. In Python they share it through the model's call instead.
"""

from contextvars import ContextVar
from types import FunctionType
from typing import Any

import torch
from e3nn.o3 import TensorProduct
from mace import modules as stock
from mace.modules.symmetric_contraction import SymmetricContraction
from torch import Tensor
from torch.nn import Module

from .._reductions import by_index
from . import _dense
from ._convolution import FusedConvolution
from ._edges import Edges, edges_of, is_traced, paired_edges_of, per_pair
from ._mace_contraction import one_hot_species, replace_contraction
from ._replacement import Replacement, Report, UnsupportedError, random_for
from ._tables import RadialFunction

# During a call of a model: its input if edges may be paired, and the edges once they are built.
_STEP: ContextVar[dict[str, Any] | None] = ContextVar("keyreduce_mace_step", default=None)
_EMBED = stock.RadialEmbeddingBlock.forward


def _shared_edges(edge_index: Tensor, nodes: int, uses_table: bool) -> Edges:
    if not torch.jit.is_scripting():
        step = None if torch.compiler.is_compiling() else _STEP.get()
        if step is not None:
            if "edges" not in step:
                if "data" in step and not uses_table and not is_traced(edge_index):
                    step["edges"] = paired_edges_of(
                        edge_index[0], edge_index[1], nodes, step["data"]["shifts"]
                    )
                else:
                    step["edges"] = edges_of(edge_index[0], edge_index[1], nodes)
            return step["edges"]  # type: ignore[no-any-return]
    return edges_of(edge_index[0], edge_index[1], nodes)


class _Model(Replacement):
    """Lets the blocks of one call share their edges."""

    def __call__(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        call = Module.__call__
        if torch.compiler.is_compiling():
            return call(self, data, *args, **kwargs)
        # These arguments ask for gradients per edge. They come after `training` and five others.
        flags = ("compute_edge_forces", "compute_atomic_stresses", "lammps_mliap")
        per_edge = any(args[6:]) or any(map(kwargs.get, flags))
        may_pair = self.may_pair and not per_edge and not data["shifts"].requires_grad  # type: ignore[attr-defined]
        token = _STEP.set({"data": data} if may_pair else {})
        try:
            return call(self, data, *args, **kwargs)
        finally:
            _STEP.reset(token)


# The package tells its models apart by the names of their classes.
class MACE(_Model, stock.MACE):  # type: ignore[misc]
    pass


class ScaleShiftMACE(_Model, stock.ScaleShiftMACE):  # type: ignore[misc]
    pass


class RadialEmbedding(Replacement, stock.RadialEmbeddingBlock):  # type: ignore[misc]
    """Hands the lengths to blocks with a table, as a last column of their argument `cutoff`."""

    # TorchScript knows a method by its function's name, so this is a copy under another name.
    stock_forward = FunctionType(_EMBED.__code__, _EMBED.__globals__, "stock_forward")

    def forward(
        self, edge_lengths: Tensor, node_attrs: Tensor, edge_index: Tensor, atomic_numbers: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        features, cutoff = self.stock_forward(edge_lengths, node_attrs, edge_index, atomic_numbers)
        return features, edge_lengths if cutoff is None else torch.cat([cutoff, edge_lengths], 1)


class _Interaction(Replacement):
    """The four blocks whose radial network sees only the edge embedding."""

    def forward(
        self: Any,
        node_attrs: Tensor,
        node_feats: Tensor,
        edge_attrs: Tensor,
        edge_feats: Tensor,
        edge_index: Tensor,
        cutoff: Tensor | None = None,
        lammps_class: Any | None = None,
        lammps_natoms: tuple[int, int] = (0, 0),
        first_layer: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        real_atoms = lammps_natoms[0] if lammps_class is not None else None
        distances: Tensor | None = None
        if self.gets_distances and cutoff is not None:
            distances = cutoff[:, -1]
            cutoff = cutoff[:, :1] if cutoff.shape[1] > 1 else None
        features = self.handle_lammps(
            self.linear_up(node_feats), lammps_class, lammps_natoms, first_layer
        )
        nodes = features.shape[0]

        # Under LAMMPS, `node_attrs` can lack the ghost atoms.
        needs_species = self.fused.radial.is_typed and real_atoms is None
        species = node_attrs.argmax(1) if needs_species else None
        if distances is not None and self.fused.radial.is_ready(distances, species):
            if species is None:
                edges = _shared_edges(edge_index, nodes, True)
            else:
                edges = self.fused.typed_edges(edge_index[0], edge_index[1], nodes, species)
            messages = self.fused.tabulated(edges, features, edge_attrs, distances)
        else:
            edges = _shared_edges(edge_index, nodes, False)
            if torch.jit.is_scripting():
                weights = self.conv_tp_weights(per_pair(edges, edge_feats))
            else:
                weights = _dense.radial_network(self.conv_tp_weights, per_pair(edges, edge_feats))
            weights = weights if cutoff is None else weights * per_pair(edges, cutoff)
            messages = self.fused(edges, features, edge_attrs, weights)
        messages = self.linear(self.truncate_ghosts(messages, real_atoms))

        if hasattr(self, "density_fn"):
            shares = self.density_fn(edge_feats).square().tanh()
            density = by_index(shares if cutoff is None else shares * cutoff, edge_index[1], nodes)
            messages = messages / (self.truncate_ghosts(density, real_atoms) + 1)
        else:
            messages = messages / self.avg_num_neighbors
        if self.is_residual:
            skipped = self.truncate_ghosts(self._skip(node_feats, node_attrs), real_atoms)
            return self.reshape(messages), skipped
        messages = self._skip(messages, self.truncate_ghosts(node_attrs, real_atoms))
        return self.reshape(messages), None

    def _skip(self: Any, features: Tensor, attributes: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            species = None if is_traced(attributes) else one_hot_species(attributes)
            present = _dense.species_of(attributes, species)
            if present is not None:
                blocks = _dense.blocks_of(features, self.skip_tp.irreps_in1)
                return _dense.rows_of(
                    _dense.self_connection(self.skip_tp, blocks, attributes, present)
                )
        return self.skip_tp(features, attributes)  # type: ignore[no-any-return]

    @torch.jit.unused
    def derive_constants(self: Any) -> None:
        self.fused.take_coefficients(self.conv_tp)
        self.fused.to(self.linear.weight.device)


class Interaction(_Interaction, stock.RealAgnosticInteractionBlock):  # type: ignore[misc]
    is_residual: torch.jit.Final[bool] = False


class ResidualInteraction(_Interaction, stock.RealAgnosticResidualInteractionBlock):  # type: ignore[misc]
    is_residual: torch.jit.Final[bool] = True


class DensityInteraction(_Interaction, stock.RealAgnosticDensityInteractionBlock):  # type: ignore[misc]
    is_residual: torch.jit.Final[bool] = False


class DensityResidualInteraction(_Interaction, stock.RealAgnosticDensityResidualInteractionBlock):  # type: ignore[misc]
    is_residual: torch.jit.Final[bool] = True


class FusedProduct(Replacement, TensorProduct):  # type: ignore[misc]
    """For the other blocks: a `conv_tp` as MACE calls it where the block has `conv_fusion`."""

    def forward(self, x: Tensor, y: Tensor, weight: Tensor, edge_index: Tensor) -> Tensor:
        return self.fused(_shared_edges(edge_index, x.shape[0], False), x, y, weight)  # type: ignore[no-any-return]

    @torch.jit.unused
    def derive_constants(self) -> None:
        # The probe needs the module's own `forward`.
        self.__class__ = TensorProduct
        try:
            self.fused.take_coefficients(self)
        finally:
            self.__class__ = FusedProduct


class AttentionInteraction(Replacement, stock.RealAgnosticAttResidualInteractionBlock):  # type: ignore[misc]
    pass


class NonLinearInteraction(Replacement, stock.RealAgnosticResidualNonLinearInteractionBlock):  # type: ignore[misc]
    pass


_BLOCKS: dict[type, Any] = {
    kind.__bases__[-1]: kind
    for kind in (*_Interaction.__subclasses__(), AttentionInteraction, NonLinearInteraction)
}
_MODELS = {kind.__bases__[-1]: kind for kind in _Model.__subclasses__()}


class _Radial(RadialFunction):
    def __init__(self, model: Any, block: Any) -> None:
        super().__init__()
        self.embedding, self.network = model.radial_embedding, block.conv_tp_weights
        self.register_buffer("atomic_numbers", model.atomic_numbers)
        # A distance transform reads the covalent radii of the two elements.
        is_typed = hasattr(self.embedding, "distance_transform")
        self.species = len(model.atomic_numbers) if is_typed else 0

    @property
    def cutoff(self) -> float:  # type: ignore[override]
        return float(self.embedding.cutoff_fn.r_max)

    def forward(self, distances: Tensor, pairs: Tensor) -> Tensor:
        one_hot = torch.eye(len(self.get_buffer("atomic_numbers")))
        features, cutoff = self.embedding.stock_forward(
            distances.unsqueeze(1), one_hot, pairs, self.atomic_numbers
        )
        return self.network(features) * (1 if cutoff is None else cutoff)  # type: ignore[no-any-return]


def _example(block: Any) -> Tensor:
    ids = torch.tensor([[0, 0, 1, 2], [1, 2, 1, 1]], device=block.linear_up.weight.device)
    results = block(
        node_attrs=torch.eye(1, block.node_attrs_irreps.dim)
        .to(block.linear_up.weight)
        .expand(3, -1),
        node_feats=random_for(block, 3, block.node_feats_irreps.dim),
        edge_attrs=random_for(block, 4, block.edge_attrs_irreps.dim),
        edge_feats=random_for(block, 4, block.edge_feats_irreps.dim),
        edge_index=ids,
        cutoff=random_for(block, 4, 1).abs(),
    )
    return torch.cat([result.flatten() for result in results if result is not None])


def _replace_block(block: Any, report: Report) -> None:
    kind = _BLOCKS.get(type(block))
    if kind is None:
        raise UnsupportedError("this kind of interaction block is not known")
    if hasattr(block, "conv_fusion") or type(block.conv_tp) is not TensorProduct:
        raise UnsupportedError("another library's kernel is enabled in it")
    if issubclass(kind, _Interaction):
        report.replace(block, kind, _example, fused=FusedConvolution(), gets_distances=False)
    else:
        report.replace(block.conv_tp, FusedProduct, fused=FusedConvolution())
        report.replace(block, kind, conv_fusion=True)


def replace_layers(root: Module, report: Report) -> None:
    """Replace the interaction blocks and the contractions of every MACE model within `root`."""
    for module in list(root.modules()):
        if isinstance(module, (stock.InteractionBlock, SymmetricContraction)):
            with report.fusing(module):
                is_block = isinstance(module, stock.InteractionBlock)
                (_replace_block if is_block else replace_contraction)(module, report)
    tabulated = set()
    models: list[Any] = [one for one in root.modules() if type(one) in _MODELS]
    for model in models:
        is_standard = type(model.radial_embedding) is stock.RadialEmbeddingBlock and all(
            isinstance(block, _Interaction) for block in model.interactions
        )
        report.replace(model, _MODELS[type(model)], may_pair=is_standard)
        if report.tabulate and is_standard:
            report.replace(model.radial_embedding, RadialEmbedding)
            for block in model.interactions:
                block.gets_distances = True
                report.start_table(block, _Radial(model, block))
                tabulated.add(block)
    for block in root.modules():
        if report.tabulate and type(block) in _BLOCKS.values() and block not in tabulated:
            reason = (
                "tables need a MACE or ScaleShiftMACE whose radial networks see only the distance"
            )
            report.note(block, "gets no table", reason)
