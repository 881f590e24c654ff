#pragma once

// Merges the pieces of each long group as a tree, whose shape depends only on their number.
//
// A node of the lowest level merges 128 neighbouring pieces, in order, into the first of them. A
// node of the next level does the same with every 128th piece. Each level is one launch, and
// `ReduceLayout` makes so few chunks that two levels are enough.

#include <cstdint>

#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/launch.cuh"
#include "reduce/cuda/team.cuh"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cuda {

inline constexpr std::int64_t merge_fan_in = has_small_limits ? 10 : 128;

/// The partial results of long groups, each of which is a row of `T`.
template <class T> struct Pieces {
    /// Each chunk has a row for each of its two shares.
    Rows<T> rows;
    /// For each chunk, the long group that reaches into it, or -1 if there is none.
    std::int64_t* continuing;

    Pieces(const ReduceLayout& layout, std::int64_t width, AllocateScratch allocate)
        : rows{scratch_for<T>(2 * layout.chunks * width, allocate), width},
          continuing(scratch_for<std::int64_t>(layout.chunks, allocate)) {}

    __device__ T* of(std::int64_t chunk, int share) const { return rows[(2 * chunk) + share]; }

    /// A team must call this for each of its shares.
    __device__ void note(const Team& team, int number, const Share& share) const {
        if (team.on_chunk && number == 0 && team.pack == 0 && team.depth == 0) {
            continuing[team.item] = share.group;
        }
    }
};

/// One level of the trees, in which a node merges pieces that lie `stride` chunks apart. A thread
/// takes one column of one node. `Merger` provides:
///
///   Piece                               The type of one column of a piece.
///   merge(piece, later)                 Takes in a later piece.
///   finish(piece, group, chunk, column) Receives the root of a group that starts in `chunk`.
template <class Merger> struct MergeLevel {
    using Piece = typename Merger::Piece;

    Mapping mapping;
    std::int64_t chunk_rows;
    std::int64_t chunks;
    std::int64_t stride;
    Pieces<Piece> pieces;
    Merger merger;
    WarpCount layout;

    __device__ void run(std::int64_t warp, int lane) const {
        // A node with a single child has nothing to do. Every other node has exactly one multiple
        // of `stride` after its first child and up to its second. That chunk's threads take it.
        const std::int64_t thread = (warp * warp_threads) + lane;
        const std::int64_t item = thread / pieces.rows.stride;
        const std::int64_t column = thread - (item * pieces.rows.stride);
        const std::int64_t probe = (item + 1) * stride;
        const std::int64_t group = probe < chunks ? pieces.continuing[probe] : -1;
        if (group < 0) {
            return;
        }
        const auto first = static_cast<int>(mapping.offsets[group] / chunk_rows);
        const auto last = static_cast<int>((mapping.offsets[group + 1] - 1) / chunk_rows);
        const auto step = static_cast<int>(stride);
        const int span = static_cast<int>(merge_fan_in) * step;
        const int past_node = (static_cast<int>(probe) - first - 1) % span;
        const int node = static_cast<int>(probe) - 1 - past_node;
        if (past_node >= step || node + step > last) {
            return;
        }
        Piece& own = pieces.of(node, node == first ? 1 : 0)[column];
        Piece total = own;
        merge_children(total, node, lesser<int>((last - node) / step, merge_fan_in - 1), column);
        if (last - first < span) {
            merger.finish(total, group, first, column);
        } else {
            own = total;
        }
    }

private:
    __device__ void merge_children(Piece& total, int node, int later, std::int64_t column) const {
        constexpr int batch = sizeof(Piece) <= 8 ? 8 : 4;
        const Piece* next = pieces.of(node + stride, 0) + column;
        const std::int64_t distance = 2 * stride * pieces.rows.stride;
        KEYREDUCE_UNROLL(1)
        for (; later >= batch; later -= batch, next += batch * distance) {
            const auto loaded = batch_of<batch>([&](int i) { return next[i * distance]; });
            unrolled<batch>([&](int i) { merger.merge(total, loaded[i]); });
        }
        KEYREDUCE_UNROLL(1)
        for (; later > 0; --later, next += distance) {
            merger.merge(total, *next);
        }
    }
};

/// Enqueues all levels.
template <class Merger>
void merge_pieces(const Mapping& mapping, const ReduceLayout& layout,
                  const Pieces<typename Merger::Piece>& pieces, const Merger& merger,
                  Stream stream) {
    for (std::int64_t stride = 1; stride < layout.chunks; stride *= merge_fan_in) {
        const std::int64_t threads = (layout.chunks - 1) / stride * pieces.rows.stride;
        const WarpCount warps{ceil_div<std::int64_t>(threads, warp_threads)};
        launch_warps(MergeLevel<Merger>{mapping, layout.chunk_rows, layout.chunks, stride, pieces,
                                        merger, warps},
                     stream);
    }
}

} // namespace keyreduce::detail::cuda
