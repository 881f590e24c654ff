#pragma once

// The CPU engine, whose interface reduce/operations.hpp describes. It has a job cut into tasks,
// chooses a register tile for the width of each task, and runs the vector loop. Include this header
// only in files that are compiled once per instruction set.

#include <cstdint>

#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/segment/map_loop.hpp"
#include "reduce/cpu/segment/reduce_loop.hpp"
#include "reduce/cpu/tiles.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

struct Engine {
    struct Guard {
        KEYREDUCE_INLINE static std::int64_t checked(std::int64_t index, std::int64_t bound) {
            return cpu::checked(index, bound);
        }
    };

    /// The common messages have loops of their own, in spmm/cpu/edge_loop.hpp.
    static constexpr bool specialises = false;

    int threads;

    // The three methods stay out of line. A job chooses among dozens of loaders, and the time that
    // GCC takes for one function grows faster than its length.

    template <class Combiner, class Loader, class Output>
    KEYREDUCE_LOOP void reduce(const Mapping& mapping, Shape shape, const Loader& loader,
                               const Output& output) const {
        using Carry = Combiner::template Carry<typename Loader::Value>;
        const auto reduce_task = [&](const ReduceTask& task) {
            with_tile<Loader>(task.part.columns.size(), [&]<class Tile>() {
                reduce_with<Tile, Combiner>(mapping, shape, loader, output, task);
            });
        };
        const auto merge_task = [&](const MergeTask& task) {
            merge_pieces<Combiner, Carry>(task, shape, mapping.count(task.group), output);
        };
        schedule_reduce(mapping, shape, sizeof(Carry), threads, reduce_task, merge_task);
    }

    template <class Loader, class Matrix>
    KEYREDUCE_LOOP void map(const Mapping& mapping, Shape shape, const Loader& loader,
                            const Matrix& out) const {
        schedule_map(mapping.rows, shape, threads, [&](Range rows, Part part) {
            with_tile<Loader>(part.columns.size(), [&]<class Tile>() {
                map_rows<Tile>(mapping, shape.width, loader, out, rows, part);
            });
        });
    }

    template <class Loader, class Sink>
    KEYREDUCE_LOOP void sum_rows(const Mapping& mapping, Shape shape, const Loader& loader,
                                 const Sink& sink) const {
        const Range all = mapping.entries();
        schedule_rows(all.size(), shape, threads, [&](Range rows) {
            with_tile<Loader>(shape.width, [&]<class Tile>() {
                KEYREDUCE_ISA::sum_rows<Tile>(mapping, shape, loader, sink,
                                              {all.begin + rows.begin, all.begin + rows.end});
            });
        });
    }

private:
    /// Runs one task.
    template <class Tile, class Combiner, class Loader, class Output>
    KEYREDUCE_LOOP static void reduce_with(const Mapping& mapping, Shape shape,
                                           const Loader& loader, const Output& output,
                                           const ReduceTask& task) {
        Stage<Loader> stage(loader, mapping, task.entries.end);
        ReduceLoop<Tile, Combiner, Loader, Output>(mapping, shape, loader, output, task).run(stage);
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
