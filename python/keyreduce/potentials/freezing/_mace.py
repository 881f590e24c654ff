"""Reads a MACE. Published models were pickled by many versions, and lack the newer attributes."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..._guard import class_of
from ._edges import read_harmonics
from ._layers import (
    Function,
    add_activation,
    add_affine,
    add_embedding,
    add_linear_to_scalars,
    require_class,
)
from ._mace_blocks import read_layer
from ._program import Exact, Program, Value, refuse, scalar_columns
from ._radial import bessel_basis, describe_embedding, require_cutoff
from ._reader import chosen_head, require_own_units
from ._repulsion import Repulsion, add_repulsion

# The models that compute more than a short-range energy, and what that is.
OTHER_MODELS = {
    "mace.AtomicDipolesMACE": "dipoles",
    "mace.EnergyDipolesMACE": "dipoles",
    "mace.AtomicDielectricMACE": "dipoles and polarisabilities",
    "mace.MACELES": "long-range terms",
    "mace.PolarMACE": "charges and long-range terms",
    "mace.MagneticMACE": "magnetic moments",
    "mace.MagneticScaleShiftMACE": "magnetic moments",
}
_ZBL_DECAYS, _ZBL_STRENGTH, _BOHR = (3.2, 0.9423, 0.4028, 0.2016), 14.3996, 0.529


def _read_embedding(program: Program, layer: Any, cutoff: float) -> None:
    name, functions = "radial_embedding", layer.bessel_fn
    require_class(name, layer, "mace.RadialEmbeddingBlock")
    require_class(f"{name}.bessel_fn", functions, "mace.BesselBasis", "mace.GaussianBasis")
    require_class(f"{name}.cutoff_fn", layer.cutoff_fn, "mace.PolynomialCutoff")
    require_cutoff(f"{name}.cutoff_fn", layer.cutoff_fn.r_max, cutoff)
    if class_of(functions) == "mace.BesselBasis":
        basis = bessel_basis(functions.bessel_weights * cutoff, float(functions.prefactor) / cutoff)
    else:
        centres = Exact(functions.gaussian_weights / cutoff)
        basis = {"centres": centres, "factor": float(functions.coeff) * cutoff**2}
    envelope = {
        "power": int(layer.cutoff_fn.p),
        "is_last": not getattr(layer, "apply_cutoff", True),
    }
    if (transform := getattr(layer, "distance_transform", None)) is None:
        return describe_embedding(program, basis, envelope)
    kinds = {"mace.AgnesiTransform": "agnesi", "mace.SoftTransform": "soft"}
    require_class(f"{name}.distance_transform", transform, *kinds)
    kind = kinds[class_of(transform)]
    given = (
        [transform.alpha] if kind == "soft" else [1 / cutoff, transform.a, transform.p, transform.q]
    )
    parameters = torch.tensor([float(one) for one in given], dtype=torch.float64)
    radii = transform.covalent_radii[program.elements] / cutoff
    describe_embedding(
        program, basis, envelope, kind=kind, radii=Exact(radii), parameters=Exact(parameters)
    )


class MaceReader:
    """See `Reader`."""

    def __init__(self, model: Any, head: str | None, calculator: Any) -> None:
        if hasattr(model, "joint_embedding"):
            refuse(
                "the layer 'joint_embedding' needs more than the elements: "
                + ", ".join(model.embedding_specs)
            )
        if any(class_of(layer).startswith("mace.LoRA") for layer in model.modules()):
            refuse("the model has LoRA layers. Call mace.modules.lora.merge_lora_weights first")
        require_own_units(calculator)
        heads = list(getattr(model, "heads", None) or ["Default"])
        head = chosen_head(head or getattr(calculator, "head", None), heads)
        self._model, self._heads, self._head = model, len(heads), heads.index(head)
        self.types = {number: index for index, number in enumerate(model.atomic_numbers.tolist())}
        self.origin = f"a MACE of {len(model.interactions)} layers"
        self.origin += f" for {head!r}" if len(heads) > 1 else ""

    def _attributes_of(self, numbers: list[int]) -> Tensor:
        types = torch.tensor([self.types[number] for number in numbers])
        return one_hot(types, len(self._model.atomic_numbers)).double()

    def read(self, program: Program) -> None:
        """Add all layers."""
        model, count, cutoff = self._model, len(program.elements), float(self._model.r_max)
        attributes = self._attributes_of(program.elements)
        program.entries["cutoffs"] = Exact(torch.full((count, count), cutoff, dtype=torch.float64))
        # MACE's edges point from the neighbour to the centre.
        harmonics = model.spherical_harmonics
        read_harmonics(
            program, "spherical_harmonics", lambda v: harmonics(-v), harmonics.irreps_out
        )
        _read_embedding(program, model.radial_embedding, cutoff)
        rows = model.node_embedding(attributes)
        features = program.new_value("node_embedding", scalar_columns(rows.shape[1]))
        add_embedding(program, "node_embedding", rows, features)
        energy = program.new_value("readouts", scalar_columns(1))
        for index in range(len(model.interactions)):
            features = read_layer(program, model, index, attributes, features)
            # A single readout belongs to the last layer.
            readout = index - (len(model.interactions) - 1 if len(model.readouts) == 1 else 0)
            if 0 <= readout < len(model.readouts):
                self._read_readout(program, readout, features, energy)

        scale, shifts = 1.0, model.atomic_energies_fn(attributes)[:, self._head]
        if class_of(model) == "mace.ScaleShiftMACE":
            require_class("scale_shift", model.scale_shift, "mace.ScaleShiftBlock")
            scale = float(torch.atleast_1d(model.scale_shift.scale)[self._head])
            shifts = shifts + torch.atleast_1d(model.scale_shift.shift)[self._head]
        scales = Exact(torch.full_like(shifts, scale))
        program.entries["energy"] = {"value": energy, "scales": scales, "shifts": Exact(shifts)}
        if hasattr(model, "pair_repulsion"):
            self._read_repulsion(program, attributes, scale)

    def _read_readout(self, program: Program, index: int, features: Value, energy: Value) -> None:
        name, layer = f"readouts.{index}", self._model.readouts[index]
        kinds = "LinearReadoutBlock", "NonLinearReadoutBlock", "NonLinearBiasReadoutBlock"
        require_class(name, layer, *(f"mace.{kind}" for kind in kinds))
        steps = [getattr(layer, f"linear{one}", None) for one in ("", "_1", "_mid", "_2")]
        *hidden, last = (step for step in steps if step is not None)
        heads = getattr(layer, "num_heads", 1)

        def of_head(step: Function, is_first: bool, is_last: bool, rows: Tensor) -> Tensor:
            """Each head has an equal share of the hidden values, and those of the others are 0."""
            if not is_first and heads > 1:
                before, after = self._head, heads - 1 - self._head
                rows = torch.nn.functional.pad(
                    rows, (before * rows.shape[1], after * rows.shape[1])
                )
            if is_last:
                return step(rows)[:, self._head, None]
            return step(rows).chunk(heads, 1)[self._head if heads > 1 else 0]

        for step in hidden:
            own = partial(of_head, step, step is hidden[0], False)
            features = add_linear_to_scalars(program, name, own, features)
            activation = partial(of_head, layer.non_linearity, False, False)
            features = add_activation(program, name, activation, features)
        add_affine(program, name, partial(of_head, last, not hidden, True), features, energy)

    def _read_repulsion(self, program: Program, attributes: Tensor, scale: float) -> None:
        layer, numbers = self._model.pair_repulsion_fn, self._model.atomic_numbers
        require_class("pair_repulsion_fn", layer, "mace.ZBLBasis")
        charges = attributes.new_tensor(program.elements)
        powers, radii = charges**layer.a_exp, layer.covalent_radii[program.elements]
        repulsion = Repulsion(
            power=float(layer.p),
            weights=layer.c,
            decays=charges.new_tensor(_ZBL_DECAYS),
            strengths=_ZBL_STRENGTH / 2 * charges.outer(charges),
            screenings=(powers[:, None] + powers) / (layer.a_prefactor * _BOHR),
            cutoffs=radii[:, None] + radii,
        )

        def energies(edges: Tensor, lengths: Tensor) -> Tensor:
            return layer(lengths.unsqueeze(1), attributes, edges.flip(0), numbers)

        add_repulsion(program, "pair_repulsion_fn", repulsion, energies, scale)

    def energies(self, numbers: Tensor, edges: Tensor, vectors: Tensor) -> Tensor:
        """Call the model with all atoms at the origin, so that the shifts are the edges."""
        data = {
            "node_attrs": self._attributes_of(numbers.tolist()),
            "positions": vectors.new_zeros(len(numbers), 3),
            "edge_index": edges.flip(0),
            "shifts": -vectors,
            "cell": vectors.new_zeros(3, 3),
            "batch": torch.zeros_like(numbers),
            "ptr": torch.tensor([0, len(numbers)]),
            "head": torch.tensor([self._head]),
        }
        return self._model(data, compute_force=False)["node_energy"]
