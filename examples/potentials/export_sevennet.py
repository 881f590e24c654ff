"""Compiles an accelerated SevenNet model into an AOTInductor package, for examples/lammps."""

import argparse
from pathlib import Path
from typing import Any

import keyreduce
import torch
from ase.data import chemical_symbols
from potentials import SevenNet
from torch import Tensor


class AtomicEnergies(torch.nn.Module):
    """A SevenNet model as a function of tensors alone. It takes the model over."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if model.modal_map:
            raise ValueError(f"models with several modalities are not supported: {model.modal_map}")
        # The exported program computes the gradients, and the engine looks up the species.
        model.delete_module_by_key("force_output")
        model.key_grad, model.eval_type_map = None, False
        model.set_is_batch_data(False)
        self.model = model

    def forward(self, species: Tensor, pairs: Tensor, vectors: Tensor) -> Tensor:
        """Return the energy of each atom, in eV and float64.

        Args:
            species: `[atoms]`, the index of each atom's element among the model's.
            pairs: `[pairs, 2]`, the atoms `(i, j)` within the cutoff, in both directions.
            vectors: `[pairs, 3]`, from `i` to `j`, in Å and float64.
        """
        data = {"x": species, "edge_index": pairs.t(), "edge_vec": vectors.float()}
        energies: Tensor = self.model(data)["atomic_energy"]
        return energies.squeeze(1).double()


def export(model: Any) -> torch.export.ExportedProgram:
    """Return the program that gives the atoms' energies, and the gradient by the vectors."""
    example = torch.zeros(7).long(), torch.zeros(20, 2).long(), torch.ones(20, 3).double()
    atoms, pairs = {0: torch.export.Dim.DYNAMIC}, {0: torch.export.Dim.DYNAMIC}
    return keyreduce.export_with_gradients(
        AtomicEnergies(model), example, wrt=[2], dynamic_shapes=(atoms, pairs, pairs)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a file, or the name of a trained model such as 7net-0")
    parser.add_argument("package", type=Path, help="the file to write, which ends in .pt2")
    parser.add_argument("--tabulate", action="store_true", help="use radial tables")
    options = parser.parse_args()
    if options.package.suffix != ".pt2":
        parser.error(f"the package's name must end in .pt2, got {options.package}")

    model: Any = keyreduce.accelerate(SevenNet.model(options.checkpoint), options.tabulate)
    numbers = sorted(model.type_map, key=model.type_map.get)
    metadata = {
        "cutoff": repr(float(model.cutoff)),
        "elements": " ".join(chemical_symbols[number] for number in numbers),
    }
    options.package.parent.mkdir(parents=True, exist_ok=True)
    torch._inductor.aoti_compile_and_package(
        export(model),
        package_path=str(options.package),
        inductor_configs={"aot_inductor.metadata": metadata},
    )
    print(f"saved {options.package}")


if __name__ == "__main__":
    main()
