"""Reads a SevenNet. Its layers stand in one sequence, and pass a dictionary along."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._guard import class_of
from ._edges import add_convolution, read_harmonics
from ._layers import (
    Gate,
    add_affine,
    add_by_element,
    add_embedding,
    add_linear_to_scalars,
    add_perceptron,
    require_class,
    scales_and_shifts,
)
from ._program import Exact, Program, Value, columns_of, refuse
from ._radial import bessel_basis, describe_embedding, read_network, require_cutoff
from ._reader import Layers, chosen_head

_SELF_CONNECTIONS = "SelfConnectionIntro", "SelfConnectionLinearIntro"
_FORCE_OUTPUTS = "ForceStressOutputFromEdge", "ForceStressOutput", "ForceOutput"


def _to_float64(layer: Any, _: Any, data: dict[str, Tensor]) -> None:
    """SevenNet's one-hot rows are float32, whatever the type of the model."""
    for key in filter(None, (layer.key_output, layer.key_additional_output)):
        data[key] = data[key].double()


def _product_of(layer: Any) -> Any:
    if layer.is_parallel:
        refuse("the model is one part of a parallel SevenNet. Freeze the whole model")
    return layer.convolution


class SevenNetReader:
    """See `Reader`. A head is one of SevenNet's modalities."""

    def __init__(self, model: Any, head: str | None, calculator: Any) -> None:
        if not model.type_map or not model.cutoff > 0:
            refuse("a SevenNet must have a type_map and a cutoff")
        # A model that looks the types up itself does so in a copy of its `type_map`.
        types = model.z_to_onehot_tensor if model.eval_type_map else model.type_map
        self.types = {int(number): int(types[number]) for number in model.type_map}
        modalities = model.modal_map or {}
        given = head or getattr(calculator, "modal", None)
        # A model that was prepared for deployment starts with a layer that fixes the modality.
        if (fixed := model._modules.pop("modal_input_prepare", None)) is not None:
            modalities = {name: at for name, at in modalities.items() if at == fixed.modal_idx}
        head = chosen_head(given, modalities)
        self._modality = torch.tensor(0 if head is None else modalities[head])
        self._modalities = len(model.modal_map or ())
        self._model = model
        model.set_is_batch_data(False)
        for layer in model:
            if class_of(layer) == "sevenn.OnehotEmbedding":
                layer.register_forward_hook(_to_float64)
        count = sum(class_of(layer) == "sevenn.IrrepsConvolution" for layer in model)
        self.origin = f"a SevenNet of {count} layers" + (f" for {head!r}" if head else "")

    def read(self, program: Program) -> None:
        """Add all layers."""
        count, cutoff = len(program.elements), float(self._model.cutoff)
        types = torch.tensor([self.types[number] for number in program.elements])
        program.entries["cutoffs"] = Exact(torch.full((count, count), cutoff, dtype=torch.float64))
        layers = Layers(self._model, "sevenn")
        if layers.is_next("EdgePreprocess"):
            layers.take("EdgePreprocess")
        self._read_edges(program, *layers.take("EdgeEmbedding"))
        attributes = one_hot(types, layers.take("OnehotEmbedding")[1].num_classes).double()
        if self._modalities:
            layers.take("OnehotEmbedding")
        name, layer = layers.take("IrrepsLinear")
        features = program.new_value(name, columns_of(layer.irreps_out))
        add_embedding(program, name, self._call(layer, attributes), features)
        while layers.is_next(*_SELF_CONNECTIONS):
            features = self._read_interaction(program, layers, attributes, features)
        features = self._read_readout(program, layers, features)

        name, layer = layers.take("Rescale", "SpeciesWiseRescale", "ModalWiseRescale")
        scales, shifts = scales_and_shifts(program, name, partial(self._call, layer, types=types))
        program.entries["energy"] = {
            "value": features,
            "scales": Exact(scales),
            "shifts": Exact(shifts),
        }
        name, layer = layers.take("AtomReduce")
        if layer.constant != 1:
            refuse(f"the layer '{name}' does not sum the energies of the atoms")
        if layers.is_next(*_FORCE_OUTPUTS):
            layers.take(*_FORCE_OUTPUTS)
        layers.finish()

    def _call(self, layer: Any, rows: Tensor, types: Tensor | None = None) -> Tensor:
        """Call a layer that maps one key of the dictionary to another."""
        data = {
            layer.key_input: rows,
            "atom_type": types,
            "modal_type": self._modality,
            "modal_attr": one_hot(self._modality, max(self._modalities, 1)).double(),
        }
        return layer(data)[layer.key_output]  # type: ignore[no-any-return]

    def _read_edges(self, program: Program, name: str, layer: Any) -> None:
        """Read the harmonics and the radial embedding."""
        cutoff = float(self._model.cutoff)

        def harmonics(vectors: Tensor) -> Tensor:
            return layer({"edge_vec": vectors})["edge_attr"]  # type: ignore[no-any-return]

        read_harmonics(program, name, harmonics, layer.spherical.irreps_out)
        functions, own, own_name = (
            layer.basis_function,
            layer.cutoff_function,
            f"{name}.cutoff_function",
        )
        require_class(f"{name}.basis_function", functions, "sevenn.BesselBasis")
        require_class(own_name, own, "sevenn.PolynomialCutoff", "sevenn.XPLORCutoff")
        is_xplor = class_of(own) == "sevenn.XPLORCutoff"
        require_cutoff(own_name, own.r_cut if is_xplor else own.cutoff_length, cutoff)
        describe_embedding(
            program,
            bessel_basis(functions.coeffs * cutoff, functions.prefactor / cutoff),
            {"start": float(own.r_on) / cutoff} if is_xplor else {"power": float(own.p)},
        )

    def _read_interaction(
        self, program: Program, layers: Layers, attributes: Tensor, features: Value
    ) -> Value:
        skip_name, skip = layers.take(*_SELF_CONNECTIONS)
        first_name, first = layers.take("IrrepsLinear")
        name, convolution = layers.take("IrrepsConvolution")
        second_name, second = layers.take("IrrepsLinear")
        layers.take("SelfConnectionOutro")
        gate_name, gate_layer = layers.take("EquivariantGate")

        gate = Gate(program, gate_name, gate_layer.gate)
        if class_of(skip) == "sevenn.SelfConnectionIntro":
            add_by_element(
                program, skip_name, skip.fc_tensor_product, attributes, features, gate.input
            )
        else:
            add_affine(program, skip_name, skip.linear, features, gate.input)
        product = _product_of(convolution)
        sources = program.new_value(name, columns_of(product.irreps_in1))
        add_affine(program, first_name, partial(self._call, first), features, sources)
        factor = 1 / convolution.denominator.item()
        network = read_network(program, f"{name}.weight_nn", convolution.weight_nn)
        messages = add_convolution(program, name, product, network, sources, factor)
        add_affine(program, second_name, partial(self._call, second), messages, gate.input)
        return gate.add(lambda rows: gate_layer({gate_layer.key_x: rows})[gate_layer.key_x])

    def _read_readout(self, program: Program, layers: Layers, features: Value) -> Value:
        if layers.is_next("FCN_e3nn"):
            name, network = layers.take("FCN_e3nn")
            return add_perceptron(program, name, network.fcn, features)
        while True:
            name, layer = layers.take("IrrepsLinear")
            features = add_linear_to_scalars(program, name, partial(self._call, layer), features)
            if not layers.is_next("IrrepsLinear"):
                return features

    def energies(self, numbers: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        """Call the model from its edge embedding to the energies of the atoms."""
        data = {
            "x": torch.tensor([self.types[number] for number in numbers.tolist()]),
            "edge_index": edges,
            "edge_vec": vectors,
            "modal_type": self._modality,
        }
        for layer in self._model:
            if class_of(layer).removeprefix("sevenn.") not in ("EdgePreprocess", *_FORCE_OUTPUTS):
                data = layer(data)
        return data["atomic_energy"].flatten()
