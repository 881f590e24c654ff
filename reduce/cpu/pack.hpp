#pragma once

// The CPU's short vector, built on the vector extensions of GCC and Clang. Include this header only
// in files that are compiled once per instruction set, with KEYREDUCE_ISA naming that set.

#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__F16C__) || defined(__FMA__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "reduce/arithmetic.hpp"
#include "reduce/portability.hpp"
#include "reduce/types.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

#ifdef __AVX512F__
inline constexpr int register_bytes = 64;
#elif defined(__AVX2__)
inline constexpr int register_bytes = 32;
#else
inline constexpr int register_bytes = 16;
#endif

template <class T, int lanes> struct VectorOf {
    using type [[gnu::vector_size(sizeof(T) * lanes)]] = T;
};
template <class T> struct VectorOf<T, 1> {
    using type = T;
};
template <class T, int lanes> using Vector = VectorOf<T, lanes>::type;

template <class To, int lanes, class From> KEYREDUCE_INLINE Vector<To, lanes> convert(From from) {
    if constexpr (lanes == 1) {
        return static_cast<To>(from);
    } else {
        return __builtin_convertvector(from, Vector<To, lanes>);
    }
}

/// Conversions between float and the bits of the 16-bit formats, rounding to nearest even.
template <int lanes> struct Narrow {
    using Bits = Vector<std::uint16_t, lanes>;
    using Words = Vector<std::uint32_t, lanes>;
    using Floats = Vector<float, lanes>;

    static constexpr std::uint32_t infinity = 0x7F800000U;
    static constexpr std::uint32_t magnitude = 0x7FFFFFFFU;
    /// The difference between the exponent biases of float and float16, as a float's bits.
    static constexpr std::uint32_t rebias = (127U - 15U) << 23U;

    KEYREDUCE_INLINE static Words words(Floats x) { return __builtin_bit_cast(Words, x); }
    KEYREDUCE_INLINE static Floats floats(Words x) { return __builtin_bit_cast(Floats, x); }

    /// Drops the low `shift` bits, rounding to nearest even.
    KEYREDUCE_INLINE static Words rounded(Words x, unsigned shift) {
        return (x + ((1U << (shift - 1)) - 1U) + ((x >> shift) & 1U)) >> shift;
    }

    KEYREDUCE_INLINE static Floats decode(Bits bits, BFloat16 /*format*/) {
        // These cases use intrinsics, because GCC would widen the vector one half at a time.
#ifdef __AVX512F__
        if constexpr (lanes == 16) {
            const __m512i wide =
                _mm512_maskz_cvtepu16_epi32(0xFFFF, __builtin_bit_cast(__m256i, bits));
            return floats(__builtin_bit_cast(Words, wide) << 16U);
        }
#endif
#ifdef __AVX2__
        if constexpr (lanes == 8) {
            const __m256i twice = _mm256_broadcastsi128_si256(__builtin_bit_cast(__m128i, bits));
            // Each 32-bit lane gets two zero bytes, and above them the two bytes of its bfloat16.
            const Words picks = 0x01008080U + (0x02020000U * Words{0, 1, 2, 3, 4, 5, 6, 7});
            return __builtin_bit_cast(
                Floats, _mm256_shuffle_epi8(twice, __builtin_bit_cast(__m256i, picks)));
        }
#endif
        return floats(convert<std::uint32_t, lanes>(bits) << 16U);
    }

    KEYREDUCE_INLINE static Bits encode(Floats value, BFloat16 /*format*/) {
        const Words x = words(value);
        return convert<std::uint16_t, lanes>((x & magnitude) > infinity ? Words{} + 0x7FC0U
                                                                        : rounded(x, 16));
    }

    KEYREDUCE_INLINE static Floats decode(Bits bits, Float16 /*format*/) {
#ifdef __AVX512F__
        if constexpr (lanes == 16) {
            return _mm512_maskz_cvtph_ps(0xFFFF, __builtin_bit_cast(__m256i, bits));
        }
#endif
#ifdef __F16C__
        if constexpr (lanes <= 8) {
            __m128i padded{};
            std::memcpy(&padded, &bits, sizeof(bits));
            const __m256 all = _mm256_cvtph_ps(padded);
            Floats result;
            std::memcpy(&result, &all, sizeof(result));
            return result;
        }
#endif
        const Words half = convert<std::uint32_t, lanes>(bits);
        const Words size = half & 0x7FFFU;
        const Words normal = (size << 13U) + rebias;
        // The floats from 0.5 up lie as far apart as subnormal float16 values do.
        const Words subnormal = words(floats(size + 0x3F000000U) - 0.5F);
        const Words result =
            size < 0x0400U ? subnormal : (size < 0x7C00U ? normal : normal | infinity);
        return floats(result | ((half & 0x8000U) << 16U));
    }

    KEYREDUCE_INLINE static Bits encode(Floats value, Float16 /*format*/) {
#ifdef __AVX512F__
        if constexpr (lanes == 16) {
            return __builtin_bit_cast(
                Bits, _mm512_maskz_cvtps_ph(0xFFFF, value, _MM_FROUND_TO_NEAREST_INT));
        }
#endif
#ifdef __F16C__
        if constexpr (lanes <= 8) {
            __m256 padded{};
            std::memcpy(&padded, &value, sizeof(value));
            const __m128i all = _mm256_cvtps_ph(padded, _MM_FROUND_TO_NEAREST_INT);
            Bits result;
            std::memcpy(&result, &all, sizeof(result));
            return result;
        }
#endif
        constexpr std::uint32_t least_normal = (127U - 14U) << 23U;
        constexpr std::uint32_t too_large = (127U + 16U) << 23U;
        const Words size = words(value) & magnitude;
        const Words subnormal = words(floats(size) + 0.5F) - 0x3F000000U;
        const Words finite = size < least_normal ? subnormal : rounded(size - rebias, 13);
        const Words special = size > infinity ? Words{} + 0x7E00U : Words{} + 0x7C00U;
        const Words sign = (words(value) >> 16U) & 0x8000U;
        return convert<std::uint16_t, lanes>((size < too_large ? finite : special) | sign);
    }
};

