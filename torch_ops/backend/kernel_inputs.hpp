#pragma once

// Turns tensors into the pointers, strides and types that the jobs of reduce/ and spmm/ take.

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "reduce/jobs.hpp"
#include "spmm/jobs.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

Type engine_type(at::ScalarType type);

/// A tensor seen as a matrix with dense rows. The tensor is copied only if its rows are not dense,
/// or are not aligned as its back end asks.
class Matrix {
public:
    explicit Matrix(const at::Tensor& tensor);

    std::int64_t width() const { return width_; }
    Input input() const { return {tensor_.const_data_ptr(), tensor_.stride(0)}; }

private:
    at::Tensor tensor_;
    std::int64_t width_ = 1;
};

/// A mapping whose offsets have been checked, so that it is safe to hand to the engine.
class CheckedMapping {
public:
    /// Throws unless `tensors` are a mapping on the device of `data`.
    CheckedMapping(const MappingTensors& tensors, const at::Tensor& data, const Backend& backend);

    const Mapping& view() const { return view_; }

private:
    MappingTensors dense_;
    Mapping view_;
};

/// Describes a contiguous vector of int32 or int64 ids, which pick among `rows` rows. The result
/// points into `dense_ids`. Kernels check each id as they read it.
spmm::RowIds row_ids(const at::Tensor& dense_ids, std::int64_t rows);

/// Describes a contiguous vector of int32 or int64 ids. The result points into `dense_ids`.
IdArray id_array(const at::Tensor& dense_ids);

/// Requires the `order` of a plan or graph that is being loaded to name each row once, if the host
/// can read it now. Any other order is checked by the kernels that follow it.
void check_loaded_order(const at::Tensor& order, const char* owner);

/// Returns the shape of `tensor`, with its first dimension replaced by `rows`.
at::DimVector with_rows(const at::Tensor& tensor, std::int64_t rows);

} // namespace keyreduce::detail
