"""The convolution on a GPU, beside e3nn and the device's copy bandwidth."""

from functools import partial

import torch
from harness.measure import race
from harness.report import OURS, Target, compare, verdict

from equivariant import passes
from equivariant.convolution import Load
from equivariant.layers import LAYERS


def convolve(device: torch.device, scale: float, seconds: float) -> None:
    """Time two layers on 1M edges."""
    for name in "MACE small", "SevenNet-0":
        with device:
            load = Load(*LAYERS[name], 100 * scale)
        kind = passes.gradients
        compare(
            f"convolve: {name}, with all gradients",
            {OURS: load.ours(kind), "e3nn": load.theirs(kind)},
            [Target("e3nn", at_least=10)],
            seconds,
            relative_to_largest=True,
        )
        weights = load.inputs[-1]
        copy = partial(torch.empty_like(weights).copy_, weights)
        times = race({OURS: load.ours(passes.forward), "copy": [copy]}, seconds)
        moved = sum(tensor.nbytes for tensor in load.inputs)
        share = (moved / times[OURS]) / (2 * weights.nbytes / times["copy"])
        outcome = f"{share:.0%} of the copy bandwidth; target >= 50%: {verdict(share >= 0.5)}"
        print(f"convolve: {name}, forward\n  {OURS:<14}{times[OURS]:10.3f} ms   {outcome}")


SUITES = [convolve]
