#pragma once

// The blocks, paths and coefficients of a tensor product, as the kernels read them. Their records
// are made of int64, so that they can lie in integer tensors.

#include <cstdint>
#include <cstring>

#include "reduce/portability.hpp"

namespace keyreduce::detail::tensor_product {

/// The four operands of the form that jobs.hpp defines. Saved programs hold these numbers.
enum Slot : std::uint8_t { source = 0, edge = 1, destination = 2, weight = 3 };
inline constexpr int slot_count = 4;
/// The rows of the first three slots are made of blocks.
inline constexpr int block_slot_count = 3;

/// The most columns that a row may have. No product of two sizes then overflows.
inline constexpr std::int64_t max_width = std::int64_t{1} << 24;

/// Returns the source for the destination, and the destination for the source.
KEYREDUCE_INLINE constexpr Slot opposite(Slot end) { return end == source ? destination : source; }

/// An array on the host or on a device, which is owned elsewhere.
template <class T> struct List {
    const T* data = nullptr;
    std::int64_t size = 0;

    KEYREDUCE_INLINE const T& operator[](std::int64_t index) const { return data[index]; }
    KEYREDUCE_INLINE bool holds(std::int64_t index) const { return index >= 0 && index < size; }
};

/// A float64 that is stored as its bits, so that `Module.to(float32)` cannot round it.
struct Constant {
    std::int64_t bits;

    template <class T> KEYREDUCE_INLINE T as() const {
        // Without the copy, a GPU would load the bits byte by byte.
        const std::int64_t loaded = bits;
        double value = 0;
        std::memcpy(&value, &loaded, sizeof(value));
        return static_cast<T>(value);
    }
};

/// `channels * components` neighbouring columns of a row. A block of edge attributes has 1 channel.
struct FeatureBlock {
    std::int64_t start;
    std::int64_t channels;
    std::int64_t components;
};

/// A path multiplies a block of the source by a block of the edge, and adds to a block of the
/// destination. It has one weight per channel.
struct Path {
    /// The position of its block, for each of the first three slots.
    std::int64_t block[block_slot_count];
    /// The column of its first weight.
    std::int64_t weight_start;
    /// Its coefficients are those from `first` up to `end`, sorted by the component of the edge.
    std::int64_t first;
    std::int64_t end;
};

/// A coefficient `C[i, j, k]` that is not zero.
struct Coefficient {
    /// `i`, `j` and `k`: the component within the path's block, for each of the first three slots.
    std::int64_t component[block_slot_count];
    Constant value;
};

struct Coefficients {
    List<FeatureBlock> blocks[block_slot_count];
    List<Path> paths;
    List<Coefficient> coefficients;
    /// The columns of a row of each slot, at most `max_width`.
    std::int64_t width[slot_count] = {};
    /// Whether a block is `[channel][component]`, as in e3nn, rather than `[component][channel]`.
    bool mul_ir = true;

    KEYREDUCE_INLINE const FeatureBlock& block(const Path& path, Slot slot) const {
        return blocks[slot][path.block[slot]];
    }

    /// Returns the column of one element of `block`.
    KEYREDUCE_INLINE std::int64_t column(const FeatureBlock& block, std::int64_t channel,
                                         std::int64_t component) const {
        return block.start + (mul_ir ? (channel * block.components) + component
                                     : (component * block.channels) + channel);
    }
};

KEYREDUCE_INLINE bool is_between(std::int64_t value, std::int64_t least, std::int64_t most) {
    return value >= least && value <= most;
}

/// Returns whether a block ends where the next one starts, so that the blocks tile their row.
KEYREDUCE_INLINE bool is_valid_block(const Coefficients& product, Slot slot, std::int64_t index) {
    const List<FeatureBlock>& all = product.blocks[slot];
    const auto [start, channels, components] = all[index];
    const std::int64_t end = index + 1 < all.size ? all[index + 1].start : product.width[slot];
    return is_between(start, 0, index == 0 ? 0 : max_width) &&
           is_between(channels, slot == edge ? 1 : 0, slot == edge ? 1 : max_width) &&
           is_between(components, 0, max_width) && start + (channels * components) == end;
}

/// Returns whether a path and its coefficients lie within their blocks, and whether its weights and
/// coefficients end where those of the next path start.
KEYREDUCE_INLINE bool is_valid_path(const Coefficients& product, std::int64_t index) {
    const Path& path = product.paths[index];
    if (!product.blocks[source].holds(path.block[source]) ||
        !product.blocks[edge].holds(path.block[edge]) ||
        !product.blocks[destination].holds(path.block[destination])) {
        return false;
    }
    const bool last = index + 1 == product.paths.size;
    const std::int64_t channels = product.block(path, source).channels;
    bool valid = is_between(channels, 0, max_width) &&
                 channels == product.block(path, destination).channels &&
                 is_between(path.weight_start, 0, index == 0 ? 0 : max_width) &&
                 path.weight_start + channels ==
                     (last ? product.width[weight] : product.paths[index + 1].weight_start) &&
                 is_between(path.end, 0, product.coefficients.size) &&
                 is_between(path.first, 0, index == 0 ? 0 : path.end) &&
                 path.end == (last ? product.coefficients.size : product.paths[index + 1].first);
    std::int64_t previous = 0;
    for (std::int64_t at = path.first; valid && at < path.end; ++at) {
        const auto& component = product.coefficients[at].component;
        const auto fits = [&](Slot slot, std::int64_t least) {
            return component[slot] >= least &&
                   component[slot] < product.block(path, slot).components;
        };
        valid = fits(source, 0) && fits(edge, previous) && fits(destination, 0);
        previous = component[edge];
    }
    return valid;
}

/// Returns whether the kernels may trust `product`. Users can edit its tensors, so every job checks
/// it. To share the work, `step` callers each pass their own `first`, from 0 to `step - 1`.
KEYREDUCE_INLINE bool is_valid(const Coefficients& product, std::int64_t first = 0,
                               std::int64_t step = 1) {
    bool valid = product.paths.size > 0 || product.width[weight] == 0;
    unrolled<block_slot_count>([&](int number) {
        const auto slot = static_cast<Slot>(number);
        valid = valid && (product.blocks[slot].size > 0 || product.width[slot] == 0);
        for (std::int64_t index = first; index < product.blocks[slot].size; index += step) {
            valid = valid && is_valid_block(product, slot, index);
        }
    });
    for (std::int64_t index = first; index < product.paths.size; index += step) {
        valid = valid && is_valid_path(product, index);
    }
    return valid;
}

} // namespace keyreduce::detail::tensor_product
