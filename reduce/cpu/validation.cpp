#include "reduce/cpu/validation.hpp"

#include <atomic>

#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Has its top bit set unless `0 <= value <= most`, given `most >= -1`. Unlike a 64-bit
/// comparison, this vectorises on every instruction set.
std::uint64_t violation(std::int64_t value, std::int64_t most) {
    const auto bits = static_cast<std::uint64_t>(value);
    return bits | (static_cast<std::uint64_t>(most) - bits);
}

template <class Violation>
std::optional<std::int64_t> find_first(std::int64_t size, int threads, Violation violation_at) {
    const auto is_set = [](std::uint64_t flags) { return (flags >> 63U) != 0; };
    std::atomic<bool> found = false;
    Chunks(size, threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        std::uint64_t flags = 0;
        for (std::int64_t i = begin; i < end; ++i) {
            flags |= violation_at(i);
        }
        if (is_set(flags)) {
            found = true;
        }
    });
    for (std::int64_t i = 0; found && i < size; ++i) {
        if (is_set(violation_at(i))) {
            return i;
        }
    }
    return std::nullopt;
}

} // namespace

std::optional<std::int64_t> find_outside(std::span<const std::int64_t> indices, std::int64_t bound,
                                         int threads) {
    return find_first(std::ssize(indices), threads, [data = indices.data(), bound](std::int64_t i) {
        return violation(data[i], bound - 1);
    });
}

std::optional<std::int64_t> find_bad_offset(std::span<const std::int64_t> offsets,
                                            std::int64_t rows, int threads) {
    if (offsets.front() != 0) {
        return 0;
    }
    const std::int64_t groups = std::ssize(offsets) - 1;
    const auto group = find_first(groups, threads, [data = offsets.data(), rows](std::int64_t i) {
        return violation(data[i + 1], rows) | violation(data[i], data[i + 1]);
    });
    if (group) {
        return *group + 1;
    }
    return offsets.back() == rows ? std::nullopt : std::optional(groups);
}

} // namespace keyreduce::detail::cpu
