// Runs any edge job on the general engine. This file is compiled once per instruction set, and the
// macro KEYREDUCE_ISA names that set.

#include "spmm/cpu/kernels.hpp"

#include <cstdint>
#include <type_traits>

#include "reduce/cpu/segment/engine.hpp"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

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
struct CpuPolicy {
    template <class Combiner, class Output>
    static Accumulating<Combiner, Output> output_for(const spmm::EdgeJob& job,
                                                     const Output& output) {
        return {output, job.accumulate};
    }
};

} // namespace

KEYREDUCE_LOOP void run_edges(const spmm::EdgeJob& job, int threads) {
    spmm::run<CpuPolicy>(Engine{threads}, job);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
