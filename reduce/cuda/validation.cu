#include <cassert>

#include "reduce/cuda/checks.cuh"
#include "reduce/cuda/kernels.hpp"
#include "reduce/cuda/launch.cuh"

namespace keyreduce::detail::cuda {
namespace {

template <class Index>
__global__ void check_indices(const Index* indices, std::int64_t count, std::int64_t bound) {
    require_in_range(indices, count, bound);
}

__global__ void check_offsets(const std::int64_t* offsets, std::int64_t groups, std::int64_t rows) {
    require_ascending(offsets, groups, rows);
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
        launch(check_indices<Index>, blocks_for_checks(count), stream, indices, count, bound);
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
        launch(check_order, blocks_for_checks(rows), stream, order, inverse, rows);
    }
}

void assert_offsets(const std::int64_t* offsets, std::int64_t groups, std::int64_t rows,
                    Stream stream) {
    launch(check_offsets, blocks_for_checks(groups + 1), stream, offsets, groups, rows);
}

} // namespace keyreduce::detail::cuda
