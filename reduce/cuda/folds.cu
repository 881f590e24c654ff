// Folds on a GPU. A thread takes one column, and neighbouring threads take neighbouring columns.
//
// The entries are cut into chunks of equal length. A group no longer than a chunk is *short*, and
// one kernel makes all passes over it. A *long* group takes two kernels per pass. The first folds
// each piece, which is the part of the group that lies in one chunk. The second merges the pieces.

#include "reduce/cuda/folds.hpp"

#include <cmath>
#include <cstdint>

#include "reduce/cuda/exponential.cuh"
#include "reduce/cuda/launch.cuh"
#include "reduce/cuda/pack.cuh"
#include "reduce/folds/operations.hpp"

namespace keyreduce::detail::cuda {
namespace {

/// What the kernels of one fold share.
template <class Fold> struct Folding {
    using Values = Pack<typename Fold::Value, 1>;
    using State = typename Fold::template State<Values>;

    Mapping mapping;
    IdArray order;
    std::int64_t width;
    Fold fold;
    std::int64_t chunk_rows;
    /// Each chunk has three rows of states, in the order of `Slot`.
    State* states;

    enum class Slot : std::uint8_t {
        /// The piece of a long group that reaches into the chunk.
        continuing,
        /// The piece of a long group that starts in the chunk.
        starting,
        /// The merged state of the long group that starts in the chunk.
        merged,
    };

    __device__ State& state(std::int64_t chunk, Slot slot, std::int64_t column) const {
        return states[(((3 * chunk) + static_cast<int>(slot)) * width) + column];
    }

    __device__ std::int64_t row(std::int64_t entry) const {
        return order.data != nullptr ? order[entry] : entry;
    }

    __device__ State begin(std::int64_t group, std::int64_t column) const {
        return fold.template begin<Values>(row(mapping.offsets[group]), column);
    }

    template <int pass> __device__ void add(State& held, Range entries, std::int64_t column) const {
        if (fold.visits(pass)) {
            for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
                fold.template add<pass>(held, row(entry), column);
            }
        }
    }

    /// Returns the long group whose piece in `chunk` has this `slot`, or -1 if there is none. A
    /// group that reaches into the chunk holds its first entry, and one that starts holds its last.
    __device__ std::int64_t long_group(std::int64_t chunk, Slot slot) const {
        const std::int64_t first = chunk * chunk_rows;
        const bool starts = slot == Slot::starting;
        const std::int64_t group =
            mapping.group_of_entry(starts ? lesser(first + chunk_rows, mapping.rows) - 1 : first);
        const bool fits = (mapping.offsets[group] >= first) == starts;
        return fits && mapping.count(group) > chunk_rows ? group : -1;
    }
};

/// Makes all passes over a group, if it is short.
struct ShortGroups {
    template <class Fold>
    __device__ static void run(const Folding<Fold>& work, std::int64_t group, std::int64_t column) {
        const std::int64_t count = work.mapping.count(group);
        if (count == 0) {
            work.fold.template fill<typename Folding<Fold>::Values>(group, column);
        } else if (count <= work.chunk_rows) {
            auto state = work.begin(group, column);
            from_pass<0>(work, state, group, column);
        }
    }

