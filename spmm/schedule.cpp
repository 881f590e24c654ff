#include "spmm/schedule.hpp"

#include <algorithm>
#include <array>

#include <unistd.h>

#include "reduce/cpu/schedule.hpp"
#include "reduce/portability.hpp"

namespace keyreduce::detail::spmm {
namespace {

constexpr double line_bytes = 64;

// The unit of these costs is the time that a gather takes for one cached line. The `schedules`
// suite of the benchmarks shows how well the model chooses.
constexpr double per_edge = 3.0;
constexpr double per_dot = 4.0;
constexpr double per_group = 4.0;
constexpr double per_missed_line = 2.2;
/// The cost of a missed line when the rows take several times the budget, and so come from main
/// memory.
constexpr double per_distant_line = 4.0;
/// The cost of a line of a wide row, whose partial sums go through memory every few edges.
constexpr double per_carried_line = 0.4;
/// The cost of copying a line into a tile. A copy pays only if its rows are reused often. On Pubmed
/// each row is read 4.5 times, and the copy costs more than it saves.
constexpr double per_copied_line = 15.0;
/// With partitions, the edges are not in the caller's order, so weights and dots must be permuted.
/// That cost is paid once per traversal, and not once per tile.
constexpr double per_reordered_edge = 6.0;
/// The cost of a line of an output row, which each further partition reads and writes again. This
/// is why only a few partitions help, and only on large graphs. On Zen 3, sixteen are slower than
/// none, and so is any number on graphs of the size of Pubmed or FB15k-237.
constexpr double per_revisited_line = 4.5;

std::int64_t arithmetic_bytes(const TraversalSizes& sizes) {
    return std::max<std::int64_t>(sizes.element_bytes, 4);
}

/// Estimates the time of a traversal as
///
///   tiles * (edges * cost of an edge + groups * cost of a group + rows * cost of a copy).
///
/// If one pass gathers from `footprint` bytes, the share `1 - budget / footprint` of its reads
/// misses the cache.
double cost_of(const TraversalSizes& sizes, Schedule schedule, std::int64_t budget) {
    const auto real = [](std::int64_t count) { return static_cast<double>(count); };
    const std::int64_t tiles = schedule.tile == 0 ? 1 : ceil_div(sizes.columns, schedule.tile);
    const std::int64_t columns = ceil_div(sizes.columns, tiles);
    const double passes = real(tiles);
    const double lines = real(columns) * real(sizes.element_bytes) / line_bytes;
    const double arithmetic_lines = real(columns) * real(arithmetic_bytes(sizes)) / line_bytes;
    const double footprint = real(sizes.rows) * lines * line_bytes / real(schedule.partitions);
    const double misses = footprint > real(budget) ? 1 - (real(budget) / footprint) : 0;
    const double per_miss = footprint > 4 * real(budget) ? per_distant_line : per_missed_line;
    const bool carries = columns > cpu::tuning::short_row_columns && !sizes.dot;

    const double edge = (sizes.dot ? per_dot : per_edge) + arithmetic_lines +
                        (std::max(lines, 1.0) * misses * per_miss) +
                        (carries ? arithmetic_lines * per_carried_line : 0);
    const double group = (real(schedule.partitions) * per_group) +
                         (real(schedule.partitions - 1) * arithmetic_lines * per_revisited_line);
    const double copy = passes > 1 ? lines * per_copied_line : 0;
    return passes *
           ((real(sizes.edges) * edge) + (real(sizes.groups) * group) + (real(sizes.rows) * copy));
}

} // namespace

std::int64_t cache_budget() {
    // Beyond this size, the rows span more pages than a core's TLB holds.
    constexpr std::int64_t most = std::int64_t{8} << 20;
#ifdef _SC_LEVEL3_CACHE_SIZE
    static const std::int64_t last_level =
        std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE));
    if (last_level > 0) {
        // The other half of the cache is left to the ids and the results that stream through it.
        return std::min(last_level / 2, most);
    }
#endif
    return most;
}

std::int64_t best_partitions(TraversalSizes sizes, std::int64_t budget) {
    sizes = {sizes.edges, sizes.groups, sizes.rows, cpu::tuning::register_tile_bytes / 4};
    const double single_pass = cost_of(sizes, {}, budget);
    // Partitions must save at least a tenth, or they would not repay the work of building them and
    // the memory for keeping them.
    double least = 0.9 * single_pass;
    std::int64_t best = 1;
    const std::int64_t enough = ceil_div(sizes.rows, budget / (4 * sizes.columns));
    for (std::int64_t count = 2; count <= std::min(enough, max_partitions); ++count) {
        if (const double cost = cost_of(sizes, {0, count}, budget); cost < least) {
            least = cost;
            best = count;
        }
    }
    return best;
}

Schedule best_schedule(const TraversalSizes& sizes, std::int64_t available, Schedule fixed,
                       std::int64_t budget) {
    const auto completed = [&](std::int64_t tile, std::int64_t partitions) {
        tile = fixed.tile != 0 ? fixed.tile : tile;
        return Schedule{tile < sizes.columns ? tile : 0,
                        fixed.partitions != 0 ? fixed.partitions : partitions};
    };
    Schedule best = completed(0, 1);
    if (sizes.columns == 0) {
        return best;
    }
    const auto total = [&](Schedule schedule) {
        const double reordered = schedule.partitions > 1 ? static_cast<double>(sizes.edges) : 0;
        return cost_of(sizes, schedule, budget) + (reordered * per_reordered_edge);
    };
    const std::int64_t widest = cpu::tuning::register_tile_bytes / arithmetic_bytes(sizes);
    for (const std::int64_t tile : std::array<std::int64_t, 3>{0, widest, widest / 2}) {
        for (const std::int64_t partitions : std::array<std::int64_t, 2>{1, available}) {
            const Schedule other = completed(tile, partitions);
            best = total(other) < total(best) ? other : best;
        }
    }
    return best;
}

} // namespace keyreduce::detail::spmm
