#pragma once

// Cuts a list of layers into *stages*, and decides where each value lives.
//
// A layer that gathers starts a new stage, because its input must be complete for all atoms. Within
// a stage, each tile runs all layers by itself. A value that never leaves its stage, such as the
// wide messages of a convolution, therefore lives only in the scratch memory of a thread.

#include <cstdint>
#include <span>
#include <vector>

#include "spmm/potential/layer.hpp"

namespace keyreduce::detail::potential {

/// Where the rows of a value, or of its gradient, lie.
struct Place {
    enum class Kind : std::uint8_t { nowhere, tile, array };

    Kind kind = Kind::nowhere;
    /// In a tile, this counts the elements per atom that come before. Otherwise it names an array.
    std::int64_t position = 0;
};

/// Memory with a row for each atom. Values whose lifetimes do not overlap share one.
struct Array {
    std::int64_t stride;
    bool has_ghosts;
};

struct Stage {
    std::int64_t first_layer = 0;
    std::int64_t end_layer = 0;
    /// The first layer gathers this value. It is -1 in stage 0, which depends only on the elements.
    std::int64_t gathered = -1;
    /// These values start at zero in the forward pass, and these gradients in the reverse pass.
    std::vector<std::int64_t> new_values{};
    std::vector<std::int64_t> new_gradients{};
};

struct Plan {
    /// `energy` is the value that the model's energies are read from. Throws
    /// `std::invalid_argument` if a value is read before it is complete.
    Plan(std::span<const Connections> layers, std::span<const ValueLayout> layouts,
         std::int64_t energy);

    std::vector<Stage> stages;
    /// Whether each layer takes part in the reverse pass.
    std::vector<bool> is_differentiated;
    /// A gathered value that depends on the positions is exchanged, and so is its gradient. For any
    /// other, each process computes the rows of its ghosts in stage 0.
    std::vector<bool> is_exchanged;
    std::vector<Place> values;
    std::vector<Place> gradients;
    std::vector<Array> arrays;
    /// The scratch memory of a tile has this many elements per atom.
    std::int64_t tile_width = 0;
};

} // namespace keyreduce::detail::potential
