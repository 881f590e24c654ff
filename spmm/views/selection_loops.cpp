// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "spmm/views/selection_loops.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

#if defined(__AVX2__) && !defined(__AVX512F__)
/// For each mask of the ids in a vector: the 32-bit lanes of the selected ids, one in each byte.
template <int lanes_per_id> struct Shuffles {
    std::uint64_t of_mask[256] = {};

    constexpr Shuffles() {
        for (unsigned mask = 0; mask < 256; ++mask) {
            for (unsigned lane = 8; lane-- > 0;) {
                if (((mask >> (lane / lanes_per_id)) & 1U) != 0) {
                    of_mask[mask] = (of_mask[mask] << 8U) | lane;
                }
            }
        }
    }
};
#endif

/// Moves the selected ids of one word to the front of `to`. It may write a whole word of ids.
template <class Id> void compress_word(const Id* from, std::uint32_t bits, Id* to) {
#ifdef __AVX512F__
    constexpr int step = 64 / sizeof(Id);
#elif defined(__AVX2__)
    constexpr int step = 32 / sizeof(Id);
#else
    constexpr int step = 1;
#endif
    unrolled<RankedWord::edges / step>([&](auto i) {
        const std::uint32_t mask = (bits >> (i * step)) & ((1U << step) - 1);
#ifdef __AVX512F__
        const __m512i ids = _mm512_loadu_si512(from + (i * step));
        _mm512_storeu_si512(to, sizeof(Id) == 4 ? _mm512_maskz_compress_epi32(mask, ids)
                                                : _mm512_maskz_compress_epi64(mask, ids));
#elif defined(__AVX2__)
        static constexpr Shuffles<sizeof(Id) / 4> shuffles;
        const __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadu_si64(&shuffles.of_mask[mask]));
        const __m256i ids = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + (i * step)));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                            _mm256_permutevar8x32_epi32(ids, lanes));
#else
        *to = from[i];
#endif
        to += step == 1 ? mask : __builtin_popcount(mask);
    });
}

} // namespace

KEYREDUCE_LOOP void copy_selected(const RankedWord* words, Range edges, Range ranks,
                                  const IdColumn& column) {
    with_ids(column.from, [&]<class Id>(const Id* from) {
        Id* const to = static_cast<Id*>(column.to);
        for (std::int64_t first = edges.begin; first < edges.end; first += RankedWord::edges) {
            auto [bits, rank] = words[first / RankedWord::edges];
            // What lies beyond `ranks` belongs to another thread. If a whole word of ranks is left,
            // so is a whole word of edges.
            if (ranks.end - rank >= RankedWord::edges) {
                compress_word(from + first, bits, to + rank);
                continue;
            }
            for (; bits != 0; bits &= bits - 1) {
                to[rank++] = from[first + __builtin_ctz(bits)];
            }
        }
    });
}

KEYREDUCE_LOOP void write_ranks(const RankedWord* words, Range part, const IdColumn& column,
                                bool widens) {
    with_ids(column.from, [&]<class Id>(const Id* from) {
        const auto write = [&]<class Rank>(Rank* to) {
            for (std::int64_t i = part.begin; i < part.end; ++i) {
                const auto edge = static_cast<std::uint32_t>(from[i]);
                const auto [bits, rank] = words[edge / RankedWord::edges];
                const std::uint32_t earlier = bits & ~(~0U << (edge % RankedWord::edges));
                to[i] = static_cast<Rank>(rank) + __builtin_popcount(earlier);
            }
        };
        if (widens) {
            write(static_cast<std::int64_t*>(column.to));
        } else {
            write(static_cast<Id*>(column.to));
        }
    });
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
