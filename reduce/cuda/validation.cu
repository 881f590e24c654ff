// These assertions guard memory accesses, so every build compiles this file without NDEBUG.
#ifdef NDEBUG
#error "the device-side assertions would be compiled away"
#endif

#include <cassert>

#include "reduce/cuda/kernels.hpp"
#include "reduce/cuda/launch.cuh"

namespace keyreduce::detail::cuda {
namespace {

/// Returns the blocks for `count` checks. A thread makes several, which costs less than a new
/// block.
std::int64_t blocks_for(std::int64_t count) {
    constexpr std::int64_t checks_per_thread = 4;
    return ceil_div(count, checks_per_thread * block_threads);
}

template <class Index>
__global__ void check_indices(const Index* indices, std::int64_t count, std::int64_t bound) {
    for (std::int64_t i = thread_index(); i < count; i += thread_count()) {
        assert(indices[i] >= 0 && indices[i] < bound && "keyreduce: an index is out of range");
    }
}

__global__ void check_offsets(const std::int64_t* offsets, std::int64_t groups, std::int64_t rows) {
    for (std::int64_t i = thread_index(); i <= groups; i += thread_count()) {
        const bool valid = (i == 0 ? offsets[i] == 0 : offsets[i] >= offsets[i - 1]) &&
                           (i < groups || offsets[i] == rows);
        assert(valid && "keyreduce: offsets must ascend from 0 to the number of rows");
    }
}

/// If the pairs (group, row) strictly ascend along the order, no row can occur twice. Each thread
/// can check that for its own entry, without scratch memory.
__global__ void check_order(IdArray order, IdArray inverse, std::int64_t rows) {
    for (std::int64_t i = thread_index(); i < rows; i += thread_count()) {
        const std::int64_t row = order[i];
        const std::int64_t before = order[i > 0 ? i - 1 : 0];
        assert(row >= 0 && row < rows && before >= 0 && before < rows &&
               "keyreduce: an index is out of range");
        const bool ascends =
            inverse[before] == inverse[row] ? before < row : inverse[before] < inverse[row];
        assert((i == 0 || ascends) && "keyreduce: the order of a plan or graph is damaged");
    }
}

template <class Index>
void launch_check(const Index* indices, std::int64_t count, std::int64_t bound, Stream stream) {
    if (indices != nullptr) {
        launch(check_indices<Index>, blocks_for(count), stream, indices, count, bound);
    }
}

} // namespace

void assert_indices(const std::int64_t* indices, std::int64_t count, std::int64_t bound,
                    Stream stream) {
    launch_check(indices, count, bound, stream);
}

void assert_indices(const std::int32_t* indices, std::int64_t count, std::int64_t bound,
                    Stream stream) {
    launch_check(indices, count, bound, stream);
}

void assert_order(IdArray order, IdArray inverse, std::int64_t rows, Stream stream) {
    if (order.data != nullptr) {
        launch(check_order, blocks_for(rows), stream, order, inverse, rows);
    }
}

void assert_offsets(const std::int64_t* offsets, std::int64_t groups, std::int64_t rows,
                    Stream stream) {
    launch(check_offsets, blocks_for(groups + 1), stream, offsets, groups, rows);
}

} // namespace keyreduce::detail::cuda
