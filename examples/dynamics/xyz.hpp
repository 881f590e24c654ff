#pragma once

// Periodic structures in the extended XYZ format.

#include <array>
#include <iosfwd>
#include <string>
#include <vector>

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;

struct Structure {
    std::vector<std::string> symbols;
    std::vector<Vector> positions;
    /// A cell vector in each row.
    Matrix cell{};
};

/// In eV and Å.
struct Prediction {
    double energy = 0;
    std::vector<Vector> forces;
    /// Minus the derivative of the energy by a strain.
    Matrix virial{};
};

/// The first frame of a file. Throws `std::runtime_error` unless it is periodic in all directions.
Structure read_xyz(const std::string& path);

void write_xyz(std::ostream& out, const Structure& structure, const Prediction& prediction,
               double time, double kinetic_energy);