// `fused(a, b, c)` returns `a * b + c`, rounded once. Every aarch64 processor has that instruction.
#ifdef __aarch64__
inline float32x4_t fused(float32x4_t a, float32x4_t b, float32x4_t c) { return vfmaq_f32(c, a, b); }
inline float64x2_t fused(float64x2_t a, float64x2_t b, float64x2_t c) { return vfmaq_f64(c, a, b); }
#endif
#ifdef __FMA__
inline __m128 fused(__m128 a, __m128 b, __m128 c) { return _mm_fmadd_ps(a, b, c); }
inline __m256 fused(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
inline __m128d fused(__m128d a, __m128d b, __m128d c) { return _mm_fmadd_pd(a, b, c); }
inline __m256d fused(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }
#endif
#ifdef __AVX512F__
inline __m512 fused(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
inline __m512d fused(__m512d a, __m512d b, __m512d c) { return _mm512_fmadd_pd(a, b, c); }
#endif

/// A column number, split into a `start` that is known at run time and a small constant `offset`.
struct SplitColumn {
    std::int64_t start;
    int offset;

    template <class T> KEYREDUCE_INLINE T* in(T* row) const {
        T* base = row + start;
        // The empty asm hides `base` from the optimiser. Otherwise it would compute
        // `start + offset` for every vector outside the loop, and run out of registers.
        asm("" : "+r"(base));
        return base + offset;
    }
};

/// `lanes` values of type `T`. Loads and stores convert, and need no alignment.
template <class T, int lanes> struct Pack {
    using Value = T;

    Vector<T, lanes> vector;

    KEYREDUCE_INLINE static Pack all(T value) {
        // Subtracting zero keeps the sign of a zero, where adding would not.
        return {static_cast<Vector<T, lanes>>(value - Vector<T, lanes>{})};
    }

    template <class Stored>
    KEYREDUCE_INLINE static Pack load(const Stored* row, std::int64_t column = 0) {
        const Stored* const source = row + column;
        if constexpr (is_16_bit_float<Stored>) {
            const auto bits = Pack<std::uint16_t, lanes>::load(&source->bits).vector;
            return {convert<T, lanes>(Narrow<lanes>::decode(bits, Stored{}))};
        } else {
            Vector<Stored, lanes> stored;
            std::memcpy(&stored, source, sizeof(stored));
            return {convert<T, lanes>(stored)};
        }
    }

    template <class Stored>
    KEYREDUCE_INLINE void store(Stored* row, std::int64_t column = 0) const {
        Stored* const target = row + column;
        if constexpr (is_16_bit_float<Stored>) {
            const auto bits = Narrow<lanes>::encode(convert<float, lanes>(vector), Stored{});
            std::memcpy(&target->bits, &bits, sizeof(bits));
        } else {
            const auto stored = convert<Stored, lanes>(vector);
            std::memcpy(target, &stored, sizeof(stored));
        }
    }

    template <class Stored>
    KEYREDUCE_INLINE static Pack load(const Stored* row, SplitColumn column) {
        return load(column.in(row));
    }

    /// Loads `count` elements, fewer than the lanes, and fills the other lanes with zeros.
    template <class Stored> KEYREDUCE_INLINE static Pack load_first(const Stored* row, int count) {
        Stored elements[lanes];
        copy_first<true>(elements, row, count);
        return load(elements);
    }

    /// Stores the first `count` lanes, which are fewer than all.
    template <class Stored> KEYREDUCE_INLINE void store_first(Stored* row, int count) const {
        Stored elements[lanes];
        store(elements);
        copy_first<false>(row, elements, count);
    }

    template <class To> KEYREDUCE_INLINE Pack<To, lanes> as() const {
        return {convert<To, lanes>(vector)};
    }

    template <class Function, class... Packs>
    KEYREDUCE_INLINE static Pack zip(Function function, const Packs&... packs) {
        return {function(packs.vector...)};
    }

    KEYREDUCE_INLINE Pack sqrt() const {
        T values[lanes];
        store(values);
        for (T& value : values) {
            value = __builtin_sqrt(value);
        }
        return load(values);
    }

    /// Returns `*this * factor + addend`, which is rounded only once if the instruction set has
    /// FMA.
    KEYREDUCE_INLINE Pack fma(const Pack& factor, const Pack& addend) const {
#if defined(__FMA__) || defined(__aarch64__)
        constexpr bool floats = std::is_same_v<T, float>;
        const auto a = vector;
        const auto b = factor.vector;
        const auto c = addend.vector;
        if constexpr (lanes == 1) {
            return {floats ? __builtin_fmaf(a, b, c) : static_cast<T>(__builtin_fma(a, b, c))};
        } else if constexpr (sizeof(vector) == 8) {
            return {
                Vector<T, 2>{__builtin_fmaf(a[0], b[0], c[0]), __builtin_fmaf(a[1], b[1], c[1])}};
        } else {
            return {fused(a, b, c)};
        }
#else
        return (*this * factor) + addend;
#endif
    }

    /// Returns the sum of the lanes, by repeatedly adding the upper half to the lower half.
    KEYREDUCE_INLINE T reduce_add() const {
        if constexpr (lanes == 1) {
            return vector;
        } else {
            using Half = Pack<T, lanes / 2>;
            Half halves[2];
            std::memcpy(halves, &vector, sizeof(vector));
            return (halves[0] + halves[1]).reduce_add();
        }
    }

    /// Returns a pack whose lane `i` is the sum of the lanes of `packs[i]`. That takes far fewer
    /// instructions than summing the `lanes` packs one by one.
    template <int half = lanes / 2>
    KEYREDUCE_INLINE static Pack reduce_add_each(const Pack* packs) {
        if constexpr (half == 0) {
            return packs[0];
        } else {
            const auto fold = [&]<int... i>(auto a, auto b, std::integer_sequence<int, i...>) {
                return __builtin_shufflevector(a, b, ((i & half) != 0 ? lanes + i - half : i)...) +
                       __builtin_shufflevector(a, b, ((i & half) != 0 ? lanes + i : i + half)...);
            };
            Pack folded[half];
            unrolled<half>([&](auto i) {
                folded[i] = {fold(packs[i].vector, packs[i + half].vector,
                                  std::make_integer_sequence<int, lanes>())};
            });
            return reduce_add_each<half / 2>(folded);
        }
    }

private:
    /// Copies `count` elements. With `fills`, `to` has room for all lanes, and the rest become
    /// zero.
    template <bool fills, class Stored>
    KEYREDUCE_INLINE static void copy_first(Stored* to, const Stored* from, int count) {
        [[maybe_unused]] constexpr int bytes = lanes * sizeof(Stored);
#ifdef __AVX512F__
        const std::uint64_t mask = (std::uint64_t{1} << (count * sizeof(Stored))) - 1;
        if constexpr (bytes == 64) {
            const __m512i first = _mm512_maskz_loadu_epi8(mask, from);
            return fills ? _mm512_storeu_si512(to, first)
                         : _mm512_mask_storeu_epi8(to, mask, first);
        } else if constexpr (bytes == 32) {
            const __m256i first = _mm256_maskz_loadu_epi8(mask, from);
            return fills ? _mm256_storeu_epi8(to, first) : _mm256_mask_storeu_epi8(to, mask, first);
        }
#elif defined(__AVX2__)
        if constexpr (bytes == 32 && sizeof(Stored) >= 4) {
            const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count * (8 / lanes)),
                                                    _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            const __m256 first = _mm256_maskload_ps(reinterpret_cast<const float*>(from), mask);
            auto* const target = reinterpret_cast<float*>(to);
            return fills ? _mm256_storeu_ps(target, first)
                         : _mm256_maskstore_ps(target, mask, first);
        }
#endif
        for (int lane = 0; lane < (fills ? lanes : count); ++lane) {
            to[lane] = lane < count ? from[lane] : Stored{};
        }
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
