#pragma once

// The CPU engine. Only for files that are compiled once per instruction set.

#include <cstdint>

#include "reduce/cpu/map_loop.hpp"
#include "reduce/cpu/reduce_loop.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/tiles.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

struct Engine {
    int threads;

    template <class Combiner, class Loader, class Output>
    void reduce(const Mapping& mapping, std::int64_t width, const Loader& loader,
                const Output& output) const {
        using Value = Loader::Value;
        using Carry = Combiner::template Carry<Value>;
        const auto reduce_task = [&](const ReduceTask& task) {
            with_tile<Value>(task.columns.size(), [&]<class Tile>() {
                ReduceLoop<Tile, Combiner, Loader, Output>(mapping, loader, output, task).run();
            });
        };
        const auto merge_task = [&](const MergeTask& task) {
            merge_pieces<Combiner, Carry>(task, width, mapping.count(task.group), output);
        };
        schedule_reduce(mapping, width, sizeof(Carry), threads, reduce_task, merge_task);
    }

    template <class Loader, class Stored>
    void map(const Mapping& mapping, std::int64_t width, const Loader& loader,
             Rows<Stored> out) const {
        schedule_map(mapping.rows, width, threads, [&](Range rows, Range columns) {
            with_tile<typename Loader::Value>(columns.size(), [&]<class Tile>() {
                map_rows<Tile>(mapping, loader, out, rows, columns);
            });
        });
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
