"""Reads a NequIP. It imports nothing from that package, since a `.nequip.zip` brings its own."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..._guard import class_of
from ._edges import add_convolution, read_harmonics
from ._layers import (
    Gate,
    add_affine,
    add_by_element,
    add_embedding,
    add_perceptron,
    add_scaled,
    require_class,
    scales_and_shifts,
)
from ._program import Exact, Program, Value, columns_of, refuse, scalar_columns
from ._radial import bessel_basis, describe_embedding, read_network
from ._reader import Layers, chosen_head, require_own_units
from ._repulsion import Repulsion, add_repulsion

_ZBL_WEIGHTS = 0.02817, 0.28022, 0.50986, 0.18175
_ZBL_DECAYS = 0.20162, 0.4029, 0.94229, 3.1998
_ZBL_EXPONENT, _ZBL_LENGTH = 0.23, 0.4685


def _types_of(model: Any, calculator: Any) -> dict[int, int]:
    """Return the atom type of each element. It is the calculator's, or follows from the names."""
    from ase.data import atomic_numbers

    for transform in getattr(calculator, "transforms", ()):
        if (table := getattr(transform, "lookup_table", None)) is not None:
            return {number: index for number, index in enumerate(table.tolist()) if index >= 0}
    unknown = [name for name in model.type_names if name not in atomic_numbers]
    if unknown or not model.type_names:
        refuse(
            f"the model's atom types {unknown} are not chemical symbols. Freeze a NequIPCalculator "
            "that maps the elements to them"
        )
    return {atomic_numbers[name]: index for index, name in enumerate(model.type_names)}


def _read_repulsion(
    program: Program, name: str, layer: Any, types: Tensor, cutoffs: Tensor
) -> None:
    charges = layer.atomic_numbers[types]
    powers = charges**_ZBL_EXPONENT
    repulsion = Repulsion(
        power=float(layer.cutoff.p),
        weights=charges.new_tensor(_ZBL_WEIGHTS),
        decays=charges.new_tensor(_ZBL_DECAYS),
        strengths=layer._qqr2exesquare * charges.outer(charges),
        screenings=(powers[:, None] + powers) / _ZBL_LENGTH,
        cutoffs=cutoffs,
    )

    def energies(edges: Tensor, lengths: Tensor) -> Tensor:
        data = {
            "atom_types": types,
            "edge_index": edges,
            "edge_vectors": lengths.outer(lengths.new_tensor([1, 0, 0])),
            "normed_edge_lengths": (lengths / cutoffs[edges.unbind()]).unsqueeze(1),
            layer.per_atom_energy_field: lengths.new_zeros(len(lengths), 1),
        }
        return layer(data)[layer.per_atom_energy_field]  # type: ignore[no-any-return]

    add_repulsion(program, name, repulsion, energies)


def _read_edges(program: Program, layers: Layers, types: Tensor) -> Tensor:
    """Read the harmonics and the radial embedding, and return the cutoff of each pair."""
    name, harmonics = layers.take("SphericalHarmonicEdgeAttrs")
    read_harmonics(
        program,
        name,
        lambda vectors: harmonics({"edge_vectors": vectors})[harmonics.out_field],
        harmonics.irreps_edge_sh,
    )
    _, normalizer = layers.take("EdgeLengthNormalizer")
    pairs = torch.cartesian_prod(*[torch.arange(len(types))] * 2).T.contiguous()
    unit_vectors = torch.eye(3, dtype=torch.float64)[0].expand(pairs.shape[1], 3)
    data = normalizer({"atom_types": types, "edge_index": pairs, "edge_vectors": unit_vectors})
    cutoffs = data[normalizer.norm_length_field].reciprocal().view(len(types), len(types))
    (name, encoding), factor = layers.take("BesselEdgeLengthEncoding"), 1.0
    require_class(f"{name}.cutoff", encoding.cutoff, "nequip.PolynomialCutoff")
    while layers.is_next("ApplyFactor"):
        factor *= float(layers.take("ApplyFactor")[1].factor)
    basis = bessel_basis(math.pi * encoding.bessel_weights, factor / math.pi)
    describe_embedding(program, basis, {"power": float(encoding.cutoff.p)})
    return cutoffs  # type: ignore[no-any-return]


def _normalisation_of(block: Any, types: Tensor) -> Tensor:
    """Return the factor on the features that each element sends to its neighbours."""
    ones = torch.ones(len(types), 1, dtype=torch.float64)
    if hasattr(block, "avg_num_neighbors_norm"):
        data = block.avg_num_neighbors_norm({"atom_types": types, "node_features": ones})
        return data["node_features"].flatten()  # type: ignore[no-any-return]
    # Older versions, as in some packaged models, have one number.
    return ones.flatten() * float(getattr(block, "scatter_norm_factor", None) or 1)


