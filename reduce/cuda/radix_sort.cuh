#pragma once

// A stable radix sort within a cooperative kernel, from the least significant digit up.

#include <cstdint>

#include "reduce/cuda/grid.cuh"

namespace keyreduce::detail::cuda {

/// The codes to sort, and the row that each stands for.
struct CodedRows {
    std::uint64_t* codes;
    std::int64_t* rows;
};

/// The counters of a sort. In each pass a block counts its digits, and publishes the counts. The
/// counts of all blocks then tell it where its items go. Each thread of a block handles one digit.
class RadixSort {
public:
    static constexpr int digit_bits = 7;
    static constexpr int digits = 1 << digit_bits;
    static_assert(digits == block_threads);

    RadixSort(std::int64_t items, std::int64_t blocks, AllocateScratch allocate)
        : items_(items), bands_(static_cast<int>(ceil_div<std::int64_t>(blocks, band_blocks))),
          counts_(scratch_for<Count>((blocks + (std::int64_t{2} * bands_)) * digits, allocate)) {}

    /// All threads must call this, and then `sync_grid`, before the first pass.
    __device__ void prepare() const { clear_bands(0); }

    /// Sorts `from` into `to` by the digit at bit `shift`. `pass` counts the earlier passes. A
    /// thread reads the items that `each_batch` gives it, and all threads wait for each other at
    /// the end.
    __device__ void sort_digit(const CodedRows& from, const CodedRows& to, int shift,
                               int pass) const {
        const auto by_warp = count_digits(from.codes, shift);
        Count in_block = 0;
        unrolled<block_warps>([&](int warp) { in_block += by_warp[warp]; });
        block_count(static_cast<int>(blockIdx.x)) = in_block;
        atomicAdd(&band_count(pass, static_cast<int>(blockIdx.x / band_blocks)), in_block);
        clear_bands(pass + 1);
        sync_grid();

        __shared__ Count next_place[block_warps][digits];
        Count place = first_place(pass);
        unrolled<block_warps>([&](int warp) {
            next_place[warp][threadIdx.x] = place;
            place += by_warp[warp];
        });
        __syncthreads();
        move_items(from, to, shift, next_place[threadIdx.x / warp_threads]);
        sync_grid();
    }

private:
    /// CUDA's atomics take this type, which `std::uint64_t` need not be.
    using Count = unsigned long long;

    /// Counts are also summed over *bands* of blocks, so that no thread has to read them all.
    static constexpr int band_blocks = has_small_limits ? 2 : 32;

    __device__ static unsigned digit_of(std::uint64_t code, int shift) {
        return static_cast<unsigned>(code >> shift) % digits;
    }

    /// Successive passes take turns between two sets of bands, so that one can be cleared.
    __device__ Count& band_count(int pass, int band) const {
        return counts_[((((pass & 1) * bands_) + band) * digits) + threadIdx.x];
    }

    __device__ Count& block_count(int block) const {
        return counts_[(((2 * bands_) + block) * digits) + threadIdx.x];
    }

    __device__ void clear_bands(int pass) const {
        if (static_cast<int>(blockIdx.x) < bands_) {
            band_count(pass, static_cast<int>(blockIdx.x)) = 0;
        }
    }

    /// Returns how often this thread's digit occurs in the run of each warp of the block.
    __device__ Batch<unsigned, block_warps> count_digits(const std::uint64_t* codes,
                                                         int shift) const {
        __shared__ unsigned counts[block_warps][digits];
        unrolled<block_warps>([&](int warp) { counts[warp][threadIdx.x] = 0; });
        __syncthreads();
        each_batch(items_, [&](const Items& items, int present) {
            const auto loaded = batch_of<grid_batch>([&](int i) { return codes[items[i]]; });
            unrolled<grid_batch>([&](int i) {
                atomicAdd(&counts[threadIdx.x / warp_threads][digit_of(loaded[i], shift)],
                          i < present ? 1U : 0U);
            });
        });
        __syncthreads();
        return batch_of<block_warps>([&](int warp) { return counts[warp][threadIdx.x]; });
    }

    /// Returns where the block's first item with this thread's digit goes: after all items with a
    /// lower digit, and after those with the same digit in earlier blocks.
    __device__ Count first_place(int pass) const {
        const int own_band = static_cast<int>(blockIdx.x / band_blocks);
        Count earlier = 0;
        Count total = 0;
        KEYREDUCE_UNROLL(4)
        for (int band = 0; band < bands_; ++band) {
            const Count count = band_count(pass, band);
            total += count;
            earlier += band < own_band ? count : 0;
        }
        KEYREDUCE_UNROLL(4)
        for (int block = own_band * band_blocks; block < static_cast<int>(blockIdx.x); ++block) {
            earlier += block_count(block);
        }
        return earlier + sum_of_earlier_threads(total);
    }

    __device__ static Count sum_of_earlier_threads(Count value) {
        __shared__ Count by_warp[block_warps];
        Count sum = value;
        KEYREDUCE_UNROLL(1)
        for (int distance = 1; distance < warp_threads; distance *= 2) {
            const Count other = __shfl_sync(whole_warp, sum, greater(lane_index() - distance, 0));
            sum += lane_index() >= distance ? other : 0;
        }
        if (lane_index() == warp_threads - 1) {
            by_warp[threadIdx.x / warp_threads] = sum;
        }
        __syncthreads();
        unrolled<block_warps>(
            [&](unsigned warp) { sum += warp < threadIdx.x / warp_threads ? by_warp[warp] : 0; });
        return sum - value;
    }

    /// Moves the warp's items 32 at a time. Those with the same digit take consecutive places.
    __device__ void move_items(const CodedRows& from, const CodedRows& to, int shift,
                               Count* next_place) const {
        each_batch(items_, [&](const Items& items, int present) {
            auto codes = batch_of<grid_batch>([&](int i) { return from.codes[items[i]]; });
            auto rows = batch_of<grid_batch>([&](int i) { return from.rows[items[i]]; });
            KEYREDUCE_UNROLL(1)
            for (unsigned peers = 0; (peers = __ballot_sync(whole_warp, present > 0)) != 0;
                 --present) {
                const unsigned digit = digit_of(codes[0], shift);
                unrolled<digit_bits>([&](int bit) {
                    const bool is_set = (digit >> bit & 1U) != 0;
                    peers &= __ballot_sync(whole_warp, is_set) ^ (is_set ? 0U : whole_warp);
                });
                const Count place = next_place[digit] + votes_before(peers);
                __syncwarp();
                if (present > 0) {
                    to.codes[place] = codes[0];
                    to.rows[place] = rows[0];
                    if (votes_before(peers) == 0) {
                        next_place[digit] = place + __popc(peers);
                    }
                }
                __syncwarp();
                codes.shift();
                rows.shift();
            }
        });
    }

    std::int64_t items_;
    int bands_;
    Count* counts_;
};

} // namespace keyreduce::detail::cuda
