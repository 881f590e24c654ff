#pragma once

// The softmax of narrow float32 rows, and its gradient. Include this header only in files that are
// compiled once per instruction set.
//
// A fold has columns across its vectors, so a narrow row leaves most lanes idle. With unsorted rows
// its threads would also write into each other's cache lines. These loops instead take the rows in
// the order of memory, a block at a time, with rows across the vectors. The rows are cut into
// chunks. Each chunk has accumulators of its own for all groups, and those are merged in order.
//
// The forward pass first tries exp(x) without subtracting the maximum. It starts again with the
// maximum if any group's sum is too large or too small.

#include <cstdint>
#include <memory>

#include "reduce/cpu/exponential.hpp"
#include "reduce/cpu/folds/narrow_block.hpp"
#include "reduce/cpu/parallel.hpp"
#include "reduce/folds/softmax.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// Returns whether these loops should take the rows. With about as many groups as rows, the
/// accumulators would cost more than the rows.
inline bool suits_narrow_softmax(const GroupedRows& rows) {
    const std::int64_t groups = rows.mapping.groups;
    return rows.type == Type::float32 && rows.width >= 1 && tuning::is_narrow(rows.width) &&
           groups >= 1 && groups <= lesser<std::int64_t>(rows.mapping.rows / 2, INT32_MAX);
}

