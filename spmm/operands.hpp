#pragma once

// How a loader finds the row of an operand that belongs to an entry. A GPU thread looks up each id
// when it needs the row. The CPU *stages* the rows: it looks up and checks a few hundred ids at a
// time, before the vector loop.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "reduce/loaders.hpp"
#include "reduce/rows.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::spmm {

/// `Outputs` and `Inputs` are the matrices that a job computing in `Value` can write and read.
template <class Value>
using Outputs = std::conditional_t<std::is_same_v<Value, float>, AnyRows<float, Float16, BFloat16>,
                                   AnyRows<double>>;
template <class Value>
using Inputs =
    std::conditional_t<std::is_same_v<Value, float>,
                       AnyRows<const float, const Float16, const BFloat16>, AnyRows<const double>>;

/// The cursor of a GPU thread. It names an entry, whose rows are looked up when they are needed.
struct Place {
    std::int64_t entry;
    std::int64_t group;

    KEYREDUCE_INLINE Place from(int /*slot*/) const { return *this; }
};

/// A cursor like `Place`, with which a GPU finds a row in a few instructions and without a branch.
/// The loads of several entries can then be in flight together. The job must satisfy
/// `fits_32_bits`.
struct Place32 {
    std::uint32_t entry;
    std::uint32_t group;

    /// Returns the row that `ids` assigns to this entry. Of an int64 id it reads the lower half.
    KEYREDUCE_INLINE std::uint32_t row(const RowIds& ids) const {
        const std::uint32_t id_bytes =
            ids.kind == RowIds::Kind::int64 ? 8 : (ids.kind == RowIds::Kind::int32 ? 4 : 0);
        const std::byte* const id =
            static_cast<const std::byte*>(ids.data) + (std::uint64_t{entry} * id_bytes);
        const std::uint32_t unlisted = ids.kind == RowIds::Kind::entry ? entry : group;
        return id_bytes != 0 ? *reinterpret_cast<const std::uint32_t*>(id) : unlisted;
    }
};

/// Returns whether every entry, group and id of `job`, and the bytes between two rows, fit in 32
/// bits.
inline bool fits_32_bits(const EdgeJob& job) {
    std::int64_t largest = greater(job.mapping.rows, job.mapping.groups);
    each_operand(job, [&](const Operand& operand, int /*slot*/) {
        const std::int64_t stride = operand.row_stride * element_bytes(operand.type);
        largest = greater(largest, greater(operand.ids.rows, stride));
    });
    return largest <= UINT32_MAX;
}

/// Returns the row that `ids` assigns to an entry of `group`.
template <class Guard>
KEYREDUCE_INLINE std::int64_t row_at(const RowIds& ids, std::int64_t entry, std::int64_t group) {
    if (ids.kind == RowIds::Kind::int64) {
        return Guard::checked(static_cast<const std::int64_t*>(ids.data)[entry], ids.rows);
    }
    if (ids.kind == RowIds::Kind::int32) {
        return Guard::checked(static_cast<const std::int32_t*>(ids.data)[entry], ids.rows);
    }
    return ids.kind == RowIds::Kind::entry ? entry : group;
}

/// Returns a pointer to the start of one head in the row of `operand` at `cursor`. `T` is the
/// operand's element type, and `slot` is where a staged cursor holds the address of the row.
template <class T, class Guard, class Cursor>
KEYREDUCE_INLINE const T* start_at(const Operand& operand, int slot, Cursor cursor,
                                   std::int64_t head) {
    if constexpr (std::is_same_v<Cursor, Staged>) {
        return static_cast<const T*>(cursor[slot]) + (head * operand.head_stride);
    } else if constexpr (std::is_same_v<Cursor, Place32>) {
        const T* const first = static_cast<const T*>(operand.data) + (head * operand.head_stride);
        const auto stride = static_cast<std::uint32_t>(operand.row_stride * sizeof(T));
        return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(first) +
                                          (std::uint64_t{cursor.row(operand.ids)} * stride));
    } else {
        return static_cast<const T*>(operand.data) + (head * operand.head_stride) +
               (row_at<Guard>(operand.ids, cursor.entry, cursor.group) * operand.row_stride);
    }
}

