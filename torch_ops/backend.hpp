#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

#include "reduce/jobs.hpp"
#include "torch_ops/mapping_tensors.hpp"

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

    virtual Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) const = 0;

    virtual Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                                    bool compact, std::string_view label) const = 0;

    virtual MappingTensors group_index(const at::Tensor& index, std::int64_t groups, bool compact,
                                       std::string_view label) const = 0;

    /// Requires dense int64 `offsets` to ascend from 0 to `rows`.
    virtual void check_offsets(const at::Tensor& offsets, std::int64_t rows,
                               std::string_view label) const = 0;

    /// Requires a mapping with valid offsets, and checks the other indices that it reads.
    virtual void run(const Job& job, at::Device device) const = 0;
};

const Backend& cpu_backend();

/// The back end for the device of `tensor`. Throws if this build has none.
const Backend& backend_for(const at::Tensor& tensor);

/// Throws the `IndexError` for the first of `indices` that is outside `[0, bound)`. There must be
/// one.
[[noreturn]] void throw_outside(const at::Tensor& indices, std::int64_t bound,
                                std::string_view label);

} // namespace keyreduce::detail
