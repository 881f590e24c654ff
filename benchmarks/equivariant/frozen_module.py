"""A step through `PotentialModule`, beside one through the frozen potential's own calculator."""

from typing import Any

import keyreduce
import numpy as np
import torch
import vesin
from ase.calculators.calculator import Calculator
from ase.stress import full_3x3_to_voigt_6_stress

from equivariant.frozen import _file_of, _in_turns, _report
from equivariant.frozen_steps import FLIGHT, Steps

# The list reaches this far beyond the cutoff, and is kept until an atom has moved by half of it.
_SKIN = 0.5


class ThroughModule(Calculator):
    """Does what an engine does around the module: the list, the edge vectors and autograd."""

    def __init__(self, potential: keyreduce.Potential) -> None:
        Calculator.__init__(self)
        self.implemented_properties = ["energy", "forces", "stress"]
        self._module = keyreduce.PotentialModule(potential)
        self._list = vesin.NeighborList(cutoff=potential.cutoff + _SKIN, full_list=True)
        self._listed_at: Any = np.inf

    def calculate(self, atoms: Any = None, *args: Any, **kwargs: Any) -> None:
        """Compute all three results."""
        Calculator.calculate(self, atoms, *args, **kwargs)
        if np.linalg.norm(atoms.positions - self._listed_at, axis=1).max() > _SKIN / 2:
            centres, others, shifts = self._list.compute(
                atoms.positions, atoms.cell[:], True, "ijS"
            )
            self._edges = torch.tensor(np.stack([others, centres]).astype(np.int64))
            self._shifts = torch.tensor(shifts @ atoms.cell[:])
            self._listed_at = atoms.get_positions()
        positions = torch.tensor(atoms.positions, requires_grad=True)
        ends, starts = (positions.index_select(0, row) for row in self._edges)
        vectors = ends - starts + self._shifts
        energy = self._module(torch.tensor(atoms.numbers), self._edges, vectors).sum()
        by_positions, by_vectors = torch.autograd.grad(energy, [positions, vectors])
        stress = (vectors.detach().T @ by_vectors).numpy() / atoms.get_volume()
        self.results = {
            "energy": energy.item(),
            "forces": -by_positions.numpy(),
            "stress": full_3x3_to_voigt_6_stress(stress),
        }


def beside_calculator(scale: float, seconds: float) -> None:
    """Time SevenNet-0 both ways, with torch's number of threads."""
    potential = keyreduce.Potential.load(_file_of("7net-0", "float32"), torch.get_num_threads())
    for molecules in 64, 640:
        size = max(round(molecules * scale), 1), torch.initial_seed()
        ours, own = Steps(ThroughModule(potential), *size), Steps(potential.calculator(), *size)
        if not np.abs(ours.at(FLIGHT) - own.at(FLIGHT)).max() <= 1e-4:
            raise SystemExit("the module's forces differ from the calculator's")
        module, calculator = _in_turns(seconds, ours.seconds, own.seconds)
        print(
            f"SevenNet-0, {len(own.atoms)} atoms: module {module * 1e3:.3g} ms, "
            f"calculator {calculator * 1e3:.3g} ms"
        )
        _report("the module's time, beside the calculator's", module / calculator, at_most=1.15)
