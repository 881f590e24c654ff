#include "reduce/cpu/routes.hpp"

#include <optional>
#include <variant>

#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/scatter/scatter_loops.hpp"
#include "reduce/cpu/segment/long_groups.hpp"

namespace keyreduce::detail::cpu {
namespace {

/// Returns whether a mapping knows the group of each row, and its rows are narrow. The `inverse`
/// then serves as an index, and reading the rows in their own order beats following `order`.
bool scatters(const Mapping& mapping, std::int64_t width) {
    return mapping.inverse != nullptr && is_narrow(width) && mapping.groups > 0;
}

std::optional<ScatterOp> scatter_op(Op op) {
    switch (op) {
    case Op::sum:
        return ScatterOp::sum;
    case Op::mean:
        return ScatterOp::mean;
    case Op::min:
        return ScatterOp::min;
    case Op::max:
        return ScatterOp::max;
    default:
        return std::nullopt;
    }
}

bool run_if_narrow(const ReduceJob& job, const Kernels& kernels, int threads) {
    const Mapping& mapping = job.mapping;
    if (const auto op = scatter_op(job.op); op && scatters(mapping, job.width)) {
        const bool counts = job.op == Op::sum && job.type == Type::int32;
        const Type result = job.in_float64 ? Type::float64 : job.type;
        run(ScatterJob{.sizes = {1, mapping.rows, mapping.groups, job.width},
                       .index = {mapping.inverse},
                       .op = *op,
                       .type = job.type,
                       .values = job.values,
                       .result = counts ? Type::int64 : result,
                       .out = job.out,
                       .empty = job.empty},
            kernels, threads);
        return true;
    }
    if (is_sum_over_a_vector(job) && has_long_groups(mapping.rows, mapping.groups)) {
        run_long_groups(job, kernels, threads);
        return true;
    }
    return false;
}

bool run_if_narrow(const BroadcastJob& job, const Kernels& kernels, int threads) {
    const Mapping& mapping = job.mapping;
    if (!is_narrow(job.width) || job.width == 0) {
        return false;
    }
    if (mapping.inverse == nullptr) {
        Chunks(mapping.rows, threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
            KEYREDUCE_OF_ISA(kernels, repeat_rows)(job, {begin, end});
        });
        return true;
    }
    run(GatherJob{.sizes = {1, mapping.rows, mapping.groups, job.width * job.element_bytes},
                  .index = {mapping.inverse},
                  .reduced = {job.reduced.data, job.reduced.stride * job.element_bytes},
                  .out = job.out},
        kernels, threads);
    return true;
}

} // namespace

void run_by_best_route(const Job& job, const Kernels& kernels, int threads) {
    const auto* const reduce = std::get_if<ReduceJob>(&job);
    const auto* const broadcast = std::get_if<BroadcastJob>(&job);
    const bool done = (reduce != nullptr && run_if_narrow(*reduce, kernels, threads)) ||
                      (broadcast != nullptr && run_if_narrow(*broadcast, kernels, threads));
    if (!done) {
        kernels.run(job, threads);
    }
}

} // namespace keyreduce::detail::cpu
