#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "reduce/folds/jobs.hpp"
#include "reduce/function_ref.hpp"
#include "reduce/jobs.hpp"
#include "spmm/jobs.hpp"
#include "spmm/tensor_product/contraction.hpp"
#include "spmm/tensor_product/jobs.hpp"
#include "spmm/tensor_product/spline_basis.hpp"
#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

/// The operations that differ between devices. The caller must have checked the metadata of all
/// arguments, and must have made their device the current one. The back end checks their contents.
class Backend {
public:
    Backend() = default;
    Backend(const Backend&) = delete;
    Backend& operator=(const Backend&) = delete;
    virtual ~Backend() = default;

    /// Returns a dense, uninitialised tensor, every element of which the caller is about to write.
    virtual at::Tensor allocate(at::IntArrayRef shape, const at::TensorOptions& options) const = 0;

    /// Returns the alignment in bytes that the start and the stride of input rows should have,
    /// provided that the length of a row is a multiple of it. A back end asks for more than 1 if
    /// its order of additions depends on the alignment.
    virtual std::int64_t row_alignment() const = 0;

    /// Returns the bytes of cache that the schedules of spmm/schedule.hpp may count on. It is 0 for
    /// a back end whose edge jobs take no schedule.
    virtual std::int64_t cache_budget() const = 0;

    virtual Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) const = 0;

    virtual Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                                    bool compact, std::string_view label) const = 0;

    /// Gives the results of `group` and then of `group_gradient` for each of `gradient_keys`, with
    /// one wait for the device instead of one per table. All tables must be on one device. The
    /// mapping of `keys` is not compact, and the others may be.
    ///
    /// An empty list means that the tables must be grouped one by one. That is so if there are no
    /// waits to save, and for a table that is empty or invalid.
    virtual std::vector<Grouping> group_together(const at::Tensor& /*keys*/,
                                                 at::IntArrayRef /*columns*/,
                                                 at::TensorList /*gradient_keys*/) const {
        return {};
    }

    virtual MappingTensors group_index(const at::Tensor& index, std::int64_t groups, bool compact,
                                       std::string_view label) const = 0;

    /// Requires the dense int32 or int64 `ids` to lie in `[0, bound)`.
    virtual void check_ids(const at::Tensor& ids, std::int64_t bound,
                           std::string_view label) const = 0;

    /// Requires dense int64 `offsets` to ascend from 0 to `rows`.
    virtual void check_offsets(const at::Tensor& offsets, std::int64_t rows,
                               std::string_view label) const = 0;

    /// Requires `order` to name each of its rows once. `inverse` holds the group of each row, and
    /// `owner` is what the error calls damaged. A job over a mapping makes this check itself.
    virtual void check_order(IdArray order, IdArray inverse, std::int64_t rows,
                             const char* owner) const = 0;

    /// Returns how many host threads should share `tasks` tasks, each of which is a series of jobs.
    virtual std::int64_t workers_for(std::int64_t /*tasks*/) const { return 1; }

    /// Returns how many of `width` columns such a task should take through all its jobs, so that
    /// their rows stay in the cache.
    virtual std::int64_t cached_tile(std::int64_t width, std::int64_t /*element_bytes*/) const {
        return width;
    }

    /// Calls `work(worker)` for each of the workers that `workers_for` gave, in parallel.
    virtual void each_worker(std::int64_t /*workers*/, FunctionRef<void(std::int64_t)> work) const {
        work(0);
    }

    /// Runs a job, whose mapping must have valid offsets. The back end checks all other indices as
    /// it reads them. A GPU also checks the offsets of a `ConvolutionJob`, which saves launches.
    virtual void run(const Job& job, at::Device device) const = 0;
    virtual void run(const FoldJob& job, at::Device device) const = 0;
    virtual void run(const spmm::EdgeJob& job, at::Device device) const = 0;
    virtual void run(const tensor_product::ConvolutionJob& job, at::Device device) const = 0;
    virtual void run(const tensor_product::ContractionJob& job, at::Device device) const = 0;

    /// A GPU asserts that the table covers the distances. On the CPU the caller must check that.
    virtual void run(const tensor_product::SplineBasisJob& job, at::Device device) const = 0;

    /// Returns whether jobs run on the CPU. Only then may host code read their data, and only then
    /// may a `ConvolutionJob` have `ranks`.
    virtual bool runs_on_host() const = 0;
};

const Backend& cpu_backend();
/// This function exists only in a build with CUDA.
const Backend& cuda_backend();

/// Returns the back end for `device`, and throws if this build has none.
const Backend& backend_for(at::Device device);

/// Gives access to the back end of a device, and makes that device the current one for as long as
/// this object lives.
class OnDevice {
public:
    explicit OnDevice(at::Device device) : backend_(&backend_for(device)), guard_(device) {}

    const Backend& operator*() const { return *backend_; }
    const Backend* operator->() const { return backend_; }

private:
    const Backend* backend_;
    c10::DeviceGuard guard_;
};

/// Throws an `IndexError` that names the first of `indices` outside `[0, bound)`. The caller must
/// know that there is such an index.
[[noreturn]] void throw_outside(const at::Tensor& indices, std::int64_t bound,
                                std::string_view label);

} // namespace keyreduce::detail
