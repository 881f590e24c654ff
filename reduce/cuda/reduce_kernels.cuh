#pragma once

// A segment reduction without atomics. See `ReduceLayout`.

#include <cstdint>

#include "reduce/combiners.hpp"
#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/merge_kernel.cuh"
#include "reduce/cuda/pack.cuh"
#include "reduce/cuda/team.cuh"
#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"

namespace keyreduce::detail::cuda {

/// Reduces the short groups, and each piece of the long ones.
template <int lanes, class Combiner, class Loader, class Output> struct Reduction {
    using Value = typename Loader::Value;
    using Carry = typename Combiner::template Carry<Value>;
    using Values = Pack<Value, lanes>;
    using Carries = Pack<Carry, lanes>;

    Mapping mapping;
    Shape shape;
    ReduceLayout layout;
    Loader loader;
    Output output;
    Pieces<Carry> pieces;

    /// Does the part of thread `lane` in the work of `warp`. The whole warp must call it.
    __device__ void run(std::int64_t warp, int lane) const {
        const Team team(mapping, layout, warp, lane);
        const std::int64_t column = team.pack * lanes;
        KEYREDUCE_UNROLL(1)
        for (int number = 0; number < team.shares(); ++number) {
            const Share share = team.share(number);
            pieces.note(team, number, share);
            if (team.on_chunk && share.group < 0) {
                continue;
            }
            Carries total = reduce_entries(share, team);
            team.merge_into_leader(total, [](Carries& own, const Carries& later) {
                own = Combiner::combine(own, later);
            });
            if (share.group < 0 || !team.leads()) {
                continue;
            }
            if (team.on_chunk) {
                total.store(pieces.of(team.item, number), column);
            } else if (share.entries.size() > 0) {
                output.store(share.group, 0, column, total, share.entries.size());
            } else {
                store_pack(output.matrix, share.group, 0, column, Values::all(output.empty));
            }
        }
    }

private:
    /// The loads of a loader that branches cannot overlap, so it gains nothing from a batch.
    static constexpr int batch = Loader::branches ? 1 : 4;

    /// Reduces every `team.down`-th entry, from the `team.depth`-th on.
    __device__ Carries reduce_entries(const Share& share, const Team& team) const {
        const Values nothing = Values::all(Combiner::template identity<Value>());
        const Spot spot(shape_for<Loader>(shape), team.pack * lanes);
        const int down = team.down;
        Carries total = Carries::all(Combiner::template identity<Carry>());
        KEYREDUCE_UNROLL(1)
        for (std::int64_t first = share.entries.begin + team.depth;
             team.in_row && first < share.entries.end; first += max_block_rows * down) {
            const auto count =
                static_cast<int>(lesser(share.entries.end - first, max_block_rows * down));
            Values block = nothing;
            KEYREDUCE_UNROLL(1)
            for (int done = 0; done < count; done += batch * down) {
                const auto rows = rows_of(batch_of<batch>(
                    [&](int i) { return first + lesser(done + (i * down), count - 1); }));
                const auto loaded = batch_of<batch>([&](int i) {
                    return loader.template load<Values>(
                        loader.at(rows[i], per_turn<Loader>(share.group)),
                        per_turn<Loader>(spot.head), per_turn<Loader>(spot.column));
                });
                unrolled<batch>([&](int i) {
                    const bool is_repeated = i > 0 && done + (i * down) >= count;
                    block = Combiner::combine(
                        block,
                        Values::zip([&](Value x, Value none) { return is_repeated ? none : x; },
                                    loaded[i], nothing));
                });
            }
            total = Combiner::combine(total, block.template as<Carry>());
        }
        return total;
    }

    /// A loader with slots looks up its own rows, and its mapping is always compact.
    __device__ Positions<batch> rows_of(const Positions<batch>& entries) const {
        return ids_at(Loader::slots > 0 ? nullptr : mapping.order, false, entries);
    }
};

/// Combines the pieces of a reduction for `merge_pieces`, and stores the result.
template <class Combiner, class Carry, class Output> struct CarryMerger {
    using Piece = Carry;
    using Lane = Pack<Carry, 1>;

    const std::int64_t* offsets;
    Output output;

    __device__ void merge(Carry& total, Carry later) const {
        total = Combiner::combine(Lane::all(total), Lane::all(later)).lane[0];
    }

    __device__ void finish(Carry total, std::int64_t group, std::int64_t /*chunk*/,
                           std::int64_t column) const {
        output.store(group, 0, column, Lane::all(total), offsets[group + 1] - offsets[group]);
    }
};

} // namespace keyreduce::detail::cuda
