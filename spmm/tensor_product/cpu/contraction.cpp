#include <stdexcept>

#include "reduce/cpu/parallel.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"
#include "spmm/tensor_product/cpu/dispatch.hpp"
#include "spmm/tensor_product/cpu/kernels.hpp"

namespace keyreduce::detail::cpu {

void run(const tensor_product::ContractionJob& job, const Kernels& kernels, int threads) {
    if (!is_valid(job.polynomial)) {
        throw std::invalid_argument("keyreduce.equivariant.Polynomial: the polynomial is damaged: "
                                    "its monomials and coefficients do not fit together");
    }
    // Nodes are independent, so how they are shared out changes no result. Below this many products
    // of a coefficient and a channel, a task does not repay its scheduling.
    constexpr std::int64_t least_work = 1 << 19;
    const std::int64_t work =
        job.channels * (job.polynomial.terms.size + job.polynomial.monomials.size);
    const std::int64_t nodes_per_task = ceil_div(least_work, greater<std::int64_t>(work, 1));
    tensor_product::with_loops(
        job.type, kernels, [&]<class T>(const tensor_product::Loops<T>& loops) {
            const std::int64_t tasks = ceil_div(job.nodes, nodes_per_task);
            const std::int64_t size = tensor_product::ContractionScratch(job).size * loops.lanes;
            tensor_product::require_memory(
                static_cast<double>(size * lesser<std::int64_t>(tasks, threads)) * sizeof(T),
                "keyreduce.equivariant.contract: the scratch memory of the polynomial");
            parallel_tasks(tasks, threads, [&](std::int64_t task) {
                const tensor_product::Buffer<T> scratch(size);
                const std::int64_t end = lesser((task + 1) * nodes_per_task, job.nodes);
                for (std::int64_t node = task * nodes_per_task; node < end; ++node) {
                    loops.contract(job, node, tensor_product::id_at(job.species, node),
                                   scratch.data());
                }
            });
        });
}

} // namespace keyreduce::detail::cpu
