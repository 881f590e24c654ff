#include "reduce/cuda/kernels.hpp"

#include "reduce/cuda/engine.cuh"
#include "reduce/operations.hpp"

namespace keyreduce::detail::cuda {

namespace {

// The kernels read indices without checks, so these assertions are enqueued before them.

void assert_indices_of(const ReduceJob& job, Stream stream) {
    assert_indices(job.mapping.order, job.mapping.rows, job.mapping.rows, stream);
}

void assert_indices_of(const WeightsJob& job, Stream stream) {
    assert_indices(job.mapping.order, job.mapping.rows, job.mapping.rows, stream);
    assert_indices(job.mapping.inverse, job.mapping.rows, job.mapping.groups, stream);
}

void assert_indices_of(const BroadcastJob& job, Stream stream) {
    assert_indices(job.mapping.inverse, job.mapping.rows, job.mapping.groups, stream);
}

} // namespace

void run(const Job& job, Stream stream, AllocateScratch allocate) {
    std::visit([&](const auto& chosen) { assert_indices_of(chosen, stream); }, job);
    detail::run(Engine{stream, allocate}, job);
}

} // namespace keyreduce::detail::cuda
