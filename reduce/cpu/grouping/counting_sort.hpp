#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {

/// One stable, parallel counting sort of the items `[0, size)` by `bucket_of(item) < buckets`.
template <class BucketOf> class CountingSort {
public:
    /// Counts the items of each bucket. A chunk gets at least half as many items as there are
    /// buckets, which bounds the memory for the counters.
    CountingSort(std::int64_t size, std::int64_t buckets, int threads, BucketOf bucket_of)
        : chunks_(size, threads, std::max(Chunks::default_grain, buckets / 2)), size_(size),
          buckets_(buckets), bucket_of_(bucket_of), next_(chunks_.count()) {
        chunks_.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
            next_[chunk].resize(buckets);
            std::int64_t* const counts = next_[chunk].data();
            const BucketOf bucket = bucket_of_;
            for (std::int64_t item = begin; item < end; ++item) {
                ++counts[bucket(item)];
            }
        });
    }

    /// Calls `visit(bucket, begin, end)` with the positions of each bucket, in ascending order.
    /// Call it once, before `scatter` or `each_block`.
    template <class Visit> void place(Visit visit) {
        std::int64_t position = 0;
        for (std::int64_t bucket = 0; bucket < buckets_; ++bucket) {
            const std::int64_t begin = position;
            for (auto& next : next_) {
                position += std::exchange(next[bucket], position);
            }
            visit(bucket, begin, position);
        }
    }

    /// Stores `value_of(item, bucket)` at each item's sorted position in `out`, in parallel.
    template <class T, class ValueOf> void scatter(T* out, ValueOf value_of) {
        chunks_.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
            std::int64_t* const next = next_[chunk].data();
            const BucketOf bucket_of = bucket_of_;
            const ValueOf value = value_of;
            // A store that misses the cache holds up the later stores, but a prefetch does not.
            const std::int64_t ahead = 16;
            const std::int64_t prefetched = size_ < Chunks::default_grain ? 0 : end - ahead;
            for (std::int64_t item = begin; item < end; ++item) {
                if (item < prefetched) {
                    __builtin_prefetch(out + next[bucket_of(item + ahead)], 1);
                }
                const auto bucket = bucket_of(item);
                out[next[bucket]++] = value(item, bucket);
            }
        });
    }

    /// Calls `visit(first, positions)` in parallel, with the sorted positions of at most `length`
    /// consecutive items at a time. This takes the place of `scatter`, for a size that fits in
    /// int32.
    template <std::int64_t length, class Visit> void each_block(Visit visit) {
        chunks_.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
            std::int64_t* const next = next_[chunk].data();
            const BucketOf bucket_of = bucket_of_;
            std::int32_t positions[length];
            for (std::int64_t first = begin; first < end; first += length) {
                const std::int64_t count = std::min(length, end - first);
                for (std::int64_t i = 0; i < count; ++i) {
                    positions[i] = static_cast<std::int32_t>(next[bucket_of(first + i)]++);
                }
                visit(first, std::span<const std::int32_t>(positions, count));
            }
        });
    }

private:
    Chunks chunks_;
    std::int64_t size_;
    std::int64_t buckets_;
    BucketOf bucket_of_;
    /// For each chunk and bucket, this holds the count of items. `place` turns that count into the
    /// position of the next item.
    std::vector<std::vector<std::int64_t>> next_;
};

} // namespace keyreduce::detail::cpu
