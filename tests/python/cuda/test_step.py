"""A whole step of a potential on each device. It needs only e3nn, and no model package."""

import copy
import functools

import pytest
import torch
from equivariant.step import Potential
from support.assertions import assert_near
from support.waits import captured, waits_of

pytest.importorskip("e3nn.o3", reason="needs e3nn")
pytestmark = pytest.mark.usefixtures("unoptimised_scripts")

each_form = pytest.mark.parametrize("form", ["exact", "tables"])


@functools.cache
def built():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Potential(3)


def potential_on(device):
    potential = copy.deepcopy(built()).to(device)
    return potential, potential.random_structure(6, 4)


@each_form
def test_the_energy_the_forces_and_the_virial(form, device):
    potential, atoms = potential_on(device)
    assert_near(potential.step(atoms, form), potential.step(atoms, "stock"), 1e-4)


def test_the_gradients_of_a_loss_on_the_forces(device):
    potential, atoms = potential_on(device)
    trained = [one for one in potential.parameters() if one.requires_grad and one.numel()]

    def gradients(form):
        _, forces, _ = potential.step(atoms, form, create_graph=True)
        return torch.autograd.grad(forces.square().sum(), trained)

    assert_near(gradients("exact"), gradients("stock"), 1e-4)


@each_form
def test_a_step_never_waits(form, cuda_route):
    potential, atoms = potential_on(cuda_route)
    assert waits_of(lambda: potential.step(atoms, form), cuda_route) == 0


@each_form
def test_a_captured_step_replays_on_other_atoms(form, gpu):
    potential, atoms = potential_on(gpu)
    graph, results = captured(lambda: potential.step(atoms, form))
    for static, other in zip(atoms, potential.random_structure(6, 4), strict=True):
        static.copy_(other)
    graph.replay()
    assert_near(results, potential.step(atoms, "stock"), 1e-4)
