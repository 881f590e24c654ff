"""`accelerate` on earlier versions of the packages. `make test-older-potentials` installs them."""

import copy
import importlib.metadata

import keyreduce
import pytest
import torch
from support.models import MODELS, assert_near, path_of, small_water
from support.tracing import saved_and_loaded

pytestmark = pytest.mark.filterwarnings("error:keyreduce")


@pytest.fixture(autouse=True)
def _without_the_optimiser_of_torchscript():
    """It is slow, and rounds differently from one call to the next."""
    with torch.jit.optimized_execution(False):
        yield


@pytest.mark.parametrize("name", ["MACE", "MACE-off", "MACE-density"])
def test_mace(name):
    assert importlib.metadata.version("mace-torch") == "0.3.13"
    from e3nn.util import jit

    _, package, options = MODELS[name]
    stock = package.model(**options)
    batch = package.batch(stock, [small_water()])
    expected = package.predict(stock, batch)[:2]
    for tabulate in False, True:
        fast = keyreduce.accelerate(copy.deepcopy(stock), tabulate)
        assert path_of(lambda fast=fast: package.predict(fast, batch)) == (
            "tables" if tabulate else "exact"
        )
        assert_near(package.predict(fast, batch)[:2], expected, 5e-5)
    scripted = saved_and_loaded(jit.compile(fast))
    assert path_of(lambda: package.predict(scripted, batch)) == "exact"
    assert_near(package.predict(scripted, batch)[:2], expected, 5e-5)


@pytest.mark.parametrize("tabulate", [False, True])
def test_nequip(tabulate):
    assert importlib.metadata.version("nequip") == "0.14.0"
    from nequip.data import from_ase
    from nequip.data.transforms import NeighborListTransform
    from nequip.model import NequIPGNNModel
    from nequip.utils.global_state import set_global_state

    set_global_state()
    shape = {"num_layers": 3, "l_max": 2, "num_features": 4, "avg_num_neighbors": 20.0}
    stock = NequIPGNNModel(seed=0, model_dtype="float32", type_names=["H", "O"], r_max=4.0, **shape)
    batch = NeighborListTransform(4.0)(from_ase(small_water()))
    batch["atom_types"] = (batch["atomic_numbers"] == 8).long().flatten()
    expected = stock.eval()(dict(batch))["forces"]
    fast = keyreduce.accelerate(stock, tabulate)
    assert path_of(lambda: fast(dict(batch))) == ("tables" if tabulate else "exact")
    assert_near([fast(dict(batch))["forces"]], [expected], 5e-5)
    assert torch.count_nonzero(expected) > 0
