"""Whole accelerated layers on each device. They need only e3nn, and no model package."""

from functools import partial

import pytest
import torch
from equivariant.interaction import Interaction
from support.assertions import assert_near
from support.waits import as_if_captured, captured, waits_of

pytest.importorskip("e3nn.o3", reason="needs e3nn")
pytestmark = pytest.mark.usefixtures("unoptimised_scripts")


@pytest.fixture
def layer(device):
    return Interaction(5).to(device)


def test_forces_and_the_gradients_of_a_loss_on_them(layer):
    atoms = layer.random_atoms(9, 6)

    def results(accelerated):
        features, forces = layer.forces(atoms, accelerated, create_graph=True)
        trained = [one for one in layer.parameters() if one.numel()]
        return [features, forces, *torch.autograd.grad(forces.square().sum(), trained)]

    assert_near(results(accelerated=True), results(accelerated=False), 1e-4)


def test_forces_with_a_radial_table(layer):
    atoms = layer.random_atoms(9, 6)
    layer.tabulate()
    assert_near(layer.forces(atoms, accelerated=True), layer.forces(atoms, accelerated=False), 1e-4)
    assert layer.fused.table.fit.target.table is not None


def layer_on(device, tabulate):
    """Return a layer and the call of its step, which has run once and so has fitted any table."""
    layer = Interaction(2).to(device)
    if tabulate:
        layer.tabulate()
    step = partial(layer.forces, layer.random_atoms(4, 3), accelerated=True)
    step()
    return layer, step


@pytest.mark.parametrize(("tabulate", "waits"), [(False, 2), (True, 3)], ids=["exact", "table"])
def test_a_layer_waits_once_each_for_its_coefficients_species_and_table(
    tabulate, waits, cuda_route
):
    _, step = layer_on(cuda_route, tabulate)
    assert waits_of(step, cuda_route) == waits


@pytest.mark.parametrize("tabulate", [False, True], ids=["exact", "table"])
def test_a_captured_layer_never_waits(tabulate, cuda_route):
    _, step = layer_on(cuda_route, tabulate)
    if cuda_route.type == "cuda":
        # A capture fails at any wait.
        graph, results = captured(step)
        graph.replay()
    else:
        with as_if_captured():
            assert waits_of(step, cuda_route) == 0
            results = step()
    assert_near(results, step(), 1e-5)
