"""Checks that what holds a model leaves its results alone, since only the model is frozen."""

import copy
from typing import Any

import numpy as np
import torch
from torch.nn import Module

from ..._guard import class_of, is_unmodified, package_of
from ._check import TOLERANCES, Expected
from ._program import refuse

# The keys of the three families' results.
_RESULTS = (
    *("inferred_total_energy", "inferred_force", "inferred_stress"),
    *("total_energy", "energy", "forces", "stress"),
)


class _Probe(Module):
    """Stands in for the model, to show whether a holder passes the input and the results on."""

    def __init__(self) -> None:
        super().__init__()
        self.results = {key: torch.ones(1) for key in _RESULTS}
        self.inputs: list[Any] = []

    def forward(self, data: Any, *_: Any, **__: Any) -> dict[str, torch.Tensor]:
        self.inputs.append(data)
        return self.results

    def is_passed_through(self, holder: Module, path: list[str]) -> bool:
        """Call a copy of `holder` that has this probe at the end of `path`."""
        try:
            results = _with_part(holder, path, self)({})
            return self.inputs == [{}] and all(results[key] == 1 for key in _RESULTS)
        except Exception:  # It has looked into the input or the results.
            return False


def _with_part(module: Module, path: list[str], part: Module) -> Module:
    """Return a shallow copy of `module`, with `part` at the end of `path`."""
    if not path:
        return part
    child = _with_part(module.get_submodule(path[0]), path[1:], part)
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), _modules=module._modules | {path[0]: child})
    return twin


def require_plain_modules(root: Module, model: Module) -> None:
    """Refuse a module around `model` that has a hook, or that changes the input or the results."""
    name = next(name for name, one in root.named_modules() if one is model)
    path = name.split(".") if name else []
    for depth in range(len(path)):
        holder = root.get_submodule(".".join(path[:depth]))
        forward = type(holder).forward
        # torch's own wrappers, such as DistributedDataParallel, change nothing.
        is_neutral = package_of(forward) == "torch" and not isinstance(holder, torch.nn.Sequential)
        if not is_unmodified(holder) or not (
            is_neutral or _Probe().is_passed_through(holder, path[depth:])
        ):
            refuse(
                f"the {class_of(holder)} around the model has a hook, or changes the model's input "
                f"or results. That cannot be frozen. For the model alone, freeze its part '{name}'"
            )


def require_same_calculator(calculator: Any, head: str | None, clusters: list[Expected]) -> None:
    """Refuse an ASE calculator that gives other results for the `clusters` than its model has."""
    from ase import Atoms

    twin = copy.copy(calculator)
    twin.atoms, twin.results = None, {}
    for attribute in {"head", "modal"} & vars(twin).keys() if head else ():
        setattr(twin, attribute, head)
    # The calculator may compute in float32, or on a GPU in TF32.
    share, least = (40 * tolerance for tolerance in TOLERANCES[torch.float32])
    for numbers, positions, energies, forces in clusters:
        atoms = Atoms(numbers=numbers.numpy(), positions=positions.numpy(), calculator=twin)
        atoms.center(vacuum=10)
        allowed = share * forces.norm(dim=1).max().item() + least
        force_error = np.abs(twin.get_forces(atoms) - forces.numpy()).max()
        energy_error = abs(twin.get_potential_energy(atoms) / len(atoms) - energies.mean().item())
        if max(force_error, energy_error - 1e-6 * energies.abs().max().item()) > allowed:
            refuse(
                f"the calculator differs from its model, by {force_error:.2g} in a force and "
                f"{energy_error:.2g} in the energy per atom. It may add a term, or have another "
                "cutoff. That cannot be frozen. For the model alone, freeze the calculator's model"
            )
