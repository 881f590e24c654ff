#pragma once

// Which entries and columns a thread of a reduction or a fold takes. See `ReduceLayout`.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/launch.cuh"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cuda {

/// A whole short group, or one piece of a long group.
struct Share {
    /// This is -1 if the team has nothing to do, and `entries` is then empty.
    std::int64_t group;
    Range entries;
};

/// The threads that share some entries. All threads of a warp must call its functions together.
class Team {
public:
    /// Whether the team is a whole warp that works on a chunk, and not on a short group.
    bool on_chunk;
    /// The number of that chunk or group.
    std::int64_t item;
    /// The thread's vector in a row, and whether the row reaches that far.
    std::int64_t pack;
    bool in_row;
    /// The thread is number `depth` of the `down` threads that share the entries of its vector.
    int depth;
    Threads down;

    __device__ Team(const Mapping& mapping, const ReduceLayout& layout, std::int64_t warp, int lane)
        : on_chunk(warp < layout.chunk_warps), mapping_(mapping), layout_(layout), lane_(lane) {
        const RowLayout& row = layout.row;
        const std::int64_t tile = on_chunk ? warp : warp - layout.chunk_warps;
        item = row.row_of(tile);
        pack = ((tile - (item * row.tiles)) * row.across) + row.across.position_of(lane);
        in_row = pack < row.packs;
        down = on_chunk ? row.across.per_warp() : layout.down;
        depth = down.position_of(row.across.team_of(lane));
        if (on_chunk) {
            end_group_ = find_end_group();
        } else {
            item = (item * layout.team().per_warp()) + layout.team().team_of(lane);
        }
    }

    /// Returns whether this thread holds the team's result for its vector.
    __device__ bool leads() const { return in_row && depth == 0; }

    /// A chunk has two shares. Share 0 belongs to a long group that reaches into the chunk, and so
    /// holds its first entry. Share 1 belongs to one that starts in it, and so holds its last.
    __device__ int shares() const { return on_chunk ? 2 : 1; }

    __device__ Share share(int number) const {
        const std::int64_t group =
            on_chunk ? __shfl_sync(whole_warp, end_group_, number * half_warp) : item;
        if (group >= mapping_.groups) {
            return {-1, {0, 0}};
        }
        const Range all{mapping_.offsets[group], mapping_.offsets[group + 1]};
        const bool is_long = all.size() > layout_.chunk_rows;
        const Range part = on_chunk ? chunk() : all;
        if (is_long != on_chunk || (on_chunk && (all.begin >= part.begin) != (number == 1))) {
            return {-1, {0, 0}};
        }
        return {group, {greater(all.begin, part.begin), lesser(all.end, part.end)}};
    }

    /// Merges the `value` of all threads of a vector into that of the leader, as a binary tree.
    /// `merge(value, later)` gets the value of deeper threads as its second argument.
    template <class T, class Merge> __device__ void merge_into_leader(T& value, Merge merge) const {
        KEYREDUCE_UNROLL(1)
        for (int step = 1; step < down; step *= 2) {
            merge(value, from_lane(value, lane_ + (step * layout_.row.across)));
        }
    }

    /// Gives each thread the `value` of its leader.
    template <class T> __device__ void copy_from_leader(T& value) const {
        if (down > 1) {
            value = from_lane(value, lane_ - (depth * layout_.row.across));
        }
    }

private:
    static constexpr int half_warp = warp_threads / 2;

    __device__ Range chunk() const {
        const std::int64_t begin = item * layout_.chunk_rows;
        return {begin, lesser(begin + layout_.chunk_rows, mapping_.rows)};
    }

    /// Gives the first half of the warp the group of the chunk's first entry, and the second half
    /// that of its last. Each half probes 16 offsets at once, where a bisection would probe one.
    __device__ std::int64_t find_end_group() const {
        const std::int64_t entry = lane_ < half_warp ? chunk().begin : chunk().end - 1;
        std::int64_t step = 1;
        while (step * half_warp < mapping_.groups) {
            step *= half_warp;
        }
        std::int64_t group = 0;
        KEYREDUCE_UNROLL(1)
        for (; step > 0; step /= half_warp) {
            const std::int64_t probe =
                lesser(group + (step * (lane_ % half_warp)), mapping_.groups);
            const unsigned votes = __ballot_sync(whole_warp, mapping_.offsets[probe] <= entry);
            group += step * (__popc((votes >> (lane_ & half_warp)) & 0xFFFFU) - 1);
        }
        return group;
    }

    template <class T> __device__ static T from_lane(const T& value, int lane) {
        using Word = std::conditional_t<sizeof(T) % 8 == 0, std::uint64_t, std::uint32_t>;
        Word words[sizeof(T) / sizeof(Word)];
        std::memcpy(words, &value, sizeof(T));
        unrolled<sizeof(T) / sizeof(Word)>(
            [&](int i) { words[i] = __shfl_sync(whole_warp, words[i], lane); });
        T result;
        std::memcpy(&result, words, sizeof(T));
        return result;
    }

    const Mapping& mapping_;
    const ReduceLayout& layout_;
    int lane_;
    std::int64_t end_group_ = 0;
};

} // namespace keyreduce::detail::cuda
