// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "reduce/cpu/kernels.hpp"

#include <type_traits>
#include <variant>

#include "reduce/cpu/segment/engine.hpp"
#include "reduce/cpu/tuning.hpp"
#include "reduce/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

/// Tells `with_tile` which tiles a loader can do without.
template <class Loader> struct FewTiles : Loader {
    using Element = Loader::Element;
    static constexpr int least_width =
        borrows_from_avx2 ? register_bytes / sizeof(typename Loader::Value) : 1;
    static constexpr bool is_rare = few_loops && !std::is_floating_point_v<Element>;
};

/// The engine for the sums and extremes of one job. With AVX-512, it passes `job` on to AVX2 if its
/// rows are too narrow.
struct KeyedEngine {
    const Job& job;
    int threads;

    template <class Combiner, class Loader, class Output>
    void reduce(const Mapping& mapping, Shape shape, const Loader& loader,
                const Output& output) const {
        if constexpr (borrows_from_avx2) {
            if (!tuning::needs_avx512(shape.width, sizeof(typename Loader::Value))) {
                return avx2::entry_points.run(job, threads);
            }
        }
        Engine{threads}.reduce<Combiner>(mapping, shape, FewTiles<Loader>{loader}, output);
    }
};

void run_on(const KeyedEngine& engine, const ReduceJob& job) { run_one(engine, job); }

/// Copies the elements in units of one or four bytes, which spares the loops for two and eight.
void run_on(const KeyedEngine& engine, const BroadcastJob& job) {
    const auto copy = [&]<class Bits>(Bits) {
        const std::int64_t units = job.element_bytes / std::int64_t{sizeof(Bits)};
        Engine{engine.threads}.map(
            job.mapping, {1, job.width * units},
            load_from<Bits, Bits, Per::group>({job.reduced.data, job.reduced.stride * units}),
            Rows<Bits>{static_cast<Bits*>(job.out), job.width * units});
    };
    job.element_bytes < 4 ? copy(std::uint8_t{}) : copy(std::uint32_t{});
}

KEYREDUCE_LOOP void run_job(const Job& job, int threads) {
    std::visit([&](const auto& chosen) { run_on(KeyedEngine{job, threads}, chosen); }, job);
}

} // namespace

constinit const Kernels entry_points{Isa::KEYREDUCE_ISA, KEYREDUCE_ISA_NAME, run_job};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
