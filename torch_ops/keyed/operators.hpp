#pragma once

// What operators.cpp and stored_schemas.cpp share.

#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail {

using OptionalTensors = std::optional<std::vector<at::Tensor>>;

/// Calls `by_key`, with the types of arguments and results that the dispatcher takes.
std::tuple<at::Tensor, at::Tensor, std::vector<at::Tensor>, std::vector<at::Tensor>>
by_key_operator(const at::Tensor& values, const at::Tensor& keys, at::IntArrayRef columns,
                std::string_view op, const OptionalTensors& gradients,
                const OptionalTensors& gradient_keys, ResultType dtype);

/// Calls `Plan::reduce`, with the types of arguments and results that the dispatcher takes.
std::tuple<at::Tensor, std::vector<at::Tensor>>
plan_reduce_operator(at::TensorList plan, const at::Tensor& values, std::string_view op,
                     const OptionalTensors& gradients, ResultType dtype, const at::Scalar& empty);

/// Defines the operators that only stored programs call.
void define_stored_schemas(torch::Library& library);

} // namespace keyreduce::detail
