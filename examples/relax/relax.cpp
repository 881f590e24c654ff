// Relaxes a vacancy in silicon with a frozen potential. The program links neither torch nor Python.
//
// Usage: relax <file that keyreduce.freeze wrote>

#include <algorithm>
#include <cmath>
#include <exception>
#include <iostream>
#include <vector>

#include <keyreduce/potential.hpp>

namespace {

using keyreduce::Potential;
using Vectors = std::vector<Potential::Vector>;

constexpr double lattice_constant = 5.43;

/// Returns two cubic cells of diamond along each axis, without the first atom.
Vectors silicon_with_a_vacancy() {
    Vectors positions;
    for (int site = 1; site < 8 * 8 * 8; ++site) {
        const int x = site % 8;
        const int y = site / 8 % 8;
        const int z = site / 64;
        if (x % 2 == y % 2 && y % 2 == z % 2 && (x + y + z) % 4 == 3 * (x % 2)) {
            positions.push_back(
                {x * lattice_constant / 4, y * lattice_constant / 4, z * lattice_constant / 4});
        }
    }
    return positions;
}

/// Moves the atoms as in dynamics, but stops them whenever they run uphill. Returns whether all
/// forces fell below 0.01 eV/Å.
bool relax(const Potential& potential, Vectors& positions) {
    constexpr double time_step = 0.15;
    constexpr double side = 2 * lattice_constant;
    const std::vector<std::int32_t> numbers(positions.size(), 14);
    Vectors velocities(positions.size());
    for (int step = 0; step < 1000; ++step) {
        // The potential keeps its neighbour list from one call to the next.
        const Potential::Result result = potential.compute(
            {numbers, positions, {{{side, 0, 0}, {0, side, 0}, {0, 0, side}}}, {true, true, true}});
        double largest = 0;
        double power = 0;
        for (std::size_t atom = 0; atom < positions.size(); ++atom) {
            const auto& [x, y, z] = result.forces[atom];
            largest = std::max(largest, std::hypot(x, y, z));
            power +=
                (x * velocities[atom][0]) + (y * velocities[atom][1]) + (z * velocities[atom][2]);
        }
        std::cout << "step " << step << ": " << result.energy << " eV, largest force " << largest
                  << '\n';
        if (largest < 0.01) {
            return true;
        }
        for (std::size_t atom = 0; atom < positions.size(); ++atom) {
            for (int axis = 0; axis < 3; ++axis) {
                double& velocity = velocities[atom][axis];
                velocity = (power < 0 ? 0 : velocity) + (time_step * result.forces[atom][axis]);
                positions[atom][axis] += time_step * velocity;
            }
        }
    }
    return false;
}

} // namespace

int main(int count, char** arguments) {
    if (count != 2) {
        std::cerr << "usage: relax <file that keyreduce.freeze wrote>\n";
        return 2;
    }
    try {
        const Potential potential = Potential::load(arguments[1]);
        Vectors positions = silicon_with_a_vacancy();
        std::cout.precision(9);
        std::cout << positions.size() << " atoms, with " << potential.origin() << '\n';
        if (relax(potential, positions)) {
            return 0;
        }
        std::cerr << "error: the forces did not fall below 0.01\n";
    } catch (const std::exception& error) {
        std::cerr << "error: " << error.what() << '\n';
    }
    return 1;
}
