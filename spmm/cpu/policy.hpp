#pragma once

// What the CPU's general engine does differently from other back ends. Include this header only in
// files that are compiled once per instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/cpu/engine.hpp"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// An output that can combine new totals with the result that an earlier partition stored. It
/// recovers the earlier totals by applying `finish` to that result, so `finish` must be its own
/// inverse. That holds for a sum, and for the sign of a min.
template <class Combiner, class Base> struct Accumulating : Base {
    bool accumulate;

    bool keeps_empty() const { return accumulate; }

    template <class Pack, class At>
    void store(std::int64_t group, std::int64_t offset, const At& at, Pack total,
               std::int64_t count) const {
        if (accumulate) [[unlikely]] {
            using Value = decltype(Base::empty);
            const Rows<Value> held{static_cast<Value*>(Base::matrix.data), Base::matrix.stride};
            if constexpr (std::is_same_v<Combiner, Sum> && requires { At::largest; }) {
                if (At::largest && at.start[0] < at.first) {
                    // This tile overlaps the previous one, which has already added to the shared
                    // columns.
                    total = unless_zero(Pack::from([&](int i) {
                                            return at.template lanes_from<typename Pack::Value>(
                                                at.first, i);
                                        }),
                                        total);
                }
            }
            total = Combiner::combine(Base::finish(load_pack<Pack>(held, group, offset, at), count),
                                      total);
        }
        Base::store(group, offset, at, total, count);
    }
};

/// The CPU's replacement for `spmm::DefaultPolicy`.
struct CpuPolicy : spmm::DefaultPolicy {
    template <class Combiner, class Output>
    static Accumulating<Combiner, Output> output_for(const spmm::EdgeJob& job,
                                                     const Output& output) {
        return {output, job.accumulate};
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
