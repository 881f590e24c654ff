#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "reduce/cpu/parallel.hpp"

namespace keyreduce::detail::cpu {

/// One stable, parallel counting sort of the items `[0, size)` by `bucket_of(item) < buckets`.
template <class BucketOf> class CountingSort {
public:
    /// Counts. A chunk gets no fewer items than half its counters, which bounds their memory.
    CountingSort(std::int64_t size, std::int64_t buckets, int threads, BucketOf bucket_of)
        : chunks_(size, threads, std::max(Chunks::default_grain, buckets / 2)), buckets_(buckets),
          bucket_of_(bucket_of), next_(chunks_.count()) {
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
    /// Call it once, before `scatter`.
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

    /// Calls `move(item, bucket, position)` for each item, in parallel.
    template <class Move> void scatter(Move move) {
        chunks_.each([&](std::int64_t chunk, std::int64_t begin, std::int64_t end) {
            std::int64_t* const next = next_[chunk].data();
            const BucketOf bucket_of = bucket_of_;
            const Move local_move = move;
            for (std::int64_t item = begin; item < end; ++item) {
                const auto bucket = bucket_of(item);
                local_move(item, bucket, next[bucket]++);
            }
        });
    }

private:
    Chunks chunks_;
    std::int64_t buckets_;
    BucketOf bucket_of_;
    /// Per chunk and bucket: first a count, then the position of the next item.
    std::vector<std::vector<std::int64_t>> next_;
};

} // namespace keyreduce::detail::cpu
