"""The tensor products of real models, as e3nn modules."""

from typing import Any

import torch

# The irreps of the nodes, and the greatest l of the harmonics. In SevenNet every irrep is even.
LAYERS = {
    "MACE small": ("128x0e", 3),
    "MACE medium": ("128x0e + 128x1o", 3),
    "MACE large": ("128x0e + 128x1o + 128x2e", 3),
    "SevenNet-0": ("128x0e + 64x1e + 32x2e", 2),
    "SevenNet-l3i5": ("128x0e + 64x1e + 32x2e + 32x3e", 3),
    "l = 4": ("32x0e + 32x1o + 32x2e + 32x3o + 32x4e", 4),
}


def layer_of(irreps: str, top: int, dtype: torch.dtype = torch.float32) -> Any:
    """Return the product of these node features with the harmonics up to l = `top`.

    It has every path whose result has the irrep of one of the harmonics.
    """
    from e3nn import o3

    nodes = o3.Irreps(irreps)
    harmonics = o3.Irreps.spherical_harmonics(top, 1 if "1e" in irreps else -1)
    paths = [
        (a, b, (channels, out))
        for a, (channels, first) in enumerate(nodes)
        for b, (_, second) in enumerate(harmonics)
        for out in first * second
        if out in harmonics
    ]
    instructions = [(a, b, c, "uvu", True) for c, (a, b, _) in enumerate(paths)]
    outs, default = o3.Irreps([out for _, _, out in paths]), torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        return o3.TensorProduct(nodes, harmonics, outs, instructions, shared_weights=False)
    finally:
        torch.set_default_dtype(default)
