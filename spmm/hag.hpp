#pragma once

// A hierarchically aggregated computation graph (Jia et al., "Redundancy-Free Computation for Graph
// Neural Networks", KDD 2020): extra nodes hold partial results that several destinations share.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace keyreduce::detail::spmm {

/// The most levels of extra nodes. Each is a sweep of its own, and more would save almost nothing.
inline constexpr int max_hag_depth = 8;

/// Lists of ids, in CSR form.
struct Lists {
    std::vector<std::int64_t> offsets{0};
    std::vector<std::int32_t> ids;

    std::int64_t size() const { return std::ssize(offsets) - 1; }

    std::span<const std::int32_t> operator[](std::int64_t list) const {
        return {ids.data() + offsets[list], ids.data() + offsets[list + 1]};
    }

    /// Ends the list that the last ids belong to.
    void close() { offsets.push_back(std::ssize(ids)); }
};

/// Rows are numbered from the inputs on, through each level in turn. A level lists what each of its
/// rows combines, and the last level is the result.
using Levels = std::vector<Lists>;

/// When the levels are expected to be faster than the graph. Stored HAGs hold these numbers.
enum class Pays : std::uint8_t { never = 0, for_wide_rows = 1, always = 2 };

/// Narrower rows give threads no tiles of their own, and extra rows then travel between cores.
inline constexpr std::int64_t wide_hag_columns = 64;

struct Hag {
    /// From sources to destinations, and back. Empty if they never pay.
    Levels forward;
    Levels backward;
    /// With all the extra nodes that were found, with none, and with those in the levels.
    std::int64_t additions = 0;
    std::int64_t original_additions = 0;
    std::int64_t used_additions = 0;
    Pays pays = Pays::never;
};

/// A function that long work calls often. It stops that work by throwing.
using Poll = std::function<void()>;

/// `graph` lists the sources of each destination. All nodes and edges together must fit in int32.
/// The levels hold only the extra nodes that are expected to save time, or with `always` all.
Hag build_hag(
    const Lists& graph, std::int32_t sources, std::int64_t capacity, bool always,
    const Poll& poll = [] {});

} // namespace keyreduce::detail::spmm
