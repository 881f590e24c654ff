#pragma once

// The neighbours of a whole structure, found by vesin. The list reaches a little beyond the cutoff,
// so it serves until the atoms or the cell have moved too far.

#include <array>
#include <cstdint>
#include <vector>

#include "spmm/potential/matrix.hpp"

namespace keyreduce::detail::potential {

class NeighbourList {
public:
    /// Returns `structure` with its neighbours. The result lasts until the next call.
    Potential::Domain update(const Potential::Structure& structure, double cutoff);

private:
    bool still_serves(const Potential::Structure& structure, const Matrix& box, double cutoff);
    void build(const Potential::Structure& structure, const Matrix& box, double cutoff);
    void move_into_cell(const Potential::Structure& structure);

    bool is_built_ = false;
    /// The box, the periodicity and the positions for which the list was built.
    Matrix box_{};
    std::array<bool, 3> pbc_{};
    std::vector<Vector> built_at_;
    /// Subtracting these whole multiples of the cell's vectors then put each atom into the cell.
    std::vector<Vector> wraps_;
    std::vector<Vector> positions_;

    std::vector<std::int64_t> offsets_;
    std::vector<std::int32_t> neighbours_;
    std::vector<std::array<std::int32_t, 3>> shifts_;
};

} // namespace keyreduce::detail::potential
