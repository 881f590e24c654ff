#pragma once

// The rarer ways from the totals of a group to its output row, which the loops of edge_loop.hpp
// leave out: through float64 carries, through a division, and into a 16-bit type. Include this
// header only in files that are compiled once per instruction set.

#include <cstdint>

#include "spmm/cpu/edge_loop.hpp"
#include "spmm/operands.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

template <class Value> class EdgeTotals {
public:
    explicit EdgeTotals(const spmm::EdgeJob& job)
        : out_{job.out, job.out_stride, job.out_type},
          sign_(job.aggregation == spmm::Aggregation::min ? -1 : 1),
          divides_(job.aggregation == spmm::Aggregation::mean),
          sums_(divides_ || job.aggregation == spmm::Aggregation::sum),
          accumulate_(job.accumulate) {}

    Value sign() const { return sign_; }

    /// Returns whether the totals of the loops are the result as they are.
    bool are_final() const { return !divides_ && out_.type == type_of<Value>; }

    /// Combines `count` totals with as many `carries`. With `starts`, it overwrites the carries.
    template <class From>
    KEYREDUCE_LOOP void carry(double* carries, const From* totals, std::int64_t count,
                              bool starts) const {
        const bool sums = sums_;
        KEYREDUCE_VECTORISE()
        for (std::int64_t i = 0; i < count; ++i) {
            const Pack<double, 1> total{totals[i]};
            const Pack<double, 1> held{starts ? (sums ? 0 : least_value<double>) : carries[i]};
            carries[i] = (sums ? held + total : maximum(held, total)).vector;
        }
    }

    /// Stores the `carries` of `columns` of a group that has `edges` edges. They may be
    /// overwritten.
    KEYREDUCE_LOOP void store_carries(std::int64_t group, Range columns, double* carries,
                                      std::int64_t edges) const {
        out_.with_row(group, columns.begin, [&](auto* row) {
            using Lane = Pack<double, 1>;
            const Lane sign{sign_};
            for (std::int64_t i = 0; i < columns.size(); ++i) {
                Lane total{divides_ ? carries[i] / static_cast<double>(edges) : carries[i]};
                if (accumulate_) {
                    const Lane held = Lane::load(row, i) * sign;
                    total = sums_ ? held + total : maximum(held, total);
                }
                (total * sign).store(row, i);
            }
        });
    }

    /// Stores the dense array `totals`, which is `[groups, columns]`, where `are_final` is false.
    /// It reads whole vectors, past the end of the array.
    KEYREDUCE_LOOP void store_rows(Range groups, Range columns, const Value* totals,
                                   const Mapping& mapping) const {
        constexpr int lanes = full_lanes<Value>;
        using Whole = Pack<Value, lanes>;
        const std::int64_t width = columns.size();
        const std::int64_t stride = out_.stride;
        const bool divides = divides_;
        out_.with_row(groups.begin, columns.begin, [&](auto* row) {
            for (std::int64_t group = groups.begin; group < groups.end; ++group) {
                const auto edges =
                    static_cast<Value>(greater<std::int64_t>(mapping.count(group), 1));
                for (std::int64_t at = 0; at < width; at += lanes) {
                    Whole total = Whole::load(totals, at);
                    total = divides ? total / Whole::all(edges) : total;
                    if (at + lanes <= width) {
                        total.store(row, at);
                    } else {
                        total.store_first(row + at, static_cast<int>(width - at));
                    }
                }
                totals += width;
                row += group + 1 < groups.end ? stride : 0;
            }
        });
    }

private:
    spmm::Outputs<Value> out_;
    Value sign_;
    bool divides_;
    bool sums_;
    bool accumulate_;
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
