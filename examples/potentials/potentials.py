"""SevenNet, NequIP and MACE behind one calling convention, for the tests and the benchmarks.

Each package is imported only when one of its models is built. The SevenNet models are the trained
ones that its wheel holds. NequIP and MACE download theirs, so here they get random weights.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import keyreduce
import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols
from torch import Tensor
from torch.nn import Module

keyreduce.enable_torchscript()

# The 89 elements of the Materials Project, on which the published models are trained.
ELEMENTS = [*range(1, 84), *range(89, 95)]


class Prediction(NamedTuple):
    """Each package has its own sign and order for the stress, and keeps it here."""

    energy: Tensor
    forces: Tensor
    stress: Tensor


class Package(Protocol):
    """What the tests and the benchmarks need of a package."""

    def batch(self, model: Any, structures: Sequence[Atoms]) -> dict[str, Tensor]:
        """Return the model's input, with its neighbour list."""

    def predict(self, model: Any, batch: dict[str, Tensor]) -> Prediction:
        """Call the model. In training mode, the results can be differentiated again."""

    def calculator(self, model: Any) -> Any:
        """Return the package's own ASE calculator."""


def _copied(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """The packages add to their input, and mark its tensors as needing gradients."""
    return {key: one if one.requires_grad else one.detach() for key, one in batch.items()}


def _in_type_of(model: Module, batch: Any) -> dict[str, Tensor]:
    dtype = next(model.parameters()).dtype
    tensors = {key: value for key, value in batch.items() if torch.is_tensor(value)}
    return {key: one.to(dtype) if one.is_floating_point() else one for key, one in tensors.items()}


class SevenNet:
    """The package sevenn."""

    @staticmethod
    def model(name: str = "7net-0", **options: Any) -> Module:
        """Return a trained model, such as "7net-0", or a random one with some options changed."""
        from sevenn.model_build import build_E3_equivariant_model
        from sevenn.util import load_checkpoint

        checkpoint = load_checkpoint(name)
        if options:
            torch.manual_seed(0)
        model: Module = (
            build_E3_equivariant_model(checkpoint.config | options)
            if options
            else checkpoint.build_model()
        )
        return model.eval()

    def batch(self, model: Any, structures: Sequence[Atoms]) -> dict[str, Tensor]:
        """Return the model's input, with its neighbour list."""
        from sevenn.atom_graph_data import AtomGraphData
        from sevenn.train.dataload import unlabeled_atoms_to_graph
        from torch_geometric.data import Batch

        graphs = [unlabeled_atoms_to_graph(atoms, model.cutoff) for atoms in structures]
        batch = Batch.from_data_list([AtomGraphData.from_numpy_dict(one) for one in graphs])
        return _in_type_of(model, batch.to_dict())

    def predict(self, model: Any, batch: dict[str, Tensor]) -> Prediction:
        """Call the model."""
        out = model(_copied(batch))
        return Prediction(*(out[f"inferred_{key}"] for key in ("total_energy", "force", "stress")))

    def calculator(self, model: Any, **options: Any) -> Any:
        """Return the package's own ASE calculator. It sets the model up for single structures."""
        from sevenn.calculator import SevenNetCalculator

        return SevenNetCalculator(model, "model_instance", device="cpu", **options)


class NequIP:
    """The package nequip."""

    @staticmethod
    def model(preset: str = "M", dtype: str = "float32", **options: Any) -> Module:
        """Return one of the package's presets, with any of its options changed."""
        import e3nn
        from nequip.model import PresetNequIPGNNModel
        from nequip.utils.global_state import set_global_state

        # NequIP changes these two settings, which would affect every model that is built later.
        default, optimisations = torch.get_default_dtype(), e3nn.get_optimization_defaults()
        set_global_state()
        settings = {
            "type_names": [chemical_symbols[number] for number in ELEMENTS],
            "r_max": 5.0,
            "avg_num_neighbors": 50.0,
            "per_type_energy_scales": 1.0,
            "per_type_energy_shifts": 0.0,
        }
        model: Module = PresetNequIPGNNModel(
            preset=preset, seed=0, model_dtype=dtype, **settings | options
        )
        torch.set_default_dtype(default)
        e3nn.set_optimization_defaults(jit_mode=optimisations["jit_mode"])
        return model.eval()

    @staticmethod
    def transforms(model: Any) -> list[Any]:
        """Return the steps that give a structure its atom types and its neighbour list."""
        from nequip.data import transforms

        return [
            transforms.ChemicalSpeciesToAtomTypeMapper(
                model.type_names, {name: name for name in model.type_names}
            ),
            transforms.NeighborListTransform(float(model.metadata["r_max"])),
        ]

    def batch(self, model: Any, structures: Sequence[Atoms]) -> dict[str, Tensor]:
        """Return the model's input. Its positions are float64, whatever the model's type."""
        from nequip.data import AtomicDataDict, from_ase

        frames = [from_ase(atoms) for atoms in structures]
        for step in self.transforms(model):
            frames = [step(frame) for frame in frames]
        batch = AtomicDataDict.batched_from_list(frames)
        return {key: one.double() if one.is_floating_point() else one for key, one in batch.items()}

    def predict(self, model: Any, batch: dict[str, Tensor]) -> Prediction:
        """Call the model."""
        out = model(_copied(batch))
        return Prediction(out["total_energy"], out["forces"], out["stress"])

    def calculator(self, model: Any) -> Any:
        """Return the package's own ASE calculator."""
        from nequip.integrations.ase import NequIPCalculator

        return NequIPCalculator(model, "cpu", transforms=self.transforms(model))


class Mace:
    """The package mace-torch."""

    @staticmethod
    def model(
        hidden: str = "128x0e + 128x1o",
        first: str = "RealAgnosticResidualInteractionBlock",
        later: str = "RealAgnosticResidualInteractionBlock",
        elements: Sequence[int] = ELEMENTS,
        **options: Any,
    ) -> Module:
        """Return a model with the shape of MACE-MP-0 medium, or with any of its options changed."""
        from e3nn.o3 import Irreps
        from mace import modules

        settings = {
            "r_max": 6.0,
            "num_bessel": 10,
            "num_polynomial_cutoff": 5,
            "max_ell": 3,
            "num_interactions": 2,
            "correlation": 3,
            "avg_num_neighbors": 62.0,
            "atomic_inter_scale": 0.8,
            "atomic_inter_shift": 0.1,
        }
        torch.manual_seed(0)
        model: Module = modules.ScaleShiftMACE(
            interaction_cls_first=modules.interaction_classes[first],
            interaction_cls=modules.interaction_classes[later],
            hidden_irreps=Irreps(hidden),
            MLP_irreps=Irreps("16x0e"),
            gate=torch.nn.functional.silu,
            num_elements=len(elements),
            atomic_numbers=list(elements),
            atomic_energies=np.zeros(len(elements)),
            **settings | options,
        )
        return model.eval()

    def batch(self, model: Any, structures: Sequence[Atoms]) -> dict[str, Tensor]:
        """Return the model's input, with its neighbour list."""
        from mace import data, tools

        table = tools.AtomicNumberTable(model.atomic_numbers.tolist())
        graphs = [
            data.AtomicData.from_config(data.config_from_atoms(atoms), table, float(model.r_max))
            for atoms in structures
        ]
        return _in_type_of(model, tools.torch_geometric.Batch.from_data_list(graphs).to_dict())

    def predict(self, model: Any, batch: dict[str, Tensor]) -> Prediction:
        """Call the model."""
        out = model(_copied(batch), training=model.training, compute_stress=True)
        return Prediction(out["energy"], out["forces"], out["stress"])

    def calculator(self, model: Any, **options: Any) -> Any:
        """Return the package's own ASE calculator. It freezes the model's parameters."""
        from mace.calculators import MACECalculator

        return MACECalculator(models=model, **options)
