#include <algorithm>
#include <cstdint>

#include "reduce/cpu/parallel.hpp"
#include "spmm/tensor_product/cpu/kernels.hpp"

namespace keyreduce::detail::cpu {

void run(const tensor_product::SplineBasisJob& job, int threads) {
    // The distances and the intervals of a task fit in the first-level cache.
    constexpr std::int64_t edges_per_task = 1024;
    parallel_tasks(ceil_div(job.edges, edges_per_task), threads, [&](std::int64_t task) {
        // The compiler can tell that no store changes this copy.
        const tensor_product::SplineBasisJob own = job;
        const std::int64_t first = task * edges_per_task;
        const std::int64_t end = std::min(first + edges_per_task, own.edges);
        // Each step of the bisection goes through all distances, so that their loads overlap.
        std::fill(own.found + first, own.found + end, 0);
        for (std::int64_t left = own.intervals; left > 1; left -= left / 2) {
            for (std::int64_t e = first; e < end; ++e) {
                own.found[e] = own.bisect(own.found[e], left, own.distances[e]);
            }
        }
        for (std::int64_t e = first; e < end; ++e) {
            own.evaluate(e, own.found[e]);
        }
    });
}

} // namespace keyreduce::detail::cpu
