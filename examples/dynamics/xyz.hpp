#pragma once

// Reads and writes periodic structures in the extended XYZ format.

#include <array>
#include <iosfwd>
#include <string>
#include <vector>

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;

struct Structure {
    std::vector<std::string> symbols;
    std::vector<Vector> positions;
    /// Each row is one cell vector.
    Matrix cell{};
};

/// What the model predicts for a structure, in eV and Å.
struct Prediction {
    double energy = 0;
    std::vector<Vector> forces;
    /// The virial is -dE/d(strain).
    Matrix virial{};
};

/// Returns the first frame of a file. Throws a `std::runtime_error` that names the line if the
/// frame is malformed, or if it is not periodic in all directions.
Structure read_xyz(const std::string& path);

/// Appends one frame to a trajectory. `time` is in femtoseconds, and `kinetic_energy` is in eV.
void write_xyz(std::ostream& out, const Structure& structure, const Prediction& prediction,
               double time, double kinetic_energy);
