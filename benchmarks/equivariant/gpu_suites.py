"""The equivariant operators on a GPU, beside e3nn, torch and the device's copy bandwidth."""

import copy
from functools import partial

import torch
from harness.measure import race
from harness.report import OURS, Target, compare, verdict
from keyreduce import equivariant
from torch import Tensor

from equivariant import passes
from equivariant.convolution import Load
from equivariant.interaction import Interaction
from equivariant.layers import LAYERS
from equivariant.step import Form, Potential


def _e3nn_in_quarters(load: Load) -> list[Tensor]:
    """Run e3nn with all gradients on a quarter of the edges at a time, to fit in memory."""
    upstream, x, y, weights = load.inputs
    results = []
    for src, dst, *of_edges in zip(
        *(one.chunk(4) for one in (load.src, load.dst, y, weights)), strict=True
    ):
        part = copy.copy(load)
        part.src, part.dst = src, dst
        results.append(passes.gradients(part.by_e3nn)(upstream, x, *of_edges))
    outs, dx, dy, dw = zip(*results, strict=True)
    return [sum(outs[1:], outs[0]), sum(dx[1:], dx[0]), torch.cat(dy), torch.cat(dw)]


def convolve(device: torch.device, scale: float, seconds: float) -> None:
    """Time two layers on 1M edges."""
    for name in "MACE small", "SevenNet-0":
        with device:
            load = Load(*LAYERS[name], 100 * scale)
        compare(
            f"convolve: {name}, with all gradients",
            {OURS: load.ours(passes.gradients), "e3nn": [partial(_e3nn_in_quarters, load)]},
            [Target("e3nn", at_least=10)],
            seconds,
            relative_to_largest=True,
        )
        weights = load.inputs[-1]
        copying = partial(torch.empty_like(weights).copy_, weights)
        times = race({OURS: load.ours(passes.forward), "copy": [copying]}, seconds)
        moved = sum(tensor.nbytes for tensor in load.inputs)
        share = (moved / times[OURS]) / (2 * weights.nbytes / times["copy"])
        outcome = f"{share:.0%} of the copy bandwidth; target >= 50%: {verdict(share >= 0.5)}"
        print(f"convolve: {name}, forward\n  {OURS:<14}{times[OURS]:10.3f} ms   {outcome}")


def contract(device: torch.device, scale: float, seconds: float) -> None:
    """Compare a cubic of 16 components with the dense products by which MACE evaluates one."""
    nodes, channels, paths = max(round(10_000 * scale), 1), 128, 23
    dense = torch.randn(1, 16, 16, 16, paths) * (torch.rand(1, 16, 16, 16, paths) < 0.01)
    polynomial, dense = equivariant.Polynomial([dense]).to(device), dense.to(device)
    with device:
        species = torch.randint(8, (nodes,))
        shapes = (nodes, channels, 1), (nodes, channels, 16), (8, paths, channels)
        inputs = [torch.randn(shape) for shape in shapes]

    def by_einsum(x: Tensor, weights: Tensor) -> Tensor:
        pairs = torch.einsum("npu,nul->nulp", weights.index_select(0, species), x)
        out = torch.einsum("nulp,kijlp->nukij", pairs, dense)
        return torch.einsum("nuki,nui->nuk", torch.einsum("nukij,nuj->nuki", out, x), x)

    functions: dict[str, passes.Function] = {
        OURS: partial(equivariant.contract, polynomial, species=species),
        "einsum": by_einsum,
    }
    contenders = {
        name: [partial(passes.gradients(one), *inputs)] for name, one in functions.items()
    }
    compare("contract, with both gradients", contenders, [], seconds, relative_to_largest=True)


def interaction(device: torch.device, scale: float, seconds: float) -> None:
    """Time a whole layer with forces on 200,000 edges, without a radial table and with one."""
    layer = Interaction(64).to(device)
    atoms = layer.random_atoms(max(round(4000 * scale), 2), 50)
    contenders = {
        OURS: [partial(layer.forces, atoms, accelerated=True)],
        "e3nn": [partial(layer.forces, atoms, accelerated=False)],
    }
    compare("interaction layer, with forces", contenders, [], seconds, relative_to_largest=True)
    layer.tabulate()
    title = "interaction layer with a radial table, with forces"
    compare(title, contenders, [], seconds, relative_to_largest=True)


def step(device: torch.device, scale: float, seconds: float) -> None:
    """Time a whole step on 100,000 edges, without radial tables and with them."""
    potential = Potential(64).to(device)
    atoms = potential.random_structure(max(round(2000 * scale), 2), 50)
    titles: dict[Form, str] = {"exact": "whole step", "tables": "whole step with radial tables"}
    for form, title in titles.items():
        contenders = {
            OURS: [partial(potential.step, atoms, form)],
            "e3nn": [partial(potential.step, atoms, "stock")],
        }
        compare(title, contenders, [], seconds, relative_to_largest=True)


SUITES = [step, convolve, contract, interaction]
