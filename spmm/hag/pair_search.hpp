#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "spmm/hag/hag.hpp"

namespace keyreduce::detail::spmm {

struct MergedGraph {
    /// The two nodes that the extra node `sources + i` combines.
    std::vector<std::array<std::int32_t, 2>> pairs;
    /// The nodes that each destination still has to combine.
    Lists destinations;
};

/// Repeatedly replaces the pair of nodes that the most destinations share by a new node. It stops
/// when no pair is shared, or when there are `capacity` new nodes. No node gets deeper than
/// `max_hag_depth`. Among pairs with equal counts, the one that was queued first is merged first.
MergedGraph merge_pairs(
    const Lists& graph, std::int32_t sources, std::int64_t capacity, const Poll& poll = [] {});

} // namespace keyreduce::detail::spmm
