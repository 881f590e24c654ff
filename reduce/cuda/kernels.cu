#include "reduce/cuda/kernels.hpp"

#include <cstdint>

#include "reduce/cuda/engine.cuh"
#include "reduce/operations.hpp"

namespace keyreduce::detail::cuda {

namespace {

/// A thread describes one span of rows, or the span that follows the last.
__global__ void __launch_bounds__(block_threads, resident_blocks)
    describe_spans(const Mapping mapping, RowSpan* spans) {
    const std::int64_t first = thread_index() * RowSpan::rows;
    if (first >= mapping.rows + RowSpan::rows) {
        return;
    }
    const std::int64_t end = lesser(first + RowSpan::rows, mapping.rows);
    RowSpan span{mapping.group_of_entry(lesser(first, mapping.rows - 1)), 0};
    for (std::int64_t next = span.group + 1;
         (span.starts & RowSpan::has_empty_groups) == 0 && mapping.offsets[next] < end; ++next) {
        const std::uint32_t bit = 1U << (mapping.offsets[next] - first);
        span.starts |= (span.starts & bit) == 0 ? bit : RowSpan::has_empty_groups;
    }
    spans[thread_index()] = span;
}

// The kernels read indices without checks, so each job first enqueues assertions on them.

void enqueue(const Engine& engine, const ReduceJob& job) {
    assert_order({job.mapping.order}, {job.mapping.inverse}, job.mapping.rows, engine.stream);
    run_one(engine, job);
}

/// Copies `lanes` elements of the type `Bits` per access, if the rows are aligned for that.
template <class Bits, int lanes = 1> bool try_copy(const Engine& engine, const BroadcastJob& job) {
    constexpr std::int64_t bytes = sizeof(Bits);
    const std::int64_t row_bytes = job.width * job.element_bytes;
    const std::int64_t stride_bytes = job.reduced.stride * job.element_bytes;
    const std::uintptr_t all = row_bytes | stride_bytes |
                               reinterpret_cast<std::uintptr_t>(job.out) |
                               reinterpret_cast<std::uintptr_t>(job.reduced.data);
    if (all % (bytes * lanes) != 0) {
        return false;
    }
    engine.map_lanes<lanes>(
        job.mapping, {1, row_bytes / bytes},
        load_from<Bits, Bits, Per::group>({job.reduced.data, stride_bytes / bytes}),
        Rows<Bits>{static_cast<Bits*>(job.out), row_bytes / bytes});
    return true;
}

/// A copy takes the widest access that the rows allow, whatever the size of their elements.
void enqueue(const Engine& engine, const BroadcastJob& job) {
    assert_indices(job.mapping.inverse, job.mapping.rows, job.mapping.groups, engine.stream);
    static_cast<void>(try_copy<std::uint32_t, 4>(engine, job) ||
                      try_copy<std::uint64_t>(engine, job) ||
                      try_copy<std::uint32_t>(engine, job) ||
                      try_copy<std::uint16_t>(engine, job) || try_copy<std::uint8_t>(engine, job));
}

} // namespace

RowGroups::RowGroups(const Mapping& mapping, Stream stream, AllocateScratch allocate)
    : groups_(mapping.groups), offsets_(mapping.offsets), inverse_(mapping.inverse) {
    constexpr std::int64_t few_groups = 4;
    if (inverse_ == nullptr && groups_ > few_groups && mapping.rows > 0) {
        const std::int64_t count = ceil_div<std::int64_t>(mapping.rows, RowSpan::rows) + 1;
        spans_ = scratch_for<RowSpan>(count, allocate);
        launch(describe_spans, ceil_div<std::int64_t>(count, block_threads), stream, mapping,
               spans_);
    }
}

void run(const Job& job, Stream stream, AllocateScratch allocate) {
    std::visit([&](const auto& chosen) { enqueue(Engine{stream, allocate}, chosen); }, job);
}

} // namespace keyreduce::detail::cuda
