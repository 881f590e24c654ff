"""The adapter for SevenNet. Its layers pass a dictionary along, and it deploys by TorchScript."""

from typing import Any

import sevenn._keys as keys
import torch
from sevenn.nn.convolution import IrrepsConvolution, IrrepsScatterGatterFusedConvolution
from sevenn.nn.edge_embedding import EdgeEmbedding
from sevenn.nn.force_output import ForceStressOutput, ForceStressOutputFromEdge
from sevenn.nn.sequential import AtomGraphSequential
from torch import Tensor
from torch.nn import Module

from ._convolution import FusedConvolution
from ._dense import radial_network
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


class Convolution(Replacement, IrrepsConvolution):  # type: ignore[misc]
    """`edge_index[1]` holds the sources. With `is_parallel`, ghost atoms follow the local ones."""

    def forward(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        # Dividing before the sum is the same, and the rows are several times shorter.
        features = data[self.key_x]
        if self.is_parallel:
            features = torch.cat([features, data[keys.NODE_FEATURE_GHOST]])
        features, attributes = features / self.denominator, data[self.key_filter]
        uses_table = self.fused.radial.is_started and self.fused.radial.is_ready(
            data[keys.EDGE_LENGTH], None
        )
        edges = left_edges(data)
        if self.is_first or len(edges.graph) == 0:
            edges = self._edges_of(data, features.shape[0], uses_table)
            leave_edges(data, edges)
        if self.is_last:
            discard_edges(data)
        if uses_table:
            out = self.fused.tabulated(edges, features, attributes, data[keys.EDGE_LENGTH])
        else:
            embedding = per_pair(edges, data[self.key_weight_input])
            if torch.jit.is_scripting():
                weights = self.weight_nn(embedding)
            else:
                weights = radial_network(self.weight_nn, embedding)
            out = self.fused(edges, features, attributes, weights)
        data[self.key_x] = (
            torch.tensor_split(out, data[keys.NLOCAL])[0] if self.is_parallel else out
        )
        return data

    def _edges_of(self, data: dict[str, Tensor], nodes: int, uses_table: bool) -> Edges:
        src, dst = data[self.key_edge_idx][1], data[self.key_edge_idx][0]
        if not torch.jit.is_scripting():
            if not uses_table and not is_traced(data[self.key_x]) and self._may_pair(data):
                return paired_edges_of(src, dst, nodes, data[keys.EDGE_VEC])
        return edges_of(src, dst, nodes)

    @torch.jit.unused
    def _may_pair(self, data: dict[str, Tensor]) -> bool:
        """Pairs need weights that depend on the length alone, and no gradients per edge."""
        output = self.model.target and self.model.target._modules.get("force_output")
        return (
            type(output) in (ForceStressOutput, ForceStressOutputFromEdge)
            and not getattr(output, "use_atomic_virial", False)
            and keys.EDGE_VEC in data
        )

    @torch.jit.unused
    def derive_constants(self) -> None:
        self.fused.take_coefficients(self.convolution)
        self.fused.to(self.denominator.device)


class _Radial(RadialFunction):
    # SevenNet's cutoff functions rise again beyond the cutoff.
    is_flat_beyond = False

    def __init__(self, model: Any, layer: Any) -> None:
        super().__init__()
        self.cutoff = float(model.cutoff)
        # The embedding's spherical harmonics are left out, since they cannot always be copied.
        self.basis = model.edge_embedding.basis_function
        self.envelope, self.network = model.edge_embedding.cutoff_function, layer.weight_nn

    def forward(self, distances: Tensor, pairs: Tensor) -> Tensor:
        embedding = self.basis(distances) * self.envelope(distances).unsqueeze(1)
        return self.network(embedding)  # type: ignore[no-any-return]


def _example(layer: Any) -> Tensor:
    product = layer.convolution
    data = {
        layer.key_x: random_for(layer, 2 if layer.is_parallel else 3, product.irreps_in1.dim),
        keys.NODE_FEATURE_GHOST: random_for(layer, 1, product.irreps_in1.dim),
        keys.NLOCAL: torch.tensor([2]),
        layer.key_filter: random_for(layer, 4, product.irreps_in2.dim),
        layer.key_weight_input: random_for(layer, 4, layer.weight_nn.hs[0]),
        layer.key_edge_idx: torch.tensor([[0, 0, 1, 1], [1, 2, 1, 2]]).to(layer.denominator.device),
    }
    return layer(data)[layer.key_x]  # type: ignore[no-any-return]


def _model_of(layer: Any, root: Module) -> Any:
    """Return the model whose standard edge embedding feeds `layer`, or `None`."""
    for model in root.modules():
        if isinstance(model, AtomGraphSequential) and layer in model.children():
            is_standard = type(model._modules.get("edge_embedding")) is EdgeEmbedding
            return model if is_standard and layer.key_weight_input == keys.EDGE_EMBEDDING else None
    return None


def replace_layers(root: Module, report: Report) -> None:
    """Replace the convolutions of every SevenNet model within `root`."""
    for parent in list(root.modules()):
        done = []
        for layer in parent.children():
            if isinstance(layer, IrrepsScatterGatterFusedConvolution):
                report.note(layer, "is left as it is", "another library's kernel is enabled in it")
            if not isinstance(layer, IrrepsConvolution):
                continue
            with report.fusing(layer):
                model = _model_of(layer, root)
                added = {"fused": FusedConvolution(), "model": Reference(model)}
                report.replace(layer, Convolution, _example, is_first=True, is_last=True, **added)
                done.append(layer)
                if report.tabulate and model is None:
                    report.note(layer, "gets no table", "its edge embedding is not SevenNet's own")
                elif report.tabulate:
                    report.start_table(layer, _Radial(model, layer))
        if len({(layer.key_edge_idx, layer.model.target) for layer in done}) == 1:
            for layer in done:
                layer.is_first, layer.is_last = layer is done[0], layer is done[-1]
