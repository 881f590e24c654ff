"""Whole accelerated layers on each device. They need only e3nn, and no model package."""

import pytest
import torch
from equivariant.interaction import Interaction

pytest.importorskip("e3nn.o3", reason="needs e3nn")


@pytest.fixture
def layer(device):
    # TorchScript would take longer to optimise e3nn's modules than the test takes to run them.
    with torch.jit.optimized_execution(False):
        yield Interaction(5).to(device)


def assert_near(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        margin = tolerance * wanted.abs().max().item()
        torch.testing.assert_close(got, wanted, rtol=0, atol=margin)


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