/// Runs the jobs for rows of at most `lanes` columns.
template <int lanes> class NarrowSoftmax {
public:
    NarrowSoftmax(const GroupedRows& rows, int threads)
        : rows_(rows), threads_(threads), chunks_(chunks_for(rows.mapping)),
          size_(ceil_div(rows.mapping.groups * lanes, flat_lanes) * flat_lanes),
          totals_(new double[chunks_ * size_]), merged_(new float[size_]) {
        for (std::int64_t chunk = 0; chunk < chunks_; ++chunk) {
            spans_[chunk] = span_of(share_of(chunk, chunks_));
        }
    }

    void run(const SoftmaxJob& job) {
        const bool log = job.result == SoftmaxJob::Result::log_softmax;
        // Scores of a usual size need no shift, which saves the pass for the maximum. A logarithm
        // is more accurate with it.
        if (log || !sum_unshifted(job.out)) {
            sum_shifted(job.out, log);
        }
        map([&](Block& block) {
            const float* const numerators = block.read({job.out, rows_.width}, 0);
            const float* const totals = block.gather(merged_.get());
            block.write(job.out, [&](std::int64_t i) {
                Floats numerator = Floats::load(numerators, i);
                Floats total = Floats::load(totals, i);
                return log ? numerator - total : numerator / total;
            });
        });
    }

    void run(const SoftmaxGradientJob& job) {
        const bool log = job.log;
        accumulate(0, [&](Block& block, double* totals) {
            const float* const grads = block.read(job.grad, 1);
            if (!log) {
                const float* const y = block.read(rows_.values, 0);
                block.each_vector([&](std::int64_t i) {
                    (Floats::load(y, i) * Floats::load(grads, i)).store(block.scratch, i);
                });
            }
            block.scatter(totals, log ? grads : block.scratch, plus);
        });
        merge(0, plus, [](Totals total) { return total; });
        map([&](Block& block) {
            const float* const results = block.read(rows_.values, 0);
            const float* const grads = block.read(job.grad, 1);
            const float* const totals = block.gather(merged_.get());
            block.write(job.out, [&](std::int64_t i) {
                Floats y = Floats::load(results, i);
                Floats g = Floats::load(grads, i);
                Floats total = Floats::load(totals, i);
                return log ? g - (exponential(y, false) * total) : y * (g - total);
            });
        });
    }

private:
    static constexpr std::int64_t max_chunks = 32;
    static constexpr std::int64_t task_rows = tuning::min_task_elements / lanes;
    static constexpr auto plus = [](auto a, auto b) { return a + b; };
    /// A NaN need not win here, since it reaches the total anyway.
    static constexpr auto higher = [](auto a, auto b) { return a > b ? a : b; };

    using Block = NarrowBlock<lanes>;
    using Floats = Pack<float, flat_lanes>;
    using Totals = Pack<double, flat_lanes / 2>;

    /// Stores `exp(x)` in `out`, and each group's sum in `merged_`. Returns whether all sums are
    /// far enough from overflow and underflow that no share above 1e-28 has been lost.
    bool sum_unshifted(void* out) {
        accumulate(0, [&](Block& block, double* totals) {
            const float* const x = block.read(rows_.values, 0);
            block.write(out, [&](std::int64_t i) {
                const auto lower = [](auto limit, auto a) { return limit < a ? limit : a; };
                Floats power =
                    exponential(Floats::zip(lower, Floats::all(80), Floats::load(x, i)), false);
                power.store(block.scratch, i);
                return power;
            });
            block.scatter(totals, block.scratch, plus);
        });
        merge(0, plus, [](Totals total) { return total; });
        const std::int64_t* const offsets = rows_.mapping.offsets;
        const float* const merged = merged_.get();
        int unsafe = 0;
        for (std::int64_t column = 0; column < rows_.width; ++column) {
            KEYREDUCE_VECTORISE(reduction(| : unsafe))
            for (std::int64_t group = 0; group < rows_.mapping.groups; ++group) {
                const float total = merged[(group * lanes) + column];
                const int safe = int{total >= 0x1p-32F} & int{total <= 0x1p100F};
                unsafe |= (1 - safe) & int{offsets[group + 1] != offsets[group]};
            }
        }
        return unsafe == 0;
    }

    /// Stores `exp(x - shift)` in `out`, and each group's sum in `merged_`. With `log`, it stores
    /// the logarithms of both.
    void sum_shifted(void* out, bool log) {
        accumulate(least_value<double>, [&](Block& block, double* greatest) {
            block.scatter(greatest, block.read(rows_.values, 0), higher);
        });
        merge(least_value<double>, higher, [](Totals greatest) { return softmax_shift(greatest); });
        accumulate(0, [&](Block& block, double* totals) {
            const float* const x = block.read(rows_.values, 0);
            const float* const shift = block.gather(merged_.get());
            block.write(out, [&](std::int64_t i) {
                Floats shifted = Floats::load(x, i) - Floats::load(shift, i);
                Floats power = exponential(shifted, false);
                power.store(block.scratch, i);
                return log ? shifted : power;
            });
            block.scatter(totals, block.scratch, plus);
        });
        merge(0, plus, [&](Totals total) {
            Totals divisor = softmax_divisor(total);
            return log ? logarithm(divisor) : divisor;
        });
    }

    /// Returns the number of chunks. It grows with the mean size of a group, so that the
    /// accumulators take a shrinking share of the work. It does not depend on the number of
    /// threads.
    static std::int64_t chunks_for(const Mapping& mapping) {
        std::int64_t chunks = 1;
        while (8 * chunks * chunks * chunks * mapping.groups <= mapping.rows &&
               2 * chunks * task_rows <= mapping.rows && chunks < max_chunks) {
            chunks *= 2;
        }
        return chunks;
    }

    /// Cuts the rows into `shares` on the borders of blocks, and returns one of them.
    Range share_of(std::int64_t share, std::int64_t shares) const {
        const std::int64_t blocks = ceil_div(rows_.mapping.rows, tuning::narrow_block_rows);
        return {
            share * blocks / shares * tuning::narrow_block_rows,
            lesser((share + 1) * blocks / shares * tuning::narrow_block_rows, rows_.mapping.rows)};
    }

    /// Returns the whole vectors of accumulators that `rows` can reach. Sorted rows reach only a
    /// part, and the memory of the rest is never touched.
    Range span_of(Range rows) const {
        if (rows_.inverse.data != nullptr) {
            return {0, size_};
        }
        const std::int64_t first = rows_.mapping.group_of_entry(rows.begin);
        const std::int64_t last = rows_.mapping.group_of_entry(rows.end - 1);
        return {first * lanes / flat_lanes * flat_lanes,
                ceil_div((last + 1) * lanes, flat_lanes) * flat_lanes};
    }

    template <class Visit> KEYREDUCE_LOOP void each_block(Range rows, Visit visit) const {
        Block block(rows_, rows.begin);
        for (std::int64_t begin = rows.begin; begin < rows.end;
             begin += tuning::narrow_block_rows) {
            block.move_to({begin, lesser(begin + tuning::narrow_block_rows, rows.end)});
            visit(block);
        }
    }

    /// Fills each chunk's accumulators with `identity`, and calls `visit(block, accumulators)` for
    /// its blocks.
    template <class Visit> void accumulate(double identity, Visit visit) {
        parallel_tasks(chunks_, threads_, [&](std::int64_t chunk) {
            double* const accumulators = totals_.get() + (chunk * size_);
            fill(accumulators, spans_[chunk], identity);
            each_block(share_of(chunk, chunks_), [&](Block& block) { visit(block, accumulators); });
        });
    }

    KEYREDUCE_LOOP static void fill(double* accumulators, Range span, double value) {
        for (std::int64_t i = span.begin; i < span.end; i += flat_lanes / 2) {
            Totals::all(value).store(accumulators, i);
        }
    }

    /// Combines the accumulators of all chunks, and stores `finish` of the outcome in `merged_`.
    template <class Combine, class Finish>
    void merge(double identity, Combine combine, Finish finish) {
        constexpr std::int64_t task_size = tuning::min_task_elements;
        parallel_tasks(ceil_div(size_, task_size), threads_, [&](std::int64_t task) {
            merge_range({task * task_size, lesser((task + 1) * task_size, size_)}, identity,
                        combine, finish);
        });
    }

    template <class Combine, class Finish>
    KEYREDUCE_LOOP void merge_range(Range range, double identity, Combine combine,
                                    Finish finish) const {
        for (std::int64_t i = range.begin; i < range.end; i += flat_lanes / 2) {
            Totals total = Totals::all(identity);
            for (std::int64_t chunk = 0; chunk < chunks_; ++chunk) {
                if (i >= spans_[chunk].begin && i < spans_[chunk].end) {
                    total = Totals::zip(combine, total,
                                        Totals::load(totals_.get(), (chunk * size_) + i));
                }
            }
            finish(total).store(merged_.get(), i);
        }
    }

    /// Calls `visit(block)` for all blocks.
    template <class Visit> void map(Visit visit) const {
        const std::int64_t tasks =
            lesser<std::int64_t>(ceil_div(rows_.mapping.rows, task_rows), 64);
        parallel_tasks(tasks, threads_,
                       [&](std::int64_t task) { each_block(share_of(task, tasks), visit); });
    }

    const GroupedRows& rows_;
    int threads_;
    std::int64_t chunks_;
    /// The number of accumulators of one chunk, which fill whole vectors.
    std::int64_t size_;
    /// The accumulators of each chunk, and the part of them that is in use.
    std::unique_ptr<double[]> totals_;
    Range spans_[max_chunks]{};
    /// What the last merge left for the next pass.
    std::unique_ptr<float[]> merged_;
};

/// Runs a job whose rows satisfy `suits_narrow_softmax`, with the fewest lanes that hold a row.
template <int lanes = 1, class AnyJob> void run_narrow(const AnyJob& job, int threads) {
    if constexpr (lanes < tuning::max_narrow_width) {
        if (job.rows.width > lanes) {
            return run_narrow<2 * lanes>(job, threads);
        }
    }
    NarrowSoftmax<lanes>(job.rows, threads).run(job);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
