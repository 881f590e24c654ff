"""`keyreduce freeze`: turns a package's file into a frozen potential."""

import argparse
import contextlib
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from keyreduce_runtime import Potential

from .._torchscript import enable_torchscript
from ..potentials.freezing import freeze_and_report
from ..potentials.freezing._check import Expected
from ._model_files import load_model

_DESCRIPTION = """\
Turn a SevenNet, NequIP or MACE into a frozen potential: one file that runs in ASE, LAMMPS and C++,
without torch or the model's package. Freezing needs that package. The result is compared with the
model, and OUTPUT is replaced only once the new file is whole.

Opening a checkpoint runs its pickle, so freeze only models that you trust. A frozen file holds no
code, and opening it runs nothing.
"""
_EXAMPLES = """\
examples:
  keyreduce freeze 7net-0 sevennet.safetensors
  keyreduce freeze checkpoint_best.pth water.safetensors --elements H O
  keyreduce freeze mace.model mace.safetensors --head Default --dtype float32
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "freeze",
        help="turn a model into a file for fast simulation on CPUs",
        usage="keyreduce freeze [-h] MODEL OUTPUT [--elements ELEMENT ...] [--dtype TYPE] "
        "[--head NAME]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a SevenNet checkpoint or name, a MACE .model, or a NequIP .ckpt or .nequip.zip",
    )
    parser.add_argument(
        "output", type=Path, metavar="OUTPUT", help="the .safetensors file to write"
    )
    parser.add_argument(
        "--elements",
        nargs="+",
        metavar="ELEMENT",
        help="the symbols or atomic numbers to keep (default: all that the model knows)",
    )
    parser.add_argument(
        "--dtype",
        type=str.lower,
        choices=["float32", "float64"],
        help="the type of the arithmetic (default: the model's)",
    )
    parser.add_argument(
        "--head", metavar="NAME", help="MACE's head or SevenNet's modality, if it has several"
    )
    parser.set_defaults(run=_run)


def _check_output(output: Path, model: str) -> None:
    """Refuse before the long work what would fail after it, or would destroy another file."""
    folder = output.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"the folder of {output} does not exist. Make it first")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"the folder of {output} cannot be written. Choose another")
    if not output.exists():
        return
    if not output.is_file():
        raise ValueError(f"{output} is no ordinary file. Name a file, such as model.safetensors")
    if Path(model).exists() and output.samefile(model):
        raise ValueError(f"{output} is the model itself. Give OUTPUT another name")
    with output.open("rb") as file:
        start = file.read(64)
    # The first entry of a frozen potential's header has this name.
    if start and b'"keyreduce.potential"' not in start:
        raise ValueError(f"{output} exists, and is no frozen potential. Give OUTPUT another name")


def _elements_of(words: list[str] | None) -> list[str | int] | None:
    if words is None:
        return None
    names = " ".join(words).replace(",", " ").split()
    return [int(name) if name.isdecimal() else name for name in names]


def _errors_of(potential: Potential, clusters: list[Expected]) -> str:
    force = energy = largest = 0.0
    for numbers, positions, energies, forces in clusters:
        result = potential.compute(numbers.numpy(), positions.numpy())
        force = max(force, np.abs(result.forces - forces.numpy()).max())
        energy = max(energy, abs(result.energy - energies.sum().item()) / len(numbers))
        largest = max(largest, forces.norm(dim=1).max().item())
    return (
        f"Largest error on {len(clusters)} clusters: {force:.1e} in forces of up to {largest:.3g}, "
        f"and {energy:.1e} in the energy per atom, in the model's units"
    )


def _run(arguments: argparse.Namespace) -> None:
    _check_output(arguments.output, arguments.model)
    start = time.monotonic()

    def announce(step: str) -> None:
        print(f"[{time.monotonic() - start:5.1f} s] {step}", file=sys.stderr, flush=True)

    enable_torchscript()
    # What the packages say as they load concerns their own code, and would bury the progress.
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore")
        model = load_model(arguments.model, announce)
        elements = _elements_of(arguments.elements)
        try:
            potential, clusters = freeze_and_report(
                model, elements, arguments.dtype, arguments.head, announce
            )
        except ValueError as error:
            cause = str(error).removeprefix("keyreduce.freeze: ")
            raise ValueError(f"{arguments.model}: {cause}") from None
    errors = _errors_of(potential, clusters)
    potential.save(arguments.output)
    contents = f"{potential.origin}, {len(potential.elements)} elements, {potential.dtype}"
    print(f"Wrote {arguments.output}: {contents}")
    print(errors)
