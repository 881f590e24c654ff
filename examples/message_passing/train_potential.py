"""Trains the potential on energies and forces, and saves it for simulation engines."""

import argparse
from pathlib import Path

import ase.io
import keyreduce
import numpy as np
import torch
from ase import Atoms
from batches import SYMBOLS, Batch, alloy, batch_of, energies_and_forces
from for_lammps import save_for_lammps
from potential import Potential
from torch import Tensor


class Labelled:
    """Structures with their reference energies and forces."""

    def __init__(self, structures: list[Atoms], model: Potential) -> None:
        self.batch = batch_of(structures, model)
        self.sizes = torch.tensor([len(atoms) for atoms in structures])
        self.energies = torch.tensor([atoms.get_potential_energy() for atoms in structures])
        self.forces = torch.from_numpy(np.concatenate([atoms.get_forces() for atoms in structures]))

    def errors(self, model: Potential, training: bool = False) -> tuple[Tensor, Tensor]:
        """Return the mean square errors of the energy per atom and of the forces."""
        energies, forces = energies_and_forces(model, self.batch, training)
        per_atom = (energies - self.energies) / self.sizes
        return per_atom.square().mean(), (forces - self.forces).square().mean()


def train(steps: int, seed: int) -> tuple[Potential, Labelled]:
    """Return the trained model, and structures that it has not seen."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    model = Potential(SYMBOLS).double()
    seen, unseen = (
        Labelled([alloy(rng, (2, 1, 1), rng.uniform(0.03, 0.18)) for _ in range(count)], model)
        for count in (40, 10)
    )
    optimiser = torch.optim.LBFGS(
        model.parameters(), max_iter=steps, history_size=30, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        energy_error, force_error = seen.errors(model, training=True)
        total = 10 * energy_error + force_error
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return model.requires_grad_(False), unseen


def save_package(model: Potential, example: Batch, path: Path) -> None:
    """Compile the energies, and their gradients by the positions and the cells, into a package."""
    program = keyreduce.export_with_gradients(model, example, wrt=[2, 3])
    # A package keeps none of the model's attributes, but it can carry strings.
    metadata = {
        "cutoff": repr(model.cutoff),
        "symbols": " ".join(model.symbols),
        "masses": " ".join(map(repr, model.masses)),
    }
    torch._inductor.aoti_compile_and_package(
        program, package_path=str(path), inductor_configs={"aot_inductor.metadata": metadata}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="build/potential", help="where to save")
    parser.add_argument("--steps", type=int, default=300, help="the number of L-BFGS iterations")
    parser.add_argument("--seed", type=int, default=0, help="seeds the data and the weights")
    parser.add_argument("--package", action="store_true", help="also compile potential.pt2")
    parser.add_argument("--lammps", action="store_true", help="also compile lammps.pt2")
    options = parser.parse_args()

    model, unseen = train(options.steps, options.seed)
    energy_error, force_error = (1000 * error.sqrt().item() for error in unseen.errors(model))
    print(f"RMSE on unseen structures: {energy_error:.1f} meV/atom, {force_error:.0f} meV/Å")
    print(f"RMS of their forces: {1000 * unseen.forces.square().mean().sqrt():.0f} meV/Å")

    options.output.mkdir(parents=True, exist_ok=True)
    keyreduce.enable_torchscript()
    torch.jit.script(model).save(options.output / "potential.pt")  # type: ignore[attr-defined]
    start = alloy(np.random.default_rng(options.seed), (3, 3, 3), 0.08)
    ase.io.write(options.output / "start.xyz", start.copy())
    print(f"saved potential.pt and start.xyz in {options.output}")
    if options.package:
        save_package(model, unseen.batch, options.output / "potential.pt2")
        print(f"saved potential.pt2 in {options.output}")
    if options.lammps:
        save_for_lammps(model, options.output / "lammps.pt2")
        print(f"saved lammps.pt2 in {options.output}")


if __name__ == "__main__":
    main()
