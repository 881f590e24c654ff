#pragma once

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// A `Mapping` (reduce/mapping.hpp) held in int64 tensors. The rows of group `g` are
/// `order[offsets[g]:offsets[g + 1]]`, and `inverse[r]` is the group of row `r`.
///
/// A mapping is *compact* if its rows already stand in the order of their groups. `order` and
/// `inverse` then have the shape `[rows, 0]`. They take no memory, but still give the number of
/// rows.
struct MappingTensors {
    at::Tensor offsets;
    at::Tensor order;
    at::Tensor inverse;

    c10::SymInt rows() const { return order.sym_size(0); }
    c10::SymInt groups() const { return offsets.sym_size(0) - 1; }
    bool compact() const { return order.dim() == 2; }

    /// Returns the number of rows in each group.
    at::Tensor counts() const;

    MappingTensors to(at::Device device) const {
        if (offsets.device() == device) {
            return *this;
        }
        return {offsets.to(device), order.to(device), inverse.to(device)};
    }

    /// Returns whether the types, shapes and devices of the three tensors fit together. Their
    /// contents are not checked. With `allows_int32`, the order and the inverse may have that type.
    bool well_formed(bool allows_int32 = false) const;

    /// Returns the compact mapping of `rows` rows with these offsets.
    static MappingTensors from_offsets(const at::Tensor& offsets, const c10::SymInt& rows);
};

/// Returns whether a mapping made from `keys` may be compact. Compactness depends on the data and
/// changes the rank of two tensors, which a traced program cannot allow.
bool may_be_compact(const at::Tensor& keys);

/// The distinct keys of a table, and the mapping of its rows to them.
struct Grouping {
    at::Tensor keys;
    MappingTensors mapping;
};

} // namespace keyreduce::detail
