#pragma once

// The matrices that kernels read and write. Each matrix type provides:
//
//   aligned(lanes)            Returns whether every row is aligned for that many elements.
//   with_row(row, offset, f)  Calls `f` with a typed pointer to element `offset` of that row.

#include <cstdint>
#include <type_traits>

#include "reduce/portability.hpp"
#include "reduce/types.hpp"

namespace keyreduce::detail {

/// A row consists of `heads` runs of `width` columns each. No vector ever spans two heads.
struct Shape {
    std::int64_t heads;
    std::int64_t width;

    KEYREDUCE_INLINE std::int64_t size() const { return heads * width; }
};

/// A matrix whose rows are dense and lie `stride` elements apart.
template <class T> struct Rows {
    T* data;
    std::int64_t stride;

    KEYREDUCE_INLINE T* operator[](std::int64_t row) const { return data + (row * stride); }

    KEYREDUCE_INLINE bool aligned(int lanes) const {
        const auto bytes = lesser<std::uintptr_t>(lanes * sizeof(T), 16);
        return stride % lanes == 0 && reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
    }

    template <class Function>
    KEYREDUCE_INLINE auto with_row(std::int64_t row, std::int64_t offset, Function function) const {
        return function((*this)[row] + offset);
    }
};

/// A matrix like `Rows`, whose element type is one of those listed and is chosen at run time. It
/// costs a branch per access, and saves compiling a kernel per type.
template <class First, class... Rest> struct AnyRows {
    std::conditional_t<std::is_const_v<First>, const void, void>* data;
    std::int64_t stride;
    Type type;

    KEYREDUCE_INLINE bool aligned(int lanes) const {
        return with_row(0, 0,
                        [&]<class T>(T* start) { return Rows<T>{start, stride}.aligned(lanes); });
    }

    template <class Function>
    KEYREDUCE_INLINE auto with_row(std::int64_t row, std::int64_t offset, Function function) const {
        if constexpr (sizeof...(Rest) > 0) {
            if (type != type_of<std::remove_const_t<First>>) [[unlikely]] {
                return AnyRows<Rest...>{data, stride, type}.with_row(row, offset, function);
            }
        }
        return function(static_cast<First*>(data) + ((row * stride) + offset));
    }
};

template <class Pack, class Matrix, class At>
KEYREDUCE_INLINE Pack load_pack(const Matrix& matrix, std::int64_t row, std::int64_t offset,
                                const At& at) {
    return matrix.with_row(row, offset, [&](const auto* start) { return Pack::load(start, at); });
}

template <class Pack, class Matrix, class At>
KEYREDUCE_INLINE void store_pack(const Matrix& matrix, std::int64_t row, std::int64_t offset,
                                 const At& at, const Pack& pack) {
    matrix.with_row(row, offset, [&](auto* start) { pack.store(start, at); });
}

} // namespace keyreduce::detail
