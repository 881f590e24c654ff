#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "reduce/arithmetic.hpp"
#include "reduce/portability.hpp"
#include "reduce/types.hpp"

namespace keyreduce::detail::cuda {

template <class To, class From> KEYREDUCE_INLINE To convert(From value) {
    if constexpr (std::is_same_v<From, Float16>) {
        return static_cast<To>(__half2float(__ushort_as_half(value.bits)));
    } else if constexpr (std::is_same_v<From, BFloat16>) {
        return static_cast<To>(__bfloat162float(__ushort_as_bfloat16(value.bits)));
    } else if constexpr (std::is_same_v<To, Float16>) {
        return {__half_as_ushort(__float2half_rn(static_cast<float>(value)))};
    } else if constexpr (std::is_same_v<To, BFloat16>) {
        return {__bfloat16_as_ushort(__float2bfloat16_rn(static_cast<float>(value)))};
    } else {
        return static_cast<To>(value);
    }
}

/// Elements in memory, aligned so that they move in accesses of up to 16 bytes.
template <class Stored, int lanes>
struct alignas(sizeof(Stored) * lanes < 16 ? sizeof(Stored) * lanes : 16) Aligned {
    Stored lane[lanes];
};

/// Copies `elements` to global memory in the widest stores that there are. nvcc splits an
/// assignment into a store per element, even that of a `uint4`.
template <class Elements> KEYREDUCE_INLINE void store_wide(Elements* to, const Elements& elements) {
#ifdef __CUDA_ARCH__
    using Word = std::conditional_t<sizeof(Elements) == 8, uint2, uint4>;
    Word words[sizeof(Elements) / sizeof(Word)];
    std::memcpy(words, &elements, sizeof(elements));
    unrolled<sizeof(Elements) / sizeof(Word)>(
        [&](int i) { __stwb(reinterpret_cast<Word*>(to) + i, words[i]); });
#else
    *to = elements;
#endif
}

/// The `lanes` neighbouring columns that one thread holds. Loads and stores convert, and need
/// addresses that are multiples of the whole pack's size, or of 16.
template <class T, int lanes> struct Pack {
    using Value = T;

    T lane[lanes];

    /// Returns the pack whose lane `i` is `make(i)`.
    template <class Make> KEYREDUCE_INLINE static Pack from(Make make) {
        Pack result;
        KEYREDUCE_UNROLL(lanes)
        for (int i = 0; i < lanes; ++i) {
            result.lane[i] = make(i);
        }
        return result;
    }

    KEYREDUCE_INLINE static Pack all(T value) {
        return from([&](int) { return value; });
    }

    template <class Stored>
    KEYREDUCE_INLINE static Pack load(const Stored* row, std::int64_t column) {
        const auto stored = *reinterpret_cast<const Aligned<Stored, lanes>*>(row + column);
        return from([&](int i) { return convert<T>(stored.lane[i]); });
    }

    template <class Stored> KEYREDUCE_INLINE void store(Stored* row, std::int64_t column) const {
        Aligned<Stored, lanes> stored;
        KEYREDUCE_UNROLL(lanes)
        for (int i = 0; i < lanes; ++i) {
            stored.lane[i] = convert<Stored>(lane[i]);
        }
        if constexpr (lanes > 1) {
            store_wide(reinterpret_cast<Aligned<Stored, lanes>*>(row + column), stored);
        } else {
            row[column] = stored.lane[0];
        }
    }

    template <class To> KEYREDUCE_INLINE Pack<To, lanes> as() const {
        return Pack<To, lanes>::from([&](int i) { return static_cast<To>(lane[i]); });
    }

    template <class Function, class... Packs>
    KEYREDUCE_INLINE static Pack zip(Function function, const Packs&... packs) {
        return from([&](int i) { return function(packs.lane[i]...); });
    }

    KEYREDUCE_INLINE Pack sqrt() const {
        return from([&](int i) { return ::sqrt(lane[i]); });
    }

    /// Returns `*this * factor + addend`, rounded once. The compiler never fuses the two by itself.
    KEYREDUCE_INLINE Pack fma(const Pack& factor, const Pack& addend) const {
        return from([&](int i) { return std::fma(lane[i], factor.lane[i], addend.lane[i]); });
    }
};

} // namespace keyreduce::detail::cuda