    template <int pass, class Fold, class State>
    __device__ static void from_pass(const Folding<Fold>& work, State& state, std::int64_t group,
                                     std::int64_t column) {
        const Range entries{work.mapping.offsets[group], work.mapping.offsets[group + 1]};
        work.template add<pass>(state, entries, column);
        work.fold.template finish<pass>(state, group, entries.size(), column);
        if constexpr (pass + 1 < Fold::passes) {
            from_pass<pass + 1>(work, state, group, column);
        }
    }
};

/// Makes one pass over a piece. Each chunk has two items, one for each piece that it can hold.
template <int pass> struct FoldPieces {
    template <class Fold>
    __device__ static void run(const Folding<Fold>& work, std::int64_t item, std::int64_t column) {
        using Slot = typename Folding<Fold>::Slot;
        const std::int64_t chunk = item / 2;
        const Slot slot = item % 2 == 0 ? Slot::continuing : Slot::starting;
        const std::int64_t group = work.long_group(chunk, slot);
        if (group < 0) {
            return;
        }
        const std::int64_t first = work.mapping.offsets[group];
        auto state = pass == 0 ? work.begin(group, column)
                               : work.state(first / work.chunk_rows, Slot::merged, column);
        const Range entries{greater(first, chunk * work.chunk_rows),
                            lesser(work.mapping.offsets[group + 1], (chunk + 1) * work.chunk_rows)};
        work.template add<pass>(state, entries, column);
        work.state(chunk, slot, column) = state;
    }
};

/// Merges the pieces of the long group that starts in a chunk, in order, and finishes the pass.
template <int pass> struct MergePieces {
    template <class Fold>
    __device__ static void run(const Folding<Fold>& work, std::int64_t chunk, std::int64_t column) {
        using Slot = typename Folding<Fold>::Slot;
        const std::int64_t group = work.long_group(chunk, Slot::starting);
        if (group < 0) {
            return;
        }
        auto state = work.state(chunk, Slot::starting, column);
        const std::int64_t last = (work.mapping.offsets[group + 1] - 1) / work.chunk_rows;
        for (std::int64_t later = chunk + 1; later <= last; ++later) {
            work.fold.template merge<pass>(state, work.state(later, Slot::continuing, column));
        }
        work.fold.template finish<pass>(state, group, work.mapping.count(group), column);
        work.state(chunk, Slot::merged, column) = state;
    }
};

/// Calls `Step::run(work, item, column)` for each column of each of `items`.
template <class Step, class Fold>
__global__ void __launch_bounds__(block_threads, 1)
    run_step(const Folding<Fold> work, std::int64_t items) {
    for (std::int64_t i = thread_index(); i < items * work.width; i += thread_count()) {
        Step::run(work, i / work.width, i % work.width);
    }
}

struct FoldEngine {
    Stream stream;
    AllocateScratch allocate;

    template <class Fold> void fold(const GroupedRows& rows, const Fold& fold) const {
        using State = typename Folding<Fold>::State;
        const Mapping& mapping = rows.mapping;
        if (rows.width == 0) {
            return;
        }
        if (rows.order.data != nullptr) {
            // The kernels read the order without checks.
            if (rows.order.is_int32) {
                assert_indices(static_cast<const std::int32_t*>(rows.order.data), mapping.rows,
                               mapping.rows, stream);
            } else {
                assert_indices(static_cast<const std::int64_t*>(rows.order.data), mapping.rows,
                               mapping.rows, stream);
            }
        }
        // A piece and a merge are both serial, so the square root balances them. The least length
        // keeps the states smaller than the rows.
        constexpr std::int64_t min_chunk_rows = 256;
        const std::int64_t chunk_rows =
            greater(min_chunk_rows,
                    static_cast<std::int64_t>(std::sqrt(static_cast<double>(mapping.rows))));
        const std::int64_t chunks =
            mapping.rows > chunk_rows ? ceil_div(mapping.rows, chunk_rows) : 0;
        void* const states =
            chunks > 0 ? allocate(3 * chunks * rows.width * std::int64_t{sizeof(State)}) : nullptr;
        const Folding<Fold> work{mapping, rows.order, rows.width,
                                 fold,    chunk_rows, static_cast<State*>(states)};
        step<ShortGroups>(work, mapping.groups);
        long_groups_from<0>(work, chunks);
    }

private:
    template <int pass, class Fold>
    void long_groups_from(const Folding<Fold>& work, std::int64_t chunks) const {
        step<FoldPieces<pass>>(work, 2 * chunks);
        step<MergePieces<pass>>(work, chunks);
        if constexpr (pass + 1 < Fold::passes) {
            long_groups_from<pass + 1>(work, chunks);
        }
    }

    template <class Step, class Fold>
    void step(const Folding<Fold>& work, std::int64_t items) const {
        launch(run_step<Step, Fold>, ceil_div<std::int64_t>(items * work.width, block_threads),
               stream, work, items);
    }
};

} // namespace

void run(const FoldJob& job, Stream stream, AllocateScratch allocate) {
    detail::run(FoldEngine{stream, allocate}, job);
}

} // namespace keyreduce::detail::cuda
