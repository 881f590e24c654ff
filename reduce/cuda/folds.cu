// Folds on a GPU. They divide their work as reductions do, with one column per thread.
//
// A team makes all passes over a short group at once. A long group takes one launch per pass, in
// which teams fold its pieces, and then the launches that merge those.

#include "reduce/cuda/folds.hpp"

#include <cstdint>

#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/exponential.cuh"
#include "reduce/cuda/merge_kernel.cuh"
#include "reduce/cuda/pack.cuh"
#include "reduce/cuda/team.cuh"
#include "reduce/folds/operations.hpp"

namespace keyreduce::detail::cuda {
namespace {

template <class Fold> using LaneOf = Pack<typename Fold::Value, 1>;
template <class Fold> using StateOf = typename Fold::template State<LaneOf<Fold>>;

/// Whether the states of a group must be merged and finished after `pass`.
template <class Fold, int pass>
inline constexpr bool merges = pass + 1 < Fold::passes || !Fold::ends_with_rows;

/// Makes all passes over the short groups, and one pass over each piece of the long ones.
template <class Fold> struct Folding {
    using Lane = LaneOf<Fold>;
    using State = StateOf<Fold>;

    Mapping mapping;
    IdArray order;
    Fold fold;
    ReduceLayout layout;
    Pieces<State> pieces;
    /// For each chunk, the state after the last pass of the long group that starts in it.
    Rows<State> merged;
    /// The pass to make over the pieces.
    int piece_pass;

    __device__ void run(std::int64_t warp, int lane) const {
        const Team team(mapping, layout, warp, lane);
        KEYREDUCE_UNROLL(1)
        for (int number = 0; number < team.shares(); ++number) {
            const Share share = team.share(number);
            pieces.note(team, number, share);
            if (!team.on_chunk || share.group >= 0) {
                fold_share(team, number, share);
            }
        }
    }

private:
    static constexpr int batch = 4;

    __device__ void fold_share(const Team& team, int number, const Share& share) const {
        const bool has_rows = team.in_row && share.entries.size() > 0;
        if (!has_rows && share.group >= 0 && team.leads()) {
            fold.template fill<Lane>(share.group, team.pack);
        }
        State state = has_rows ? begin(team, share.group) : State{};
        unrolled<Fold::passes>([&](auto pass) {
            if (team.on_chunk && pass != piece_pass) {
                return;
            }
            if (fold.visits(pass)) {
                add_rows<pass>(state, team, has_rows ? share.entries : Range{0, 0});
            }
            if constexpr (merges<Fold, pass>) {
                end_pass<pass>(state, team, number, share);
            }
        });
    }

    __device__ State begin(const Team& team, std::int64_t group) const {
        const std::int64_t first = mapping.offsets[group];
        if (team.on_chunk && piece_pass > 0) {
            return merged[first / layout.chunk_rows][team.pack];
        }
        return fold.template begin<Lane>(order.data != nullptr ? order[first] : first, team.pack);
    }

    /// Takes in this thread's part of `entries`. Threads take turns, so that they read neighbouring
    /// rows, unless the fold needs a deeper thread to have later rows.
    template <int pass>
    __device__ void add_rows(State& state, const Team& team, Range entries) const {
        const std::int64_t step = Fold::is_ordered ? 1 : team.down;
        const std::int64_t run =
            Fold::is_ordered ? (entries.size() + team.down - 1) >> team.down.log2 : 1;
        std::int64_t entry = entries.begin + (team.depth * run);
        const std::int64_t end = Fold::is_ordered ? lesser(entry + run, entries.end) : entries.end;
        KEYREDUCE_UNROLL(1)
        while (entry < end) {
            auto rows = ids_at(order.data, order.is_int32, positions_from<batch>(entry, step, end));
            auto loaded = load(rows, team.pack);
            KEYREDUCE_UNROLL(1)
            for (int i = 0; i < batch && entry < end; ++i, entry += step) {
                fold.template add<pass>(state, rows[0], loaded[0]);
                rows.shift();
                loaded.shift();
            }
        }
    }

    __device__ auto load(const Positions<batch>& rows, std::int64_t column) const {
        auto result =
            batch_of<batch>([&](int) { return Preloaded<Lane, Fold::inputs>{column, {}}; });
        unrolled<Fold::inputs>([&](int input) {
            const auto matrix = fold.input(input);
            matrix.with_row(0, column, [&](const auto* start) {
                unrolled<batch>([&](int i) {
                    result[i].lanes[input] = Lane::load(start, rows[i] * matrix.stride);
                });
            });
        });
        return result;
    }

    template <int pass>
    __device__ void end_pass(State& state, const Team& team, int number, const Share& share) const {
        if (fold.visits(pass)) {
            team.merge_into_leader(state, [&](State& own, const State& later) {
                fold.template merge<pass>(own, later);
            });
        }
        if (team.leads() && team.on_chunk) {
            pieces.of(team.item, number)[team.pack] = state;
        } else if (team.leads() && share.entries.size() > 0) {
            fold.template finish<pass>(state, share.group, share.entries.size(), team.pack);
        }
        if (pass + 1 < Fold::passes && !team.on_chunk) {
            team.copy_from_leader(state);
        }
    }
};

/// Merges the states of a long group for `merge_pieces`, and finishes the pass.
template <class Fold, int pass> struct StateMerger {
    using Piece = StateOf<Fold>;

    Mapping mapping;
    Fold fold;
    Rows<Piece> merged;

    __device__ void merge(Piece& state, const Piece& later) const {
        fold.template merge<pass>(state, later);
    }

    __device__ void finish(Piece& state, std::int64_t group, std::int64_t chunk,
                           std::int64_t column) const {
        fold.template finish<pass>(state, group, mapping.count(group), column);
        merged[chunk][column] = state;
    }
};

struct FoldEngine {
    Stream stream;
    AllocateScratch allocate;

    template <class Fold> void fold(const GroupedRows& rows, const Fold& fold) const {
        const Mapping& mapping = rows.mapping;
        if (rows.width == 0) {
            return;
        }
        // The kernels read the order without checks.
        assert_order(rows.order, rows.inverse, mapping.rows, stream);
        if (mapping.groups == 0) {
            return;
        }
        // Chunks of this length keep the states smaller than the rows.
        constexpr std::int64_t thread_rows = 256;
        const ReduceLayout layout(mapping.rows, mapping.groups, rows.width, thread_rows);
        const Pieces<StateOf<Fold>> pieces(layout, rows.width, allocate);
        const Rows<StateOf<Fold>> merged{
            scratch_for<StateOf<Fold>>(layout.chunks * rows.width, allocate), rows.width};
        passes_from<0>(Folding<Fold>{mapping, rows.order, fold, layout, pieces, merged, 0});
    }

private:
    template <int pass, class Fold> void passes_from(Folding<Fold> work) const {
        work.piece_pass = pass;
        if (merges<Fold, pass> || work.fold.visits(pass)) {
            launch_warps(work, stream);
        }
        if constexpr (merges<Fold, pass>) {
            merge_pieces(work.mapping, work.layout, work.pieces,
                         StateMerger<Fold, pass>{work.mapping, work.fold, work.merged}, stream);
        }
        if constexpr (pass + 1 < Fold::passes) {
            // The short groups are done.
            work.layout.warps = work.layout.chunk_warps;
            passes_from<pass + 1>(work);
        }
    }
};

} // namespace

void run(const FoldJob& job, Stream stream, AllocateScratch allocate) {
    detail::run(FoldEngine{stream, allocate}, job);
}

} // namespace keyreduce::detail::cuda
