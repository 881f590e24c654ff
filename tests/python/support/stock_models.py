"""The stock models that the tests of `freeze` compare with. The NequIPs have random weights."""

import contextlib
import copy
import functools

import keyreduce
import numpy as np
import pytest
import torch

pytest.importorskip("sevenn", reason="needs sevenn, which `make test-potentials` installs")
pytest.importorskip("nequip", reason="needs nequip, which `make test-potentials` installs")
keyreduce.enable_torchscript()

from potentials import NequIP, SevenNet  # noqa: E402

from support.models import default_type  # noqa: E402

NAMES = ["Si", "H", "O", "C"]
_SMALL = {"num_layers": 3, "num_features": [8, 5, 3], "type_names": NAMES, "avg_num_neighbors": 6.0}
_ZBL = {"_target_": "nequip.nn.pair_potential.ZBL", "chemical_species": NAMES, "units": "metal"}
NEQUIPS = {
    "everything": _SMALL
    | {
        "num_layers": 4,
        "num_features": [3, 2, 1],
        "type_embed_num_features": 3,
        "radial_mlp_width": 5,
        "parity": True,
        "r_max": 4.0,
        "per_edge_type_cutoff": {"H": {"H": 2.5, "O": 3.0}, "C": 3.5},
        "pair_potential": _ZBL,
        "convnet_resnet": True,
        "avg_num_neighbors": {"Si": 7.0, "H": 3.0, "O": 4.0, "C": 6.0},
        "per_type_energy_scales": {"Si": 2.0, "H": 0.5, "O": 1.5, "C": 3.0},
        "per_type_energy_shifts": {"Si": -7870.1, "H": -13.6, "O": -2041.3, "C": -1029.2},
        "readout_mlp_hidden_layers_depth": 1,
        "readout_mlp_nonlinearity": "ssp",
    },
    "small": _SMALL,
    "l4": _SMALL | {"l_max": 4, "num_features": [33, 10, 1, 10, 1], "r_max": 4.0},
    "l3-parity": _SMALL
    | {"l_max": 3, "num_features": [10, 1, 33, 10], "parity": True, "r_max": 4.0},
    "l4-parity": _SMALL | {"l_max": 4, "num_features": 1, "parity": True, "num_layers": 4},
    "linear-radial": _SMALL | {"radial_mlp_depth": 0, "num_layers": 1},
    **{size: {"preset": size, "type_names": NAMES} for size in ("S", "M", "L", "XL")},
}
# The options of Omni and MF-ompa, whose weights are not in SevenNet's wheel, and some older ones.
_OMNI = {
    "channel": 10,
    "lmax": 3,
    "is_parity": True,
    "self_connection_type": "nequip",
    "use_modality": True,
    "_number_of_modalities": 2,
    "_modal_map": {"mpa": 0, "omat24": 1},
    "use_modal_node_embedding": True,
    "use_modal_self_inter_intro": True,
    "use_modal_self_inter_outro": True,
    "use_modal_output_block": True,
    "use_modal_wise_shift": True,
    "use_modal_wise_scale": False,
    "shift": {"mpa": -3.0, "omat24": -5.0},
}
_OLDER = {
    "channel": 5,
    "lmax": 1,
    "readout_as_fcn": True,
    "readout_fcn_hidden_neurons": [7, 4],
    "readout_fcn_activation": "elu",
    "use_bias_in_linear": True,
    "act_gate": {"e": "ssp", "o": "abs"},
    "act_scalar": {"e": "ssp", "o": "abs"},
}
SEVENNETS = {"omni": _OMNI, "older": _OLDER}


def _untrained_sevennet(options):
    from sevenn._const import DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG
    from sevenn.model_build import build_E3_equivariant_model
    from sevenn.util import chemical_species_preprocess

    config = copy.deepcopy(DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG) | chemical_species_preprocess(NAMES)
    config |= {"cutoff": 4.0, "shift": -1.0, "scale": 2.0, "conv_denominator": 4.0} | options
    torch.manual_seed(0)
    model = build_E3_equivariant_model(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter)
    return model


@functools.cache
def _built(name, dtype):
    if name in NEQUIPS:
        return NequIP.model(dtype=dtype, **NEQUIPS[name])
    model = _untrained_sevennet(SEVENNETS[name]) if name in SEVENNETS else SevenNet.model(name)
    return model.to(getattr(torch, dtype))


def stock(name, dtype="float64"):
    """Return a new copy of a model."""
    # SevenNet's shifted softplus cannot be copied.
    return (
        _built.__wrapped__(name, dtype) if name == "older" else copy.deepcopy(_built(name, dtype))
    )


def _in_float64(_, __, data):
    """SevenNet makes its input and its one-hot rows in float32, whatever the model's type."""
    for key in ("x", "node_attr", "modal_attr"):
        if key in data and data[key].is_floating_point():
            data[key] = data[key].double()


def _sevennet_results(model, atoms, head):
    from ase.neighborlist import neighbor_list
    from sevenn.atom_graph_data import AtomGraphData

    centres, neighbours, vectors = neighbor_list("ijD", atoms, model.cutoff)
    data = AtomGraphData(
        x=torch.tensor(atoms.numbers),
        atomic_numbers=torch.tensor(atoms.numbers),
        edge_index=torch.tensor(np.stack([centres, neighbours])),
        edge_vec=torch.tensor(vectors),
        num_atoms=torch.tensor(len(atoms)),
        cell_volume=torch.tensor(atoms.cell.volume),
        data_modality=head,
    )
    model.set_is_batch_data(False)
    model.force_output.use_atomic_virial = True
    with contextlib.ExitStack() as hooks:
        for layer in model:
            hooks.enter_context(layer.register_forward_hook(_in_float64))
        out = {key: one.detach() for key, one in model(data).items() if torch.is_tensor(one)}
    return {
        "energy": out["inferred_total_energy"].item(),
        "energies": out["atomic_energy"].numpy().ravel(),
        "forces": out["inferred_force"].numpy(),
        "stress": -out["inferred_stress"].numpy()[[0, 1, 2, 4, 5, 3]],
        # These are the entries xx, yy, zz, xy, yz and zx.
        "virials": out["inferred_atomic_virial"].numpy(),
    }


def _nequip_results(model, atoms, _):
    atoms = atoms.copy()
    atoms.calc = NequIP().calculator(model)
    with default_type(torch.float64):
        atoms.get_forces()
    return {key: atoms.calc.results.get(key) for key in ("energy", "energies", "forces", "stress")}


def results_of(model, atoms, head=None):
    """Return what a float64 stock model gives, with ASE's signs. A stress needs a cell."""
    # TorchScript would spend longer on optimising e3nn's code than on running it.
    with torch.jit.optimized_execution(False):
        results = (_sevennet_results if hasattr(model, "type_map") else _nequip_results)(
            model, atoms, head
        )
    if not atoms.cell.volume:
        del results["stress"]
    return results
