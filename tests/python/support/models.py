"""Real SevenNet, NequIP and MACE models for the tests of `accelerate`, and structures for them.

SevenNet-0 and SevenNet-l3i5 are trained. The others have random weights.
"""

import copy
import functools
import warnings
from collections import Counter
from contextlib import contextmanager

import keyreduce
import pytest
import torch

from support.assertions import assert_near

pytest.importorskip("ase", reason="needs ase")

from ase import Atoms
from ase.build import bulk, molecule
from potentials import Mace, NequIP, SevenNet
from water import water

_NEQUIP = {"preset": "M", "num_layers": 2, "num_features": [8, 5, 3]}
_NEQUIP["type_names"] = ["H", "C", "O", "Si"]
_MACE = {"hidden": "5x0e + 5x1o", "elements": range(1, 15), "r_max": 4.5, "max_ell": 2}
_SEVENNET = {"irreps_manual": False, "channel": 4, "num_convolution_layer": 3, "shift": 0.0}
_SEVENNET |= {"self_connection_type": "nequip", "conv_denominator": 5.0, "scale": 1.0}
_PLAIN, _DENSITY = "RealAgnosticInteractionBlock", "RealAgnosticDensityInteractionBlock"
_GATED = "RealAgnosticResidualNonLinearInteractionBlock"
_ATTENTION = "RealAgnosticAttResidualInteractionBlock"
_AGNESI = {"distance_transform": "Agnesi", "pair_repulsion": True}

# For each model: the module that it needs, its package, and the arguments that build it.
MODELS = {
    "SevenNet-0": ("sevenn", SevenNet(), {"name": "7net-0"}),
    "SevenNet-l3i5": ("sevenn", SevenNet(), {"name": "7net-l3i5"}),
    # Its self-connection depends on the element, as that of SevenNet-Omni does.
    "SevenNet": ("sevenn", SevenNet(), _SEVENNET),
    "NequIP": ("nequip", NequIP(), _NEQUIP),
    "NequIP-M": ("nequip", NequIP(), {}),
    "NequIP-parity": ("nequip", NequIP(), _NEQUIP | {"parity": True, "num_layers": 3}),
    "NequIP-cutoffs": (
        "nequip",
        NequIP(),
        _NEQUIP | {"per_edge_type_cutoff": {"H": 3.0, "C": 5.0, "O": 4.0, "Si": 5.0}},
    ),
    "MACE": ("mace", Mace(), _MACE),
    "MACE-medium": ("mace", Mace(), {}),
    # The blocks of MACE-OFF, of MACE-MPA and OMAT, and of MACE-OMOL.
    "MACE-off": ("mace", Mace(), _MACE | {"first": _PLAIN}),
    "MACE-density": (
        "mace",
        Mace(),
        _MACE
        | _AGNESI
        | {"first": _DENSITY, "later": "RealAgnosticDensityResidualInteractionBlock"},
    ),
    "MACE-nonlinear": (
        "mace",
        Mace(),
        _MACE | {"first": _GATED, "later": _GATED, "apply_cutoff": False},
    ),
    "MACE-attention": ("mace", Mace(), _MACE | {"later": _ATTENTION}),
    "MACE-late-cutoff": ("mace", Mace(), _MACE | {"apply_cutoff": False}),
}
QUICK = "SevenNet-0", "NequIP", "MACE"
TABLE_TOLERANCES = {torch.float32: 5e-5, torch.float64: 1e-6}
# In float32 a force may be off by a further 2e-5 eV/Å. That would hide a fault in the small forces
# of a random model, so those get a wider share in its place.
RANDOM_TABLE_TOLERANCE = 1e-4


def each_of(*names, quick=QUICK):
    """Parametrise a test by `name`. Only the `quick` models run in `make test`."""
    marked = [pytest.param(one, marks=[] if one in quick else pytest.mark.slow) for one in names]
    return pytest.mark.parametrize("name", marked)


@contextmanager
def default_type(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def one_hot_in_float64(module, _, data):
    for key in filter(None, (module.key_output, module.key_additional_output)):
        data[key] = data[key].double()


@functools.cache
def built(name, dtype):
    needed, package, options = MODELS[name]
    pytest.importorskip(needed, reason=f"needs {needed}, which `make test-potentials` installs")
    if needed == "nequip":
        return package.model(dtype=str(dtype).removeprefix("torch."), **options)
    with default_type(dtype if needed == "mace" else torch.float32):
        model = package.model(**options).to(dtype)
    if needed == "sevenn" and dtype == torch.float64:
        # SevenNet always makes its one-hot rows in float32.
        model.onehot_idx_to_onehot.register_forward_hook(one_hot_in_float64)
    return model


class Pair:
    """A stock model, and an accelerated copy of it."""

    def __init__(self, name, dtype=torch.float32, tabulate=False):
        self.package, self.dtype = MODELS[name][1], dtype
        self.stock = copy.deepcopy(built(name, dtype))
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "keyreduce")
            self.fast = keyreduce.accelerate(copy.deepcopy(self.stock), tabulate)
        self.tolerance = TABLE_TOLERANCES[dtype] if tabulate else 200 * torch.finfo(dtype).eps
        if tabulate and dtype == torch.float32 and not name.startswith("SevenNet-"):
            self.tolerance = RANDOM_TABLE_TOLERANCE

    def batch(self, *structures):
        with default_type(self.dtype):
            return self.package.batch(self.stock, structures or [small_water()])

    def predict(self, model, batch):
        with default_type(self.dtype):
            return self.package.predict(model, batch)

    def assert_agree(self, batch=None, fast=None, tolerance=None):
        batch = batch or self.batch()
        ours, theirs = (self.predict(model, batch) for model in (fast or self.fast, self.stock))
        assert_near(ours[:2], theirs[:2], tolerance or self.tolerance)
        # The terms of the stress cancel more than those of a force.
        assert_near(ours[2:], theirs[2:], 5 * (tolerance or self.tolerance))


def operators_run_by(call):
    """Return how often each operator of keyreduce runs."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    # The raw events will do. Arranging them in a tree would take longer than the call.
    names = (event.name() for event in profile.profiler.kineto_results.events())
    return Counter(name[8:] for name in names if name.startswith("reduce::"))


def path_of(call):
    """Return whether the convolutions of a call run with "tables", "exact" or "stock"."""
    used = operators_run_by(call)
    if "_spline_basis" in used:
        return "both" if "convolve" in used else "tables"
    return "exact" if "convolve" in used else "stock"


def small_water():
    """Its cell is smaller than the cutoff, so an atom meets several images of every atom."""
    return water(2)


def crystal(squeeze=1.0):
    atoms = bulk("SiC", "zincblende", a=4.36 * squeeze)
    atoms.rattle(0.08, seed=1)
    return atoms


def ethanol():
    atoms = molecule("CH3CH2OH")
    atoms.rattle(0.05, seed=2)
    atoms.center(vacuum=6)
    return atoms


def lone_atom():
    return Atoms("O", cell=[12, 12, 12], pbc=True)


def with_edges(batch, chosen):
    """Return the batch with only the `chosen` edges, in that order."""
    edges = batch["edge_index"].shape[1]
    result = {k: v[chosen] if v.dim() and len(v) == edges else v for k, v in batch.items()}
    return result | {"edge_index": batch["edge_index"][:, chosen]}
