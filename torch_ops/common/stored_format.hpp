#pragma once

// Plans, graphs and HAGs are stored as lists of tensors. Each list starts with a *marker*: an empty
// tensor of the shape [0, kind, version]. The two numbers are part of a shape, so checking them
// needs no read from a GPU and also works in a trace.

#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "torch_ops/common/checks.hpp"

namespace keyreduce::detail {

struct StoredFormat {
    std::string_view class_name;
    std::string_view noun;
    std::int64_t kind;
    std::int64_t version;
};

inline constexpr StoredFormat plan_format{"Plan", "plan", 1, 1};
inline constexpr StoredFormat graph_format{"SparseGraph", "graph", 2, 1};
inline constexpr StoredFormat hag_format{"Hag", "HAG", 3, 1};
inline constexpr StoredFormat product_format{"equivariant.TensorProduct", "tensor product", 4, 1};
inline constexpr StoredFormat polynomial_format{"equivariant.Polynomial", "polynomial", 5, 1};
inline constexpr StoredFormat radial_table_format{"equivariant.RadialTable", "radial table", 6, 1};

/// Returns the marker of `format`, with the type and device of `like`.
inline at::Tensor marker_of(const StoredFormat& format, const at::Tensor& like) {
    return like.new_empty({0, format.kind, format.version});
}

inline void check_marker(at::TensorList tensors, const StoredFormat& format) {
    const Argument stored{format.class_name, "tensors"};
    TORCH_CHECK_VALUE(!tensors.empty() && tensors[0].defined() && tensors[0].dim() == 3 &&
                          tensors[0].sym_size(0) == 0 && tensors[0].sym_size(1) == format.kind,
                      stored, " must come from ", format.class_name,
                      ".tensors(), got a list without a ", format.noun, "'s marker");
    TORCH_CHECK_VALUE(tensors[0].sym_size(2) == format.version, stored,
                      " must have format version ", format.version, ", got version ",
                      tensors[0].sym_size(2), ": upgrade keyreduce to read this ", format.noun);
}

inline std::vector<at::Tensor> moved_to(at::TensorList tensors, at::Device device,
                                        bool non_blocking) {
    std::vector<at::Tensor> moved;
    for (const at::Tensor& tensor : tensors) {
        moved.push_back(tensor.to(device, tensor.scalar_type(), non_blocking));
    }
    return moved;
}

/// Returns a part of a stored object as an accessor must: in memory of its own, so that an edit by
/// the caller does not reach the object.
inline at::Tensor handed_out(const at::Tensor& part, at::ScalarType type) {
    return part.to(type, /*non_blocking=*/false, /*copy=*/true);
}

inline at::Tensor handed_out(const at::Tensor& part) { return part.clone(); }

/// Returns whether `tensor` is a dense array of int32 or int64.
inline bool holds_ids(const at::Tensor& tensor) {
    return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
           (tensor.scalar_type() == at::kInt || tensor.scalar_type() == at::kLong);
}

inline bool is_id_vector(const at::Tensor& tensor) {
    return holds_ids(tensor) && tensor.dim() == 1;
}

} // namespace keyreduce::detail
