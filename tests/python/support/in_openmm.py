"""Runs a torch module as the only force in OpenMM, with ASE's units."""

import openmm
import torch
from ase import units
from openmmtorch import TorchForce

_EV = units.mol / units.kJ


class Simulation:
    """Verlet dynamics of the `atoms`, from rest. The scripted module is saved in `folder`."""

    def __init__(self, module, atoms, platform, picoseconds, folder):
        torch.jit.script(module).save(folder / "model.pt")
        force = TorchForce(str(folder / "model.pt"))
        force.setUsesPeriodicBoundaryConditions(bool(atoms.pbc.all()))
        system = openmm.System()
        system.addForce(force)
        system.setDefaultPeriodicBoxVectors(*(atoms.cell.array / 10))
        for mass in atoms.get_masses():
            system.addParticle(mass)
        self.integrator = openmm.VerletIntegrator(picoseconds)
        chosen = openmm.Platform.getPlatformByName(platform)
        self.context = openmm.Context(system, self.integrator, chosen)
        self.context.setPositions(atoms.positions / 10)

    def energy_and_forces(self):
        state = self.context.getState(getEnergy=True, getForces=True)
        forces = state.getForces(asNumpy=True)._value / _EV / 10
        return state.getPotentialEnergy()._value / _EV, forces

    def energies_after(self, steps):
        """Return the kinetic and the total energy."""
        self.integrator.step(steps)
        state = self.context.getState(getEnergy=True)
        kinetic = state.getKineticEnergy()._value / _EV
        return kinetic, state.getPotentialEnergy()._value / _EV + kinetic
