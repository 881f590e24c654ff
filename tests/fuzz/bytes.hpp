#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

namespace keyreduce::fuzz {

using Integers = std::vector<std::int64_t>;

/// Aborts unless the claim holds. The fuzzer then saves its input.
inline void require(bool holds, const char* claim) {
    if (!holds) {
        static_cast<void>(std::fprintf(stderr, "not true: %s\n", claim));
        std::abort();
    }
}

/// Reads the fuzzer's input as a series of choices. Once the input is used up, every choice is 0.
class Bytes {
public:
    Bytes(const std::uint8_t* data, std::size_t size) : rest_(data, size) {}

    /// Returns a number below `bound`, which may be at most 256.
    std::int64_t below(std::int64_t bound) {
        if (rest_.empty()) {
            return 0;
        }
        const std::int64_t byte = rest_.front();
        rest_ = rest_.subspan(1);
        return byte % std::max<std::int64_t>(bound, 1);
    }

    bool flag() { return below(2) == 1; }

    /// Usually returns a number below `bound`. Sometimes it returns one of the limits at which
    /// checks and conversions tend to fail.
    std::int64_t id(std::int64_t bound) {
        const std::array<std::int64_t, 10> borders{
            -1,        bound,     bound + 1,  INT32_MAX,        INT32_MIN,
            INT64_MAX, INT64_MIN, 1LL << 32U, (1LL << 32U) + 1, 1LL << 47U};
        const std::int64_t byte = below(256);
        return byte >= 246 ? borders.at(byte - 246) : byte % std::max<std::int64_t>(bound, 1);
    }

    Integers ids(std::int64_t count, std::int64_t bound) {
        Integers result(count);
        std::ranges::generate(result, [&] { return id(bound); });
        return result;
    }

    /// Usually returns valid offsets that divide `rows` among `groups`, and sometimes invalid ones.
    Integers offsets(std::int64_t groups, std::int64_t rows) {
        Integers result = ids(groups + 1, rows + 1);
        if (below(8) != 7) {
            std::ranges::sort(result);
            result.front() = 0;
            result.back() = rows;
        }
        return result;
    }

private:
    std::span<const std::uint8_t> rest_;
};

inline bool all_below(const Integers& ids, std::int64_t bound) {
    return std::ranges::all_of(ids, [&](std::int64_t id) { return id >= 0 && id < bound; });
}

inline bool divides(const Integers& offsets, std::int64_t rows) {
    return offsets.front() == 0 && offsets.back() == rows && std::ranges::is_sorted(offsets);
}

/// Returns the group of each row, given valid offsets.
inline Integers expanded(const Integers& offsets) {
    Integers groups;
    for (std::int64_t group = 0; group + 1 < std::ssize(offsets); ++group) {
        groups.resize(offsets[group + 1], group);
    }
    return groups;
}

} // namespace keyreduce::fuzz
