#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "spmm/hag.hpp"

namespace keyreduce::detail::spmm {

struct MergedGraph {
    /// What the node `sources + i` combines.
    std::vector<std::array<std::int32_t, 2>> pairs;
    /// What is left for each destination to combine.
    Lists destinations;
};

/// Replaces the pair of nodes that most destinations share by a new node, until none is shared or
/// there are `capacity` of them. No node gets deeper than `max_hag_depth`. Ties go to the pair that
/// has waited longest.
MergedGraph merge_pairs(
    const Lists& graph, std::int32_t sources, std::int64_t capacity, const Poll& poll = [] {});

} // namespace keyreduce::detail::spmm
