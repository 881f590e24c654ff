"""Whole potentials on periodic water: unchanged, accelerated, and accelerated with radial tables.

A step takes a neighbour list, and gives the energy, the forces and the stress. keyreduce builds its
graph within the step.
"""

import copy
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import keyreduce
import torch
from ase.build import bulk
from harness.measure import Contenders, Reducer, fastest, peak_bytes, race
from harness.remote import Peer, running
from harness.report import OURS, check_answers, verdict
from potentials import Mace, NequIP, SevenNet
from torch import Tensor
from water import water

from equivariant import passes

TABLES = "with tables"
PACKAGES: dict[str, Any] = {"SevenNet-0": SevenNet(), "NequIP": NequIP(), "MACE": Mace()}
# The targets hold for this many molecules.
MOLECULES = 64
_SPEED = {"SevenNet-0": 10, "NequIP": 6, "MACE": 10}
_TRAINING_SPEED = {"SevenNet-0": 9, "NequIP": 6, "MACE": 9}
_MEMORY = {"SevenNet-0": 4, "NequIP": 3, "MACE": 4}


class Potential:
    """The three forms of one model."""

    def __init__(self, name: str) -> None:
        self.name, self.package = name, PACKAGES[name]
        stock = self.package.model()
        self.models = {"stock": stock, OURS: keyreduce.accelerate(copy.deepcopy(stock))}
        other, start = copy.deepcopy(stock), time.perf_counter()
        self.models[TABLES] = keyreduce.accelerate(other, tabulate=True)
        # The first step fits the tables.
        self.step(TABLES, self.batch(1))
        self.fit_seconds = time.perf_counter() - start

    def batch(self, molecules: float) -> dict[str, Tensor]:
        """Return a box of water, with its neighbour list."""
        box = water(max(round(molecules), 1), seed=torch.initial_seed())
        batch: dict[str, Tensor] = self.package.batch(self.models["stock"], [box])
        return batch

    def title(self, batch: dict[str, Tensor]) -> str:
        """Name the model and the size of its input."""
        atoms = len(batch["positions" if "positions" in batch else "pos"])
        return f"{self.name}, {atoms} atoms, {batch['edge_index'].shape[1]} edges"

    def step(self, who: str, batch: dict[str, Tensor]) -> list[Tensor]:
        """Return the energy, the forces and the stress."""
        return [one.detach() for one in self.package.predict(self.models[who].eval(), batch)]

    def train(self, who: str, batch: dict[str, Tensor]) -> list[Tensor]:
        """Return the gradient of a loss on the energy and the forces, for all parameters."""
        model = self.models[who].train()
        energy, forces, _ = self.package.predict(model, batch)
        loss = (energy.sum() / len(forces)).square() + forces.square().mean()
        trained = [one for one in model.parameters() if one.requires_grad]
        found = torch.autograd.grad(loss, trained, allow_unused=True)
        return [torch.cat([one.flatten() for one in found if one is not None])]


def _outcome(ratio: float, target: float | None) -> str:
    return "" if target is None else f"; target >= {target}x: {verdict(ratio >= target)}"


def _compare(
    title: str, calls: dict[str, Reducer], targets: dict[str, float], seconds: float, memory: bool
) -> dict[str, float]:
    """Time the calls, and print each beside the first. With `memory`, the targets concern that."""
    contenders = {who: [call] for who, call in calls.items()}
    check_answers(title, contenders, relative_to_largest=True)
    times = {who: time for who, (time, _) in fastest(contenders, seconds).items()}
    peaks = {who: peak_bytes(call) / 1e6 for who, call in calls.items()} if memory else {}
    peer = next(iter(calls))
    print(title)
    for who, milliseconds in times.items():
        ratio = times[peer] / milliseconds
        line = f"  {who:<14}{milliseconds:9.1f} ms{ratio:7.1f}x as fast"
        if memory:
            ratio = peaks[peer] / max(peaks[who], 1)
            line += f"{peaks[who]:9.0f} MB{ratio:7.1f}x less"
        print(line + _outcome(ratio, targets.get(who)), flush=True)
    return times


def beside_stock(scale: float, seconds: float, name: str, memory: bool = False) -> dict[str, float]:
    """Time a step and a training step at the usual size, and return the times of the step."""
    potential = Potential(name)
    batch = potential.batch(MOLECULES * scale)
    print(f"{name}: accelerate took {potential.fit_seconds:.1f} s, with the fitting of its tables")
    calls: dict[str, Reducer] = {
        who: partial(potential.step, who, batch) for who in potential.models
    }
    has_targets = scale == 1
    targets: dict[str, float] = {OURS: (_MEMORY if memory else _SPEED)[name]} if has_targets else {}
    times = _compare(potential.title(batch), calls, targets, seconds, memory)
    calls = {who: partial(potential.train, who, batch) for who in ("stock", OURS)}
    title = f"{potential.title(batch)}, a training step"
    targets = {OURS: _TRAINING_SPEED[name]} if has_targets and not memory else {}
    _compare(title, calls, targets, seconds, memory)
    return times