/// Fills `slot` with the addresses of the rows that the `count` ids in `list` name. The rows lie
/// `stride` bytes apart.
template <class Guard, class Id>
void stage_listed(const std::byte* data, std::int64_t stride, const RowIds& ids, const Id* list,
                  std::int64_t count, StagedSlot& slot) {
    // The first loop is vectorised, so it needs byte offsets that fit in 32 bits and it cannot
    // throw. It sets the top bit of `signs` if an id is out of range. The second loop runs only in
    // that case or for a larger array, and throws at the first bad id.
    using Unsigned = std::make_unsigned_t<Id>;
    Unsigned signs = ~Unsigned{0};
    if (ids.first + ids.rows <= INT32_MAX && stride <= UINT32_MAX &&
        ids.rows * stride <= UINT32_MAX) {
        const auto start = reinterpret_cast<std::uintptr_t>(data);
        const auto first = static_cast<Unsigned>(ids.first);
        const auto last = static_cast<Unsigned>(ids.rows - 1);
        signs = 0;
        KEYREDUCE_VECTORISE(reduction(| : signs))
        for (std::int64_t i = 0; i < count; ++i) {
            const Unsigned row = static_cast<Unsigned>(list[i]) - first;
            signs |= row | (last - row);
            const auto offset =
                static_cast<std::uint32_t>(row) * static_cast<std::uint32_t>(stride);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the id may be far outside the array
            slot[i] = reinterpret_cast<const void*>(start + offset);
        }
    }
    for (std::int64_t i = 0; static_cast<Id>(signs) < 0 && i < count; ++i) {
        const auto row = static_cast<std::int64_t>(static_cast<std::uint64_t>(list[i]) - ids.first);
        slot[i] = data + (Guard::checked(row, ids.rows) * stride);
    }
}

/// Fills `slot` with the address of the row of `operand` for each of `entries`.
template <class Guard>
KEYREDUCE_LOOP void stage_rows(const Operand& operand, const Mapping& mapping, Range entries,
                               StagedSlot& slot) {
    const auto* const data = static_cast<const std::byte*>(operand.data);
    const std::int64_t stride = operand.row_stride * element_bytes(operand.type);
    const RowIds ids = operand.ids;
    const std::int64_t count = entries.size();
    const auto fill_from = [&](const auto* list) {
        stage_listed<Guard>(data, stride, ids, list + entries.begin, count, slot);
        // Scattered scalars are read here, many at a time, so that the vector loop finds them in
        // the cache. These are real loads, because the processor would drop most of so many
        // consecutive prefetches.
        for (std::int64_t i = 0; operand.scalar && i < count; ++i) {
            static_cast<void>(*static_cast<const volatile char*>(slot[i]));
        }
    };
    if (ids.kind == RowIds::Kind::int64) {
        fill_from(static_cast<const std::int64_t*>(ids.data));
    } else if (ids.kind == RowIds::Kind::int32) {
        fill_from(static_cast<const std::int32_t*>(ids.data));
    } else if (ids.kind == RowIds::Kind::entry) {
        const std::byte* row = data + (entries.begin * stride);
        KEYREDUCE_VECTORISE(linear(row : stride))
        for (std::int64_t i = 0; i < count; ++i) {
            slot[i] = row;
            row += stride;
        }
    } else {
        // Each group writes its address in whole runs of 8, and the next group overwrites the
        // excess. Few branches then depend on the length of a group.
        constexpr std::int64_t run = 8;
        std::int64_t group = mapping.group_of_entry(entries.begin);
        for (std::int64_t i = 0; i < count; ++group) {
            const std::int64_t end = lesser(mapping.offsets[group + 1] - entries.begin, count);
            const std::byte* const row = data + (group * stride);
            for (std::int64_t at = 0; at < lesser<std::int64_t>(stride, 256); at += 64) {
                __builtin_prefetch(row + at, 0, 2);
            }
            do {
                unrolled<run>([&](auto k) { slot[i + k] = row; });
                i += run;
            } while (i < end);
            i = end;
        }
    }
}

/// Returns whether the rows of `operand` are unlikely to be cached, and so are worth prefetching.
KEYREDUCE_INLINE bool should_prefetch(const Operand& operand) {
    constexpr std::int64_t cached_elements = 1 << 16;
    return operand.ids.kind != RowIds::Kind::group && !operand.scalar &&
           operand.ids.rows * operand.row_stride > cached_elements;
}

/// Returns whether every head of every operand is aligned for accesses of `lanes` elements.
/// Every loader calls this, so it stays out of line. `Guard` gives each instruction set a copy of
/// its own.
template <class Value, class Guard> KEYREDUCE_LOOP bool is_aligned(const EdgeJob& job, int lanes) {
    bool aligned = true;
    each_operand(job, [&](const Operand& operand, int /*slot*/) {
        const Inputs<Value> matrix{operand.data, operand.row_stride, operand.type};
        aligned = aligned &&
                  (operand.scalar || (matrix.aligned(lanes) && operand.head_stride % lanes == 0));
    });
    return aligned;
}

} // namespace keyreduce::detail::spmm
