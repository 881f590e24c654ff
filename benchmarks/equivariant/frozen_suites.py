"""Frozen potentials on the CPU. They run with the default allocator."""

from functools import partial

from harness.selection import Suite

from equivariant.process import call
from equivariant.suites import RELEASE

_call = partial(call, group="sevenn", tuned=False)


def frozen_models(scale: float, seconds: float) -> None:
    """Compare a step of each frozen model with that of the stock model."""
    for name in "7net-0", "7net-l3i5", "M":
        _call("frozen.beside_stock", scale, seconds, name)


def frozen_beside_tables(scale: float, seconds: float) -> None:
    """Compare a step with `accelerate` and its tables, from `make bench-release` if it ran."""
    folders = [RELEASE / "installed", RELEASE / "examples/potentials"]
    first = [str(folder.resolve()) for folder in folders if folders[0].exists()]
    print("The peer is", "the earlier release" if first else "this release")
    _call("frozen.beside_tables", scale, seconds, first)


def frozen_threads(scale: float, seconds: float) -> None:
    """Compare one thread with two, float64 with float32, and a step with the processor's peak."""
    _call("frozen.threads_and_types", scale, seconds)


def frozen_sizes(scale: float, seconds: float) -> None:
    """Measure the time to the first forces, the memory per atom, and a step on 100,000 atoms."""
    _call("frozen.start_and_size", scale, seconds)


def frozen_mace(scale: float, seconds: float) -> None:
    """Compare a frozen MACE with Symmetrix-XL."""
    _call("frozen_mace.beside_symmetrix", scale, seconds, group="mace")


def frozen_compounds(scale: float, seconds: float) -> None:
    """Run a frozen MACE on crystals whose pairs of elements are new to it."""
    _call("frozen_mace.new_compounds", group="mace")


def frozen_module(scale: float, seconds: float) -> None:
    """Compare a step through `PotentialModule` with one through the calculator."""
    _call("frozen_module.beside_calculator", scale, seconds)


SUITES: list[Suite] = [
    frozen_mace,
    frozen_compounds,
    frozen_models,
    frozen_beside_tables,
    frozen_threads,
    frozen_sizes,
    frozen_module,
]
