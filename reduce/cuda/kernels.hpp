#pragma once

// The jobs on a GPU. Every function only enqueues work, so all of them can be captured in a CUDA
// graph. Pointers are device pointers. A failed launch throws `std::runtime_error`.

#include <cstdint>

#include "reduce/function_ref.hpp"
#include "reduce/jobs.hpp"

namespace keyreduce::detail::cuda {

/// A `cudaStream_t` of the current device.
using Stream = void*;

/// Provides that many bytes of device memory, aligned to 16 bytes, which must stay valid for the
/// work that is enqueued before the job returns.
using AllocateScratch = FunctionRef<void*(std::int64_t)>;

/// Enqueues `job` on `stream`. The mapping's offsets must be valid. Any other index that is out of
/// range raises a device-side assertion.
void run(const Job& job, Stream stream, AllocateScratch allocate);

/// Raises a device-side assertion unless `indices` is null or all lie in `[0, bound)`. An assertion
/// ends all later work too, so the kernels behind it on the stream can rely on what it checked.
void assert_indices(const std::int64_t* indices, std::int64_t count, std::int64_t bound,
                    Stream stream);
void assert_indices(const std::int32_t* indices, std::int64_t count, std::int64_t bound,
                    Stream stream);

/// Raises a device-side assertion unless `order` is null or names each of its `rows` rows once,
/// sorted by their groups in `inverse` and then by their numbers.
void assert_order(IdArray order, IdArray inverse, std::int64_t rows, Stream stream);

/// Raises a device-side assertion unless the `groups + 1` offsets ascend from 0 to `rows`.
void assert_offsets(const std::int64_t* offsets, std::int64_t groups, std::int64_t rows,
                    Stream stream);

} // namespace keyreduce::detail::cuda
