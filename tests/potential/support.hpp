#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "spmm/potential/include/keyreduce/potential.hpp"

namespace keyreduce::testing {

/// Returns a stored potential with a cutoff of 4 Å. The "nequip" and the "mace" have every kind of
/// layer between them.
inline Potential stored_potential(const std::string& family = "nequip") {
    return Potential::load(KEYREDUCE_FIXTURES "/potential-1/" + family + ".safetensors", 2);
}

/// Atoms of four elements on a disordered grid, in a periodic box of `side`³ sites.
struct Crystal {
    static constexpr double spacing = 2.1;

    std::vector<std::int32_t> numbers;
    std::vector<Potential::Vector> positions;
    double length;

    explicit Crystal(int side) : length(side * spacing) {
        constexpr std::int32_t elements[] = {14, 1, 8, 6, 8};
        for (int site = 0; site < side * side * side; ++site) {
            numbers.push_back(elements[site % 5]);
            Potential::Vector& position = positions.emplace_back();
            for (int axis = 0, rest = site; axis < 3; ++axis, rest /= side) {
                position[axis] =
                    spacing * ((rest % side) + 0.5 + (0.15 * std::sin(site * (axis + 2))));
            }
        }
    }

    Potential::Structure structure() const {
        return {numbers,
                positions,
                {{{length, 0, 0}, {0, length, 0}, {0, 0, length}}},
                {true, true, true}};
    }
};

} // namespace keyreduce::testing
