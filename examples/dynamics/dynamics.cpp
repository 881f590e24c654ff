// Runs velocity-Verlet dynamics at constant energy, without Python. The model is an AOTInductor
// package or a TorchScript file. The atoms start from rest.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "model.hpp"
#include "xyz.hpp"

namespace {

/// The unit of time that goes with eV, Å and atomic mass units, in femtoseconds.
constexpr double time_unit = 10.180505710759414;
constexpr int steps_per_frame = 10;

/// Returns the positive number that `text` spells, or throws an error that names the argument.
template <class Number> Number positive(const std::string& text, const std::string& name) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || *end != 0 || !std::isfinite(number) || number <= 0) {
        throw std::runtime_error(name + " must be a positive number, got '" + text + "'");
    }
    return number;
}

void run(const std::vector<std::string>& arguments) {
    const int steps = arguments.size() > 3 ? positive<int>(arguments[3], "STEPS") : 500;
    const double femtoseconds = arguments.size() > 4 ? positive<double>(arguments[4], "FS") : 2;
    const double dt = femtoseconds / time_unit;
    const std::string& output = arguments[2];
    if (std::filesystem::exists(output)) {
        throw std::runtime_error(output + " exists already");
    }
    Structure structure = read_xyz(arguments[1]);
    Model model(arguments[0], structure.symbols);
    Prediction prediction = model.predict(structure);
    std::ofstream trajectory(output);

    std::vector<Vector> velocities(structure.positions.size());
    const auto each_component = [&](auto visit) {
        for (std::size_t atom = 0; atom < velocities.size(); ++atom) {
            for (std::size_t axis = 0; axis < 3; ++axis) {
                visit(structure.positions[atom][axis], velocities[atom][axis],
                      prediction.forces[atom][axis], model.masses()[atom]);
            }
        }
    };
    const double initial_energy = prediction.energy;
    double kinetic = 0;
    double drift = 0;
    for (int step = 0;; ++step) {
        if (step % steps_per_frame == 0 || step == steps) {
            write_xyz(trajectory, structure, prediction, step * femtoseconds, kinetic);
            if (!trajectory.flush()) {
                throw std::runtime_error("cannot write " + output);
            }
        }
        if (step == steps) {
            break;
        }
        // One step is v += dt/2 F/m and x += dt v, then new forces, then v += dt/2 F/m again.
        each_component([&](double& position, double& velocity, double force, double mass) {
            velocity += dt / 2 * force / mass;
            position += dt * velocity;
        });
        prediction = model.predict(structure);
        kinetic = 0;
        each_component([&](double /*position*/, double& velocity, double force, double mass) {
            velocity += dt / 2 * force / mass;
            kinetic += mass * velocity * velocity / 2;
        });
        drift = std::max(drift, std::abs(prediction.energy + kinetic - initial_energy));
    }
    std::cout << steps << " steps of " << femtoseconds << " fs: the kinetic energy is " << kinetic
              << " eV, and the total energy strayed by at most " << drift << " eV\n";
}

} // namespace

int main(int count, char** arguments) {
    if (count < 4 || count > 6) {
        std::cerr << "usage: dynamics MODEL START.xyz TRAJECTORY.xyz [STEPS [FS]]\n";
        return 2;
    }
    try {
        run({arguments + 1, arguments + count});
    } catch (const std::exception& error) {
        std::cerr << "dynamics: " << error.what() << '\n';
        return 1;
    }
}
