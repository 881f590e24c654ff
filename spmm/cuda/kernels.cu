#include "spmm/cuda/kernels.hpp"

#include <algorithm>
#include <vector>

#include "reduce/cuda/engine.cuh"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cuda {
namespace {

/// Raises a device-side assertion unless the first `count` ids lie in `[0, ids.rows)`. Ids of the
/// kinds `entry` and `group` are not stored, and need no check.
void assert_ids(const spmm::RowIds& ids, std::int64_t count, Stream stream) {
    if (ids.kind == spmm::RowIds::Kind::int32) {
        assert_indices(static_cast<const std::int32_t*>(ids.data), count, ids.rows, stream);
    } else if (ids.kind == spmm::RowIds::Kind::int64) {
        assert_indices(static_cast<const std::int64_t*>(ids.data), count, ids.rows, stream);
    }
}

/// Enqueues a device-side assertion for each array of ids. The kernels that follow on the stream
/// read the ids without checks.
void assert_ids_of(const spmm::EdgeJob& job, Stream stream) {
    std::vector<spmm::RowIds> all{job.out_ids};
    const auto add = [&all](const spmm::Operand& operand, int /*slot*/) {
        if (std::ranges::find(all, operand.ids) == all.end()) {
            all.push_back(operand.ids);
        }
    };
    spmm::each_operand(job, add);
    for (const spmm::RowIds& ids : all) {
        assert_ids(ids, job.mapping.rows, stream);
    }
}

/// The engine for jobs that are too large for the 32-bit ids of the specialised loaders.
struct GeneralEngine : Engine {
    static constexpr bool specialises = false;
};

} // namespace

void run(const spmm::EdgeJob& job, Stream stream, AllocateScratch allocate) {
    assert_ids_of(job, stream);
    if (spmm::fits_32_bits(job)) {
        spmm::run(Engine{stream, allocate}, job);
    } else {
        spmm::run(GeneralEngine{{stream, allocate}}, job);
    }
}

} // namespace keyreduce::detail::cuda
