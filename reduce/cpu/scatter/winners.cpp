#include "reduce/cpu/scatter/winners.hpp"

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/validation.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Calls `visit(bytes, element, winner)` for each element of the groups, in parallel. The winner
/// counts the elements of the rows, and is -1 for an empty group. `bytes` is a constant.
template <class Visit> void each_winner(const Winners& winners, int threads, Visit visit) {
    const auto visit_all = [&](auto bytes) {
        const std::int64_t all = winners.sizes.batches * winners.sizes.groups;
        const Chunks chunks(all, threads, (Chunks::default_grain / (winners.sizes.width + 1)) + 1);
        chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
            // With copies, the compiler knows that the stores cannot change them.
            const auto [batches, rows, groups, width] = winners.sizes;
            const std::int64_t* const positions = winners.positions;
            const Visit own = visit;
            for (std::int64_t group = begin; group < end; ++group) {
                const std::int64_t first = batches == 1 ? 0 : group / groups * rows;
                for (std::int64_t column = 0; column < width; ++column) {
                    const std::int64_t element = (group * width) + column;
                    const std::int64_t row = positions[element];
                    own(bytes, element,
                        row < 0 ? -1 : ((first + checked(row, rows)) * width) + column);
                }
            }
        });
    };
    if (winners.element_bytes == 2) {
        visit_all(std::integral_constant<int, 2>());
    } else if (winners.element_bytes == 4) {
        visit_all(std::integral_constant<int, 4>());
    } else {
        visit_all(std::integral_constant<int, 8>());
    }
}

} // namespace

void take_winners(const Winners& winners, const void* rows, void* reduced, std::int64_t* marked,
                  int threads) {
    const auto* const from = static_cast<const std::byte*>(rows);
    auto* const to = static_cast<std::byte*>(reduced);
    const std::int64_t* const positions = winners.positions;
    const std::int64_t none = winners.sizes.rows;
    each_winner(winners, threads, [=](auto bytes, std::int64_t element, std::int64_t winner) {
        static constexpr std::byte zeros[8]{};
        std::memcpy(to + (element * bytes), winner < 0 ? zeros : from + (winner * bytes), bytes);
        marked[element] = winner < 0 ? none : positions[element];
    });
}

void place_winners(const Winners& winners, const void* reduced, void* rows, int threads) {
    const auto* const from = static_cast<const std::byte*>(reduced);
    auto* const to = static_cast<std::byte*>(rows);
    const ScatterSizes& sizes = winners.sizes;
    const Chunks chunks(sizes.batches * sizes.rows * sizes.width * winners.element_bytes, threads,
                        16 * Chunks::default_grain);
    chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        std::memset(to + begin, 0, end - begin);
    });
    each_winner(winners, threads, [=](auto bytes, std::int64_t element, std::int64_t winner) {
        if (winner >= 0) {
            std::memcpy(to + (winner * bytes), from + (element * bytes), bytes);
        }
    });
}

} // namespace keyreduce::detail::cpu
