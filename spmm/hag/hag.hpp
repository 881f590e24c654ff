#pragma once

// A hierarchically aggregated computation graph (Jia et al., "Redundancy-Free Computation for Graph
// Neural Networks", KDD 2020): extra nodes hold partial results that several destinations share.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace keyreduce::detail::spmm {

/// The greatest number of levels of extra nodes. Each level is a traversal of its own, and further
/// levels would save almost nothing.
inline constexpr int max_hag_depth = 8;

/// Lists of ids, in CSR form.
struct Lists {
    std::vector<std::int64_t> offsets{0};
    std::vector<std::int32_t> ids;

    std::int64_t size() const { return std::ssize(offsets) - 1; }

    std::span<const std::int32_t> operator[](std::int64_t list) const {
        return {ids.data() + offsets[list], ids.data() + offsets[list + 1]};
    }

    /// Ends the current list, which consists of the ids that were appended since the last call.
    void close() { offsets.push_back(std::ssize(ids)); }
};

/// A HAG as a sequence of levels. The input rows are numbered first, and then the rows of each
/// level in turn. A level lists, for each of its rows, the earlier rows that it combines. The last
/// level is the result.
using Levels = std::vector<Lists>;

/// Says when the levels are expected to be faster than the original graph. Stored HAGs hold these
/// numbers, so they must never change.
enum class Pays : std::uint8_t { never = 0, for_wide_rows = 1, always = 2 };

/// The least width that counts as wide. With narrower rows the threads get no column tiles of their
/// own, and the extra rows then travel between the caches of the cores.
inline constexpr std::int64_t wide_hag_columns = 64;

struct Hag {
    /// The levels from sources to destinations, and their transpose for the backward pass. Both are
    /// empty if `pays` is `never`.
    Levels forward;
    Levels backward;
    /// The additions per column with all extra nodes that the search found, with the original
    /// graph, and with only the extra nodes that the levels keep.
    std::int64_t additions = 0;
    std::int64_t original_additions = 0;
    std::int64_t used_additions = 0;
    Pays pays = Pays::never;
};

/// A function that the search calls often. It can interrupt the search by throwing.
using Poll = std::function<void()>;

/// Builds a HAG from at most `capacity` merged pairs. `graph` lists the sources of each
/// destination. The number of sources, destinations and edges together must fit in int32.
///
/// The levels keep only the extra nodes that are expected to save time. With `always`, they keep
/// every node that saves an addition.
Hag build_hag(
    const Lists& graph, std::int32_t sources, std::int64_t capacity, bool always,
    const Poll& poll = [] {});

} // namespace keyreduce::detail::spmm
