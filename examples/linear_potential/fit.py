"""Fit a linear interatomic potential to energies and forces, and test it on held-out structures."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from descriptors import Basis
from labels import Sample, emt_labels, file_labels, label_keys, lennard_jones_labels
from model import Baseline, LinearModel
from plot import Parity, rms, save_parity_plot
from structures import InputError, add_file_options, bundled_structures, read_structures

HOLD_OUT_ONE_IN = 5
# Gradients are dense, and the number of features grows with the square of the number of elements.
MAX_FEATURES = 3000


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="any file that ASE reads (default: ASE's structures)")
    add_file_options(parser)
    add("--energy-key", metavar="NAME", help="the field that holds the energy")
    add("--forces-key", metavar="NAME", help="the field that holds the forces")
    add("--stress-key", metavar="NAME", help="the field that holds the stress or virial, or none")
    add("--emt", action="store_true", help="ignore the file's labels and use EMT")
    add("--lennard-jones", action="store_true", help="use a toy potential for any elements instead")
    add("--cutoff", type=float, default=5.0, help="the cutoff, 1 to 10 Å (default: %(default)s)")
    add("--ridge", type=float, default=1e-10, help="regularisation (default: %(default)s)")
    add("--seed", type=int, default=0, help="seeds the rattling and split (default: %(default)s)")
    add("--plot", type=Path, default="build/parity.png", help="image file (default: %(default)s)")
    return parser.parse_args(argv)


def check_options(options: argparse.Namespace) -> None:
    """Reject values that argparse's types let through."""
    if not 1.0 <= options.cutoff <= 10.0:
        raise InputError(f"--cutoff must be from 1 to 10 Å, got {options.cutoff}")
    if not 1e-14 <= options.ridge <= 1.0:  # A smaller ridge would be lost in rounding.
        raise InputError(f"--ridge must be from 1e-14 to 1, got {options.ridge}")
    if options.seed < 0:
        raise InputError(f"--seed must not be negative, got {options.seed}")
    if options.file is None and (options.format or options.elements):
        raise InputError("--format and --elements need a file, whose name comes before them")
    names_a_field = options.energy_key or options.forces_key or options.stress_key
    if names_a_field and (options.emt or options.lennard_jones or options.file is None):
        raise InputError(
            "--energy-key, --forces-key and --stress-key need a file, "
            "and exclude --emt and --lennard-jones"
        )
    if options.emt and options.lennard_jones:
        raise InputError("pass either --emt or --lennard-jones, not both")


def split(samples: Sequence[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """Return training and held-out samples, keeping every element in the training set."""
    if len(samples) < HOLD_OUT_ONE_IN:
        raise InputError(f"a fit needs at least {HOLD_OUT_ONE_IN} structures, got {len(samples)}")
    remaining = Counter(z for sample in samples for z in set(sample.atoms.numbers))
    training: list[Sample] = []
    held_out: list[Sample] = []
    for index in np.random.default_rng(seed).permutation(len(samples)):
        elements = set(samples[index].atoms.numbers)
        wanted = len(held_out) < len(samples) // HOLD_OUT_ONE_IN
        if wanted and all(remaining[z] > 1 for z in elements):
            remaining.subtract(elements)
            held_out.append(samples[index])
        else:
            training.append(samples[index])
    if not held_out:
        raise InputError("no structure can be held out: each has an element that no other has")
    return training, held_out


def compare(
    references: Sequence[Sample], predictions: Sequence[Sample], baseline: Baseline, unit: str
) -> list[Parity]:
    """Pair each predicted energy, force and stress with its reference, where there is one."""
    energies, forces = [], []
    for samples in (references, predictions):
        energies.append([(s.energy - baseline.energy(s.atoms)) / len(s.atoms) for s in samples])
        forces.append(np.concatenate([s.forces.ravel() for s in samples]))
    parities = [
        Parity("energy", "Energy above the baseline", f"{unit}/atom", *np.array(energies)),
        Parity("forces", "Force components", f"{unit}/Å", *forces),
    ]
    pairs = zip(references, predictions, strict=True)
    if stresses := [(a.stress, b.stress) for a, b in pairs if a.stress is not None]:
        title = "Stress components (not fitted)"
        reference, predicted = np.array(stresses).swapaxes(0, 1).reshape(2, -1)
        parities.append(Parity("stress", title, f"{unit}/Å³", reference, predicted))
    return parities


def run(options: argparse.Namespace) -> list[Parity]:
    """Fit, print the held-out errors and save the plot."""
    check_options(options)
    keys = None
    if options.file is None:
        source, structures = "ASE's molecules and crystals", bundled_structures(options.seed)
    else:
        source = options.file.name
        structures = read_structures(options.file, options.format, options.elements)
        if not (options.emt or options.lennard_jones):
            keys = label_keys(structures, options.energy_key, options.forces_key)
    if options.lennard_jones:
        samples, labels, unit = lennard_jones_labels(structures), "a toy Lennard-Jones model", "eV"
    elif keys is None:
        if options.stress_key not in (None, "none"):
            raise InputError("--stress-key needs a file that also has energies and forces")
        samples, labels, unit = emt_labels(structures), "ASE's EMT", "eV"
    else:
        samples, unit = file_labels(structures, *keys, options.stress_key), "E"
        labels = f"the file's {keys[0]!r} and {keys[1]!r} (E is its unit of energy)"
    training, held_out = split(samples, options.seed)
    basis = Basis(structures, options.cutoff)
    if basis.size > MAX_FEATURES:
        raise InputError(
            f"{len(basis.elements)} elements need {basis.size} features, "
            f"but this example stops at {MAX_FEATURES}; use fewer elements"
        )
    print(f"Structures: {source}, {len(training)} to fit and {len(held_out)} held out")
    print(f"Labels:     {labels}")
    print(f"Features:   {basis.size}, with a cutoff of {basis.cutoff:g} Å")

    model = LinearModel.fit(training, basis, options.ridge)
    predictions = list(model.predict(held_out))
    parities = compare(held_out, predictions, model.baseline, unit)

    print(f"\n{'Held-out RMSE':<14}{'model':>10}{'baseline':>10}")
    for p in parities:
        print(f"{p.name:<14}{p.error:>10.3g}{p.baseline_error:>10.3g}  {p.unit}")
    print("The baseline has one energy for each element, and no forces or stress.")
    stresses = [s.stress for s in predictions if s.stress is not None]
    if stresses and all(s.stress is None for s in held_out):
        size = rms(np.array(stresses))
        print(
            f"There is no reference stress; the predicted one has an RMS of {size:.3g} {unit}/Å³."
        )

    try:
        save_parity_plot(parities, f"Held-out structures: {source}\nLabels: {labels}", options.plot)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot save the plot to {options.plot}: {error}") from error
    print(f"\nParity plot: {options.plot}")
    return parities


def main(argv: Sequence[str] | None = None) -> int:
    """Run the example and return its exit status."""
    try:
        run(parse_arguments(argv))
    except InputError as error:
        print("error:", *str(error).split(), file=sys.stderr)  # ASE's messages can span lines.
        return 1
    except MemoryError:
        print("error: out of memory; use smaller structures or a smaller --cutoff", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
