#include "reduce/cpu/validation.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Returns a number whose top bit is set unless `0 <= value <= most`. Requires `most >= -1`. Unlike
/// a 64-bit comparison, this vectorises on every instruction set.
std::uint64_t violation(std::int64_t value, std::int64_t most) {
    const auto bits = static_cast<std::uint64_t>(value);
    return bits | (static_cast<std::uint64_t>(most) - bits);
}

bool is_violation(std::uint64_t flags) { return (flags >> 63U) != 0; }

} // namespace

void throw_out_of_range(std::int64_t index, std::int64_t bound) {
    throw std::out_of_range("a stored index must lie in [0, " + std::to_string(bound) + "), got " +
                            std::to_string(index));
}

template <class Id> bool all_below(std::span<const Id> ids, std::int64_t bound, int threads) {
    std::atomic<bool> valid = true;
    Chunks(std::ssize(ids), threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        // This is `violation` in the width of the ids, so that int32 fills twice as many lanes.
        using Bits = std::make_unsigned_t<Id>;
        const auto most =
            static_cast<Bits>(std::min<std::int64_t>(bound - 1, std::numeric_limits<Id>::max()));
        Bits flags = 0;
        for (const Id id : ids.subspan(begin, end - begin)) {
            flags |= static_cast<Bits>(id) | (most - static_cast<Bits>(id));
        }
        if (static_cast<Id>(flags) < 0) {
            valid = false;
        }
    });
    return valid;
}

template bool all_below(std::span<const std::int32_t>, std::int64_t, int);
template bool all_below(std::span<const std::int64_t>, std::int64_t, int);

std::optional<std::int64_t> find_bad_offset(std::span<const std::int64_t> offsets,
                                            std::int64_t rows, int threads) {
    if (offsets.front() != 0) {
        return 0;
    }
    const std::int64_t groups = std::ssize(offsets) - 1;
    const auto end_of = [data = offsets.data(), rows](std::int64_t group) {
        return violation(data[group + 1], rows) | violation(data[group], data[group + 1]);
    };
    std::atomic<bool> found = false;
    Chunks(groups, threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        // If the offsets of a chunk ascend, only the last one can exceed `rows`.
        std::uint64_t flags = violation(offsets[end], rows);
        for (std::int64_t group = begin; group < end; ++group) {
            flags |= violation(offsets[group], offsets[group + 1]);
        }
        if (is_violation(flags)) {
            found = true;
        }
    });
    for (std::int64_t group = 0; found && group < groups; ++group) {
        if (is_violation(end_of(group))) {
            return group + 1;
        }
    }
    return offsets.back() == rows ? std::nullopt : std::optional(groups);
}

} // namespace keyreduce::detail::cpu
