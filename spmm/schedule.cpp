#include "spmm/schedule.hpp"

#include <algorithm>
#include <array>

#include <unistd.h>

#include "reduce/cpu/schedule.hpp"
#include "reduce/portability.hpp"

namespace keyreduce::detail::spmm {
namespace {

constexpr double line_bytes = 64;

// Costs, as multiples of the time that a gather takes for one cached line. The `schedules` suite
// of the benchmarks shows how well they choose.
constexpr double per_edge = 1.5;
constexpr double per_dot = 4.0;
constexpr double per_group = 4.0;
constexpr double per_missed_line = 2.2;
/// Of rows that take several times the budget, and so come from main memory.
constexpr double per_distant_line = 4.0;
/// Of rows that are not short, whose partial sums go through memory every few edges.
constexpr double per_carried_line = 0.4;
constexpr double per_copied_line = 15.0;
/// Partitions take the weights, or leave the dots, out of the caller's order. That is paid once.
constexpr double per_reordered_edge = 2.5;
/// Of the row of a group, which each partition visits again.
constexpr double per_revisited_line = 4.5;

std::int64_t arithmetic_bytes(const TraversalSizes& sizes) {
    return std::max<std::int64_t>(sizes.element_bytes, 4);
}

double cost_of(const TraversalSizes& sizes, Schedule schedule, std::int64_t budget) {
    const auto real = [](std::int64_t count) { return static_cast<double>(count); };
    const std::int64_t tiles = schedule.tile == 0 ? 1 : ceil_div(sizes.columns, schedule.tile);
    const std::int64_t columns = ceil_div(sizes.columns, tiles);
    const double passes = real(tiles);
    const double lines = real(columns) * real(sizes.element_bytes) / line_bytes;
    const double wide_lines = real(columns) * real(arithmetic_bytes(sizes)) / line_bytes;
    const double footprint = real(sizes.rows) * lines * line_bytes / real(schedule.partitions);
    const double misses = footprint > real(budget) ? 1 - (real(budget) / footprint) : 0;
    const double per_miss = footprint > 4 * real(budget) ? per_distant_line : per_missed_line;
    const bool carries = columns > cpu::short_row_columns && !sizes.dot;

    const double edge = (sizes.dot ? per_dot : per_edge) + wide_lines +
                        (std::max(lines, 1.0) * misses * per_miss) +
                        (carries ? wide_lines * per_carried_line : 0);
    const double group = (real(schedule.partitions) * per_group) +
                         (real(schedule.partitions - 1) * wide_lines * per_revisited_line);
    const double copy = passes > 1 ? lines * per_copied_line : 0;
    return passes *
           ((real(sizes.edges) * edge) + (real(sizes.groups) * group) + (real(sizes.rows) * copy));
}

} // namespace

std::int64_t cache_budget() {
    // Beyond this, the rows outrun the address translations that a core caches.
    constexpr std::int64_t most = std::int64_t{8} << 20;
#ifdef _SC_LEVEL3_CACHE_SIZE
    static const std::int64_t last_level =
        std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE));
    if (last_level > 0) {
        // The other half is for the ids and the results that stream through.
        return std::min(last_level / 2, most);
    }
#endif
    return most;
}

std::int64_t best_partitions(TraversalSizes sizes, std::int64_t budget) {
    sizes = {sizes.edges, sizes.groups, sizes.rows, cpu::register_tile_bytes / 4};
    const double single_pass = cost_of(sizes, {}, budget);
    // A small gain would not repay building and keeping them.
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
    const std::int64_t widest = cpu::register_tile_bytes / arithmetic_bytes(sizes);
    for (const std::int64_t tile : std::array<std::int64_t, 3>{0, widest, widest / 2}) {
        for (const std::int64_t partitions : std::array<std::int64_t, 2>{1, available}) {
            const Schedule other = completed(tile, partitions);
            best = total(other) < total(best) ? other : best;
        }
    }
    return best;
}

} // namespace keyreduce::detail::spmm
