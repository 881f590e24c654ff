"""MACEs with the blocks of the published families, and with random weights.

As MACE initialises them, the later layers and the higher powers hardly move the forces. The weights
are therefore scaled until each layer's results have the size of a trained model's, about 1.
"""

import contextlib
import copy
import functools
import itertools

import keyreduce
import pytest
import torch

pytest.importorskip("mace", reason="needs mace-torch, which `make test-potentials` installs")
keyreduce.enable_torchscript()

from e3nn import nn, o3  # noqa: E402
from mace import modules  # noqa: E402
from potentials import ELEMENTS, Mace  # noqa: E402

from support.frozen import STRUCTURES  # noqa: E402
from support.models import default_type  # noqa: E402

_SMALL = {"hidden": "5x0e + 5x1o", "elements": [1, 6, 8, 14], "avg_num_neighbors": 3.0}
_SMALL |= {"r_max": 4.5, "radial_MLP": [12, 9], "atomic_inter_scale": 4.0}
_PLAIN = {"first": "RealAgnosticInteractionBlock"}
_AGNESI = {"distance_transform": "Agnesi", "pair_repulsion": True}
_DENSITY = _AGNESI | {
    "first": "RealAgnosticDensityInteractionBlock",
    "later": "RealAgnosticDensityResidualInteractionBlock",
}
_GATED = "RealAgnosticResidualNonLinearInteractionBlock"
_HEADS = {"heads": ["pbe", "r2scan", "spice"], "atomic_inter_scale": [2.0, 6.0, 3.0]}
_HEADS |= {"atomic_inter_shift": [0.1, -0.4, 0.0]}
_MH1 = _AGNESI | _HEADS | {"first": _GATED, "later": _GATED, "apply_cutoff": False}
_MH1 |= {"use_agnostic_product": True, "use_edge_irreps_first": True}
_MH1 |= {"readout_cls": modules.blocks.NonLinearBiasReadoutBlock}
_PUBLISHED = {"elements": ELEMENTS, "avg_num_neighbors": 3.0}
MACES = {
    "MP-0 small": _SMALL | {"hidden": "17x0e"},
    "MP-0 medium": _SMALL,
    "MP-0 large": _SMALL | {"hidden": "3x0e + 3x1o + 3x2e"},
    "MP-0b": _SMALL | _PLAIN | _AGNESI,
    # OMAT-0 has the same blocks.
    "MPA-0": _SMALL | _DENSITY | {"max_ell": 2},
    "OFF": _SMALL | _PLAIN | {"hidden": "33x0e + 33x1o", "num_bessel": 8, "r_max": 5.0},
    "MH-1": _SMALL | _MH1 | {"edge_irreps": o3.Irreps("3x0e + 3x1o"), "max_ell": 2, "r_max": 4.0},
    "four layers": _SMALL
    | _HEADS
    | {"num_interactions": 4, "correlation": [1, 4, 2, 3], "max_ell": 1}
    | {"distance_transform": "Soft", "later": _DENSITY["later"], "apply_cutoff": False},
    "one layer": _SMALL | {"num_interactions": 1, "max_ell": 4, "correlation": 2},
    "last readout": _SMALL
    | _PLAIN
    | {"later": _PLAIN["first"], "num_interactions": 3, "use_last_readout_only": True}
    | {"radial_type": "gaussian", "max_ell": 2, "hidden": "1x0e + 1x1o"},
    "MPA-0 medium": _PUBLISHED | _DENSITY,
    "MH-1 full": _PUBLISHED
    | _MH1
    | {"hidden": "512x0e + 512x1o", "edge_irreps": o3.Irreps("128x0e + 128x1o")},
}


def head_of(name):
    return "r2scan" if "heads" in MACES[name] else None


def _size_of(tensor):
    return tensor.square().mean().sqrt().item() or 1


def _scale_each_block(layer, inputs, result):
    """This is for e3nn's linear layers and products. Each instruction has weights of its own."""
    weighted = [one for one in layer.instructions if getattr(one, "i_in", 0) >= 0]
    for instruction, weights in zip(weighted, layer.weight_views(), strict=False):
        weights.data /= _size_of(result[:, layer.irreps_out.slices()[instruction.i_out]])
    return layer.forward(*inputs)


def _scale_whole(layer, inputs, result):
    for parameter in (layer[-1] if isinstance(layer, nn.FullyConnectedNet) else layer).parameters():
        parameter.data /= _size_of(result)
    return layer.forward(*inputs)


def _scale_messages(block, _, result):
    """The sum over the neighbours has been divided by their number, or by their density."""
    messages, skipped = result
    last = block.linear_2 if hasattr(block, "linear_2") else block.linear
    last.weight.data /= _size_of(messages)
    return messages / _size_of(messages), skipped


def _make_every_layer_matter(model):
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "beta")):
            parameter.data.uniform_(0.2, 0.6)
        elif name.endswith("alpha"):
            parameter.data.fill_(1.5)
        elif ".conv_tp_weights." in name:
            # Trained radial functions turn more sharply than new ones.
            parameter.data *= 1.5
    scalings = {
        o3.Linear: _scale_each_block,
        o3.FullyConnectedTensorProduct: _scale_each_block,
        nn.FullyConnectedNet: _scale_whole,
        modules.symmetric_contraction.Contraction: _scale_whole,
        modules.InteractionBlock: _scale_messages,
    }
    batch = Mace().batch(model, [STRUCTURES[name]() for name in ("liquid", "crystal", "molecule")])
    with contextlib.ExitStack() as hooks, torch.jit.optimized_execution(False):
        for layer, (kind, scaling) in itertools.product(model.modules(), scalings.items()):
            if isinstance(layer, kind):
                hooks.enter_context(layer.register_forward_hook(scaling))
        model(batch, compute_force=False)
    shape = len(model.heads), len(model.atomic_numbers)
    model.atomic_energies_fn.atomic_energies = -2000 * torch.rand(shape)


@functools.cache
def _built(name):
    with default_type(torch.float64):
        model = Mace.model(**MACES[name])
        _make_every_layer_matter(model)
    return model


def stock(name):
    """Return a new float64 copy of a model."""
    return copy.deepcopy(_built(name))


def results_of(model, atoms, head=None, dtype="float64"):
    """Return what MACE's own calculator gives. A stress needs a cell."""
    atoms = atoms.copy()
    with default_type(getattr(torch, dtype)), torch.jit.optimized_execution(False):
        atoms.calc = Mace().calculator(model, head=head, default_dtype=dtype)
        atoms.get_forces()
    keys = "energy", "energies", "forces", *(["stress"] if atoms.pbc.all() else [])
    return {key: atoms.calc.results[key] for key in keys}