def _read_interaction(
    program: Program, name: str, layer: Any, types: Tensor, attributes: Tensor, features: Value
) -> Value:
    block, inner = layer.conv, f"{name}.conv"
    require_class(inner, block, "nequip.InteractionBlock")
    require_class(f"{inner}.tp_scatter", block.tp_scatter, "nequip.TensorProductScatter")
    gate = Gate(program, f"{name}.equivariant_nonlin", layer.equivariant_nonlin)
    if block.sc is not None:
        add_by_element(program, f"{inner}.sc", block.sc, attributes, features, gate.input)
    product = block.tp_scatter.tp
    sources = program.new_value(inner, columns_of(product.irreps_in1))
    add_affine(program, f"{inner}.linear_1", block.linear_1, features, sources)
    factors = _normalisation_of(block, types)
    if (factors != factors[0]).any():
        unscaled, sources = sources, program.new_value(inner, sources.blocks)
        add_scaled(program, factors / factors[0], unscaled, sources)
    network = read_network(program, f"{inner}.edge_mlp", block.edge_mlp)
    messages = add_convolution(program, inner, product, network, sources, factors[0].item())
    add_affine(program, f"{inner}.linear_2", block.linear_2, messages, gate.input)
    result = gate.add(layer.equivariant_nonlin)
    if layer.resnet:
        add_affine(program, name, lambda rows: rows, features, result)
    return result


def _read_readout(program: Program, layers: Layers, features: Value) -> Value:
    while True:
        name, layer = layers.take("ScalarMLP", "AtomwiseLinear")
        network = layer.mlp_module if hasattr(layer, "mlp_module") else layer.linear
        features = add_perceptron(program, name, network, features)
        if not layers.is_next("ScalarMLP", "AtomwiseLinear"):
            return features


class NequIPReader:
    """See `Reader`."""

    def __init__(self, model: Any, head: str | None, calculator: Any) -> None:
        chosen_head(head, ())
        require_own_units(calculator)
        self.types = _types_of(model, calculator)
        self._network: Module = model.model
        self._prefix = "model."
        if class_of(self._network) == "nequip.ForceStressOutput":
            self._network, self._prefix = model.model.func, "model.func."
        require_class(self._prefix[:-1], self._network, "nequip.SequentialGraphNetwork")
        # These layers convert their results to the type that the model was built with.
        for layer in self._network.modules():
            for attribute in {"_output_dtype", "model_dtype", "out_dtype"} & vars(layer).keys():
                setattr(layer, attribute, torch.float64)
        count = sum(class_of(layer) == "nequip.ConvNetLayer" for layer in self._network.children())
        self.origin = f"a NequIP of {count} layers"

    def read(self, program: Program) -> None:
        """Add all layers."""
        types = torch.tensor([self.types[number] for number in program.elements])
        layers = Layers(self._network, "nequip", self._prefix)
        name, layer = layers.take("NodeTypeEmbed")
        if getattr(layer, "do_categorical_graph_field_embed", False):
            refuse(f"the layer '{name}' needs more than the elements, such as a total charge")
        attributes = layer({"atom_types": types})["node_attrs"]
        features = program.new_value(name, scalar_columns(attributes.shape[1]))
        add_embedding(program, name, attributes, features)
        cutoffs = _read_edges(program, layers, types)
        program.entries["cutoffs"] = Exact(cutoffs)
        while True:
            name, layer = layers.take("ConvNetLayer")
            features = _read_interaction(program, name, layer, types, attributes, features)
            if not layers.is_next("ConvNetLayer"):
                break
        features = _read_readout(program, layers, features)

        name, rescale = layers.take("PerTypeScaleShift")
        scales, shifts = scales_and_shifts(
            program,
            name,
            lambda rows: rescale({"atom_types": types, rescale.field: rows})[rescale.out_field],
        )
        program.entries["energy"] = {
            "value": features,
            "scales": Exact(scales),
            "shifts": Exact(shifts),
        }
        while layers.is_next("ZBL"):
            _read_repulsion(program, *layers.take("ZBL"), types, cutoffs)
        name, layer = layers.take("AtomwiseReduce")
        if layer.reduce != "sum" or layer.constant != 1:
            refuse(f"the layer '{name}' does not sum the energies of the atoms")
        layers.finish()

    def energies(self, numbers: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        """Call the model up to the energies of the atoms."""
        data = {
            "atom_types": torch.tensor([self.types[number] for number in numbers.tolist()]),
            "edge_index": edges,
            "edge_vectors": vectors,
        }
        return self._network(data)["atomic_energy"].flatten()  # type: ignore[no-any-return]
