"""MACE's interaction blocks, which get their inputs as arguments. MACE deploys by TorchScript.

Row 0 of its edge index holds the sources. One class serves all six kinds of block, and tells them
apart by the children that they have.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._guard import class_of, is_plain, is_unmodified
from .._reductions import by_index
from . import _dense
from ._dense import Features
from ._interaction import Interaction, Radial
from ._mace_contraction import one_hot_species
from ._origins import Origin, note_origin, origin_of
from ._replacement import LayerReplacer, Replacement, UnsupportedError, instances_of, random_for
from ._self_connection import self_connection
from ._tables import RadialFunction
from ._tiles import Edges

_KINDS = "", "Residual", "Density", "DensityResidual", "AttResidual", "ResidualNonLinear"
# In a table, an element is its atomic number, plus this many times its column of the attributes.
_NUMBERS = 128


class _Function(RadialFunction):
    """Its modules are the embedding, any embeddings of an edge's two species, and the network."""

    def __init__(self, embedding: Any, block: Any) -> None:
        is_by_species = hasattr(block, "source_embedding")
        by_species = (block.source_embedding, block.target_embedding) if is_by_species else ()
        super().__init__(embedding, *by_species, block.conv_tp_weights)
        self.species = block.node_attrs_irreps.dim
        # These transforms read the sum of the two covalent radii.
        transform = getattr(embedding, "distance_transform", None)
        self.is_symmetric = not is_by_species and (
            transform is None
            or class_of(transform) in ("mace.AgnesiTransform", "mace.SoftTransform")
        )

    def breaks(self) -> list[float]:
        return [float(self.modules[0].cutoff_fn.r_max)]

    def inputs(self, distances: Tensor, pair: tuple[int, int]) -> tuple[Tensor, Tensor | None]:
        embedding, *by_species, _ = self.modules
        ends, index = torch.tensor(pair), torch.tensor([[0], [1]]).expand(2, len(distances))
        out = embedding.stock_forward(distances.unsqueeze(1), torch.eye(2), index, ends % _NUMBERS)
        features, cutoff = (out, None) if isinstance(out, Tensor) else out
        one_hot = torch.eye(self.species, dtype=distances.dtype)[ends // _NUMBERS]
        rows = [
            module(one_hot)[end].expand(len(distances), -1) for end, module in enumerate(by_species)
        ]
        return torch.cat([features, *rows], 1), cutoff


class Embedding(Replacement, replaces=("mace.RadialEmbeddingBlock",)):
    """Tells blocks with a table what the embedding was made from."""

    # Earlier versions return the features alone, and TorchScript must infer which it is.
    # ruff: noqa: ANN202
    def forward(  # type: ignore[no-untyped-def]
        self, edge_lengths: Tensor, node_attrs: Tensor, edge_index: Tensor, atomic_numbers: Tensor
    ):
        out = self.stock_forward(edge_lengths, node_attrs, edge_index, atomic_numbers)
        elements = atomic_numbers[node_attrs.argmax(1)].long()[edge_index]
        if not torch.jit.is_scripting():
            features, cutoff = (out, None) if isinstance(out, Tensor) else out
            is_typed = hasattr(self, "distance_transform")
            origin = Origin((self,), edge_lengths, elements if is_typed else None)  # type: ignore[arg-type]
            note_origin(features, origin, cutoff)
            return out
        if isinstance(out, Tensor):
            return out
        else:
            # TorchScript can only compare values, and a block has no other argument to spare. So
            # the cutoff gains columns for the length, the two elements and a copy of the features.
            features, cutoff = out
            factor = torch.ones_like(edge_lengths) if cutoff is None else cutoff
            return features, torch.cat([factor, edge_lengths, elements.t().to(factor), features], 1)


class Block(Replacement, replaces=tuple(f"mace.RealAgnostic{k}InteractionBlock" for k in _KINDS)):
    """An interaction block."""

    is_fused = True

    @staticmethod
    def additions(layer: Any, **options: Any) -> dict[str, Any]:
        if hasattr(layer, "conv_fusion"):
            raise UnsupportedError("another library's kernel is enabled in it")
        return {
            "fused": Interaction(layer.conv_tp, **options),
            "is_residual": "Residual" in type(layer).__name__,
            # For TorchScript, which cannot ask the embedding.
            "table_has_elements": False,
        }

    @staticmethod
    def example(layer: Any) -> Tensor:
        features = random_for(layer, 3, layer.node_feats_irreps.dim)
        inputs = {
            "node_attrs": torch.eye(1, layer.node_attrs_irreps.dim).to(features).expand(3, -1),
            "node_feats": features,
            "edge_attrs": random_for(layer, 4, layer.edge_attrs_irreps.dim),
            "edge_feats": random_for(layer, 4, layer.edge_feats_irreps.dim),
            "edge_index": torch.tensor([[0, 0, 1, 2], [1, 2, 1, 1]], device=features.device),
            "cutoff": random_for(layer, 4, 1).abs(),
        }
        results = layer(**_accepted_by(layer, inputs))
        return torch.cat([result.flatten() for result in results if result is not None])

    def read_coefficients(self: Any) -> None:
        self.fused.product(self.conv_tp)

    def __prepare_scriptable__(self: Any) -> Any:
        self.fused.prepare_script(self.conv_tp)
        for embedding in self.fused.table.embedding.target:
            self.table_has_elements = hasattr(embedding, "distance_transform")
            if not hasattr(self, "source_embedding"):
                self.fused.table.prepare_script(_Function(embedding, self), self.table_has_elements)
        return self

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
        if torch.jit.is_scripting():
            product = self.fused.scripted_product()
        else:
            whole = self.fused.product(self.conv_tp)
            if whole is None or lammps_class is not None:
                inputs = node_attrs, node_feats, edge_attrs, edge_feats, edge_index
                return _stock_result(self, inputs, cutoff, lammps_class, lammps_natoms, first_layer)
            if not torch.compiler.is_dynamo_compiling():
                edges = Edges(edge_index, 0, edge_attrs)
                return _result_of(self, whole, node_attrs, node_feats, edge_feats, edges, cutoff)
            product = whole.mul_ir

        # What follows calls all the dense layers. It is for TorchScript and `torch.compile`.
        src, dst, x = edge_index[0], edge_index[1], self.linear_up(node_feats)
        spline: list[Tensor] = []
        if torch.jit.is_scripting() and cutoff is not None and cutoff.size(1) > 1:
            if len(product) > 0 and torch.equal(cutoff[:, 4:], edge_feats):
                elements = cutoff[:, 2:4].t().long() if self.table_has_elements else None
                spline = self.fused.table(cutoff[:, 1], elements, x)
            cutoff = cutoff[:, :1]
        inputs = self._radial_inputs(node_attrs, node_feats, edge_feats, edge_index)
        if len(spline) > 0:
            sums = self.fused.tabulated(product, x, edge_attrs, spline, src, dst)
        else:
            weights = self.conv_tp_weights(inputs)
            weights = weights if cutoff is None else weights * cutoff
            if len(product) > 0:
                sums = self.fused(product, x, edge_attrs, weights, src, dst)
            else:
                sums = by_index(self.conv_tp(x[src], edge_attrs, weights), dst, x.size(0))
        scale = self._scale(inputs, cutoff, dst, x.size(0))
        if hasattr(self, "linear_res"):
            out = self.equivariant_nonlin(self.linear_1(sums) * scale + self.linear_res(x))
            return self.reshape(self.linear_2(out)), self.skip_tp(node_feats)
        elif hasattr(self, "skip_linear"):
            return self.reshape(self.linear(sums) * scale), self.skip_linear(node_feats)
        elif self.is_residual:
            return self.reshape(self.linear(sums) * scale), self.skip_tp(node_feats, node_attrs)
        else:
            return self.reshape(self.skip_tp(self.linear(sums) * scale, node_attrs)), None

    def _radial_inputs(
        self: Any, node_attrs: Tensor, node_feats: Tensor, edge_feats: Tensor, index: Tensor
    ) -> Tensor:
        """Return the input of the radial network, which in two kinds of block sees the nodes."""
        if hasattr(self, "source_embedding"):
            sources, targets = self.source_embedding(node_attrs), self.target_embedding(node_attrs)
            return torch.cat([edge_feats, sources[index[0]], targets[index[1]]], 1)
        elif hasattr(self, "linear_down"):
            nodes = self.linear_down(node_feats)
            return torch.cat([edge_feats, nodes[index[0]], nodes[index[1]]], 1)
        else:
            return edge_feats

    def _scale(self: Any, inputs: Tensor, cutoff: Tensor | None, dst: Tensor, nodes: int) -> Tensor:
        """Return 1 over the number of neighbours, which is an average or each node's density."""
        if hasattr(self, "density_fn"):
            shares = self.density_fn(inputs).square().tanh()
            density = by_index(shares if cutoff is None else shares * cutoff, dst, nodes)
            if hasattr(self, "beta"):
                return 1 / (density * self.beta + self.alpha)
            else:
                return 1 / (density + 1)
        else:
            return inputs.new_ones([1]) / self.avg_num_neighbors


def _accepted_by(block: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those `arguments` that this version of MACE has."""
    names = inspect.signature(getattr(block, "stock_class", type(block)).forward).parameters
    return {name: value for name, value in arguments.items() if name in names}


def _stock_result(
    block: Any, inputs: tuple[Tensor, ...], *others: Any
) -> tuple[Tensor, Tensor | None]:
    names = "cutoff", "lammps_class", "lammps_natoms", "first_layer"
    arguments = _accepted_by(block, dict(zip(names, others, strict=True)))
    return block.stock_forward(*inputs, **arguments)


def _radial_of(
    block: Any,
    inputs: Tensor,
    cutoff: Tensor | None,
    origin: Origin | None,
    node_attrs: Tensor,
    index: Tensor,
) -> Radial:
    """Describe the block's weights, with what a table needs if it may be used."""
    radial = Radial(block.conv_tp_weights, inputs, cutoff)
    # A hook on the block could differentiate by the embedding, which a table does not read.
    if origin is None or not block.fused.table.embedding.target or not is_unmodified(block):
        return radial
    if hasattr(block, "source_embedding"):
        species = one_hot_species(node_attrs)
        if species is None:
            return radial
        numbers = 0 if origin.elements is None else origin.elements
        origin = origin._replace(elements=species[index] * _NUMBERS + numbers)
    return radial._replace(function=_Function(origin.modules[0], block), origin=origin)


def _result_of(
    block: Any,
    product: Any,
    node_attrs: Tensor,
    node_feats: Tensor,
    edge_feats: Tensor,
    edges: Edges,
    cutoff: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """Compute a block in the kernel's layout."""
    old, skipped, is_non_linear = Features(node_feats), None, hasattr(block, "linear_res")
    if is_non_linear or hasattr(block, "skip_linear"):
        skipped = _dense.linear(block.skip_tp if is_non_linear else block.skip_linear, old)
    elif block.is_residual:
        skipped = self_connection(block.skip_tp, old, node_attrs)
    x = _dense.linear(block.linear_up, old)
    residual = _dense.linear(block.linear_res, x) if is_non_linear else None
    inputs = block._radial_inputs(node_attrs, node_feats, edge_feats, edges.ids)
    radial = _radial_of(block, inputs, cutoff, origin_of(edge_feats, cutoff), node_attrs, edges.ids)
    out = block.fused.convolve(
        product, x, edges, radial, block.linear_1 if is_non_linear else block.linear
    )
    out = out.scaled(block._scale(inputs, cutoff, edges.ids[1], node_feats.size(0)))
    if residual is not None:
        out = _dense.linear(
            block.linear_2, Features(_dense.gate(block.equivariant_nonlin, out + residual))
        )
    elif skipped is None:
        out = self_connection(block.skip_tp, out, node_attrs)
    return _reshaped(block.reshape, out), None if skipped is None else skipped.rows()


def _reshaped(module: Any, features: Features) -> Tensor:
    """Apply `reshape_irreps`, which gives `[nodes, channels, components of all blocks]`."""
    if not is_plain(module, "mace.reshape_irreps") or getattr(module, "cueq_config", None):
        return module(features.rows())
    return torch.cat(
        features.blocks(list(zip(module.muls, module.dims, strict=True))), 1
    ).mT.contiguous()


def replace_layers(root: Module, replacer: LayerReplacer, tabulate: bool) -> None:
    """Replace the interaction blocks and the contractions of every MACE model within `root`."""
    embedding_of: dict[Module, tuple[Module, ...]] = {}
    for model in root.modules() if tabulate else ():
        children: Any = model._modules
        if "interactions" in children and "radial_embedding" in children:
            if class_of(children["radial_embedding"]) == "mace.RadialEmbeddingBlock":
                embedding_of |= dict.fromkeys(model.modules(), (children["radial_embedding"],))
    blocks = instances_of(root, "mace.InteractionBlock")
    for block in blocks:
        has_attention = hasattr(block, "linear_down")
        embedding = () if has_attention else embedding_of.get(block, ())
        if replacer.replace(block, embedding=embedding) and tabulate and not embedding:
            reason = (
                "its weights depend on the node features"
                if has_attention
                else "its edge embedding is not MACE's own"
            )
            replacer.note(block, "gets no table", reason)
    for embedding in dict.fromkeys(embedding_of.values()):
        # Under TorchScript, only our blocks understand what the replaced embedding gives.
        own = [block for block in blocks if embedding_of.get(block) == embedding]
        if all(isinstance(block, Replacement) for block in own):
            replacer.replace(embedding[0])
        else:
            replacer.note(
                embedding[0], "gives no tables", "one of the model's blocks is left as it is"
            )
    for contraction in instances_of(root, "mace.SymmetricContraction"):
        replacer.replace(contraction)
