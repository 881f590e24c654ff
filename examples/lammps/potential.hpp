#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

using Vector = std::array<double, 3>;
/// A symmetric tensor in the order of LAMMPS: xx, yy, zz, xy, xz, yz.
using Virial = std::array<double, 6>;

struct Cell {
    /// Each row is one cell vector.
    std::array<Vector, 3> vectors{};
    std::array<bool, 3> periodic{};
};

/// Each atom's energy, force and share of the virial -dE/d(strain), in eV and Å.
struct Prediction {
    std::vector<double> energies;
    std::vector<Vector> forces;
    std::vector<Virial> virials;
};

/// Evaluates a package that examples/potentials/export_sevennet.py wrote. It keeps nothing about
/// the atoms between calls, so their number and order may change.
class Potential {
public:
    Potential(const std::string& path, int threads);
    ~Potential();
    Potential(const Potential&) = delete;
    Potential& operator=(const Potential&) = delete;

    /// Returns the model's index for an element such as "Si", or throws if it has none.
    std::int64_t species_of(const std::string& element) const;

    /// Throws if two atoms coincide, or if a force is not finite.
    Prediction predict(std::span<const std::int64_t> species, const Vector* positions,
                       const Cell& cell);

private:
    struct Loaded;

    std::unique_ptr<Loaded> loaded_;
};

/// Splits a text at its white space.
std::vector<std::string> words_of(const std::string& text);
