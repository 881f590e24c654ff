#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "reduce/jobs.hpp"
#include "spmm/jobs.hpp"
#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

/// What differs between devices. Callers have checked the metadata of all arguments and made their
/// device the current one. The back end checks contents.
class Backend {
public:
    Backend() = default;
    Backend(const Backend&) = delete;
    Backend& operator=(const Backend&) = delete;
    virtual ~Backend() = default;

    /// A dense tensor that is about to be written whole.
    virtual at::Tensor allocate(at::IntArrayRef shape, const at::TensorOptions& options) const = 0;

    /// The bytes to which the start and the stride of input rows should be aligned, if their length
    /// is. A back end whose order of additions depends on that asks for more than 1.
    virtual std::int64_t row_alignment() const = 0;

    /// For the schedules of spmm/schedule.hpp. 0 if edge jobs must come without one.
    virtual std::int64_t cache_budget() const = 0;

    virtual Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) const = 0;

    virtual Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                                    bool compact, std::string_view label) const = 0;

    virtual MappingTensors group_index(const at::Tensor& index, std::int64_t groups, bool compact,
                                       std::string_view label) const = 0;

    /// Requires the dense int32 or int64 `ids` to lie in `[0, bound)`.
    virtual void check_ids(const at::Tensor& ids, std::int64_t bound,
                           std::string_view label) const = 0;

    /// Requires dense int64 `offsets` to ascend from 0 to `rows`.
    virtual void check_offsets(const at::Tensor& offsets, std::int64_t rows,
                               std::string_view label) const = 0;

    /// How many host threads should share that many tasks, each of which is a series of jobs.
    virtual std::int64_t workers_for(std::int64_t tasks) const = 0;

    /// Requires a mapping with valid offsets, and checks the other indices that it reads.
    virtual void run(const Job& job, at::Device device) const = 0;
    virtual void run(const spmm::EdgeJob& job, at::Device device) const = 0;
};

const Backend& cpu_backend();
/// Only in a build with CUDA.
const Backend& cuda_backend();

/// Throws if this build has no back end for `device`.
const Backend& backend_for(at::Device device);

/// The back end of a device, which is the current one for as long as this lives.
class OnDevice {
public:
    explicit OnDevice(at::Device device) : backend_(&backend_for(device)), guard_(device) {}

    const Backend& operator*() const { return *backend_; }
    const Backend* operator->() const { return backend_; }

private:
    const Backend* backend_;
    c10::DeviceGuard guard_;
};

/// Throws the `IndexError` for the first of `indices` that is outside `[0, bound)`. There must be
/// one.
[[noreturn]] void throw_outside(const at::Tensor& indices, std::int64_t bound,
                                std::string_view label);

} // namespace keyreduce::detail