def by_size(scale: float, seconds: float, name: str) -> dict[int, dict[str, float]]:
    """Time a step on 24, 192 and 1920 atoms. The stock models need up to 20 GB for the last."""
    potential, results = Potential(name), {}
    for molecules in MOLECULES // 8, MOLECULES, 10 * MOLECULES:
        batch = potential.batch(molecules * scale)
        calls: dict[str, Reducer] = {
            who: partial(potential.step, who, batch) for who in potential.models
        }
        atoms = 3 * max(round(molecules * scale), 1)
        results[atoms] = _compare(potential.title(batch), calls, {}, seconds, False)
    return results


def beside_compiled(scale: float, seconds: float, name: str) -> None:
    """Time a step beside the stock model under `make_fx` and Inductor, which takes minutes."""
    potential = Potential(name)
    batch = potential.batch(MOLECULES * scale)
    potential.models["stock"].requires_grad_(False)

    def stock(*tensors: Tensor) -> list[Tensor]:
        return potential.step("stock", dict(zip(batch, tensors, strict=True)))

    calls: dict[str, Reducer] = {"compiled": passes.compiled(stock, list(batch.values()))}
    calls |= {who: partial(potential.step, who, batch) for who in (OURS, TABLES)}
    _compare(potential.title(batch), calls, {OURS: 3}, seconds, False)


def growth(scale: float, seconds: float, name: str) -> None:
    """Print the time and the peak memory of a step on 1,000 atoms and on ten times as many."""
    potential = Potential(name)
    batches = [potential.batch(molecules * scale) for molecules in (334, 3340)]
    for who in OURS, TABLES:
        calls = [partial(potential.step, who, batch) for batch in batches]
        times = list(race({"small": calls[:1], "large": calls[1:]}, seconds).values())
        peaks = [peak_bytes(call) / 1e6 for call in calls]
        print(f"{potential.title(batches[1])}, {who}: a tenth of it, and the whole")
        for (small, large), unit in (times, "ms"), (peaks, "MB"):
            outcome = f"{large / small:.1f}x; target <= 13x: {verdict(large <= 13 * small)}"
            print(f"  {small:9.0f}{large:9.0f} {unit}   {outcome}", flush=True)


def step_with_tables(name: str, scale: float) -> Reducer:
    """Return a step at the usual size."""
    potential = Potential(name)
    return partial(potential.step, TABLES, potential.batch(MOLECULES * scale))


def beside_release(scale: float, seconds: float, name: str, release: str) -> None:
    """Time a step with tables in turns with the release that is built in the folder `release`."""
    folders = [f"{release}/installed", f"{release}/examples/potentials", os.environ["PYTHONPATH"]]
    settings = {"PYTHONPATH": os.pathsep.join(folders)}
    with running(Path(sys.executable), "equivariant.release_server", settings) as server:
        server.ask("load", name, scale, torch.initial_seed())
        contenders: Contenders = {
            OURS: [step_with_tables(name, scale)],
            "release": [Peer(server, name)],
        }
        now, before = race(contenders, seconds).values()
    outcome = _outcome(before / now, 1)
    print(f"{name}, with tables: {now:.1f} ms, {before / now:.2f}x as fast as the release{outcome}")


def table_fitting() -> None:
    """Print what the tables of five elements cost, for the shape of MACE-MPA-0 medium."""
    package = PACKAGES["MACE"]
    blocks = {"first": "RealAgnosticDensityInteractionBlock"}
    blocks["later"] = "RealAgnosticDensityResidualInteractionBlock"
    model = package.model(distance_transform="Agnesi", pair_repulsion=True, **blocks)
    atoms = bulk("MgO", "rocksalt", a=4.2, cubic=True)
    atoms.symbols = "MgOCaONiOZnO"
    step = partial(package.predict, model, package.batch(model, [atoms]))
    keyreduce.accelerate(model, tabulate=True)
    start = time.process_time()
    gigabytes = peak_bytes(step) / 1e9
    seconds = time.process_time() - start
    print("MACE-MPA-0's shape: the first step on 5 elements, which fits their 15 pairs")
    print(f"  {seconds:6.1f} s of CPU time; target <= 5: {verdict(seconds <= 5)}")
    print(f"  {gigabytes:6.2f} GB; target <= 0.5: {verdict(gigabytes <= 0.5)}")


def table_errors(scale: float, name: str) -> None:
    """Print the errors of the tables, each as a share of the largest exact value."""
    potential, results = Potential(name), []
    batch = potential.batch(MOLECULES * scale)
    moved = next(batch[key] for key in ("edge_vec", "positions", "pos") if key in batch)
    for who in OURS, TABLES:
        # Training mode keeps the graph of the forces. With frozen parameters, it keeps the tables.
        model = potential.models[who].requires_grad_(False).train()
        moved.requires_grad_()
        _, forces, stress = potential.package.predict(model, batch)
        direction = torch.randn(forces.shape, generator=torch.Generator().manual_seed(0))
        (product,) = torch.autograd.grad((forces * direction).sum(), moved)
        if moved is batch.get("edge_vec"):
            # SevenNet takes the vector of each edge, which is the difference of two positions.
            first, second = (
                keyreduce.by_index(product, ids, len(forces)) for ids in batch["edge_index"]
            )
            product = second - first
        results.append([forces, stress, product])
    print(f"{potential.title(batch)}: the largest error of the tables")
    titles = "forces", "stress", "Hessian times a vector"
    for title, exact, tabulated in zip(titles, *results, strict=True):
        print(f"  {title:<24}{(tabulated - exact).abs().max() / exact.abs().max():8.1e}")
