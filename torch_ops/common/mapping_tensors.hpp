#pragma once

#include <ATen/core/Tensor.h>

namespace keyreduce::detail {

/// A `Mapping` held in int64 tensors.
///
/// In the *compact* form, for rows that already stand in group order, `order` and `inverse` have
/// the shape `[rows, 0]`: they take no memory, and still tell the row count without a read.
struct MappingTensors {
    at::Tensor offsets;
    at::Tensor order;
    at::Tensor inverse;

    c10::SymInt rows() const { return order.sym_size(0); }
    c10::SymInt groups() const { return offsets.sym_size(0) - 1; }
    bool compact() const { return order.dim() == 2; }

    /// The rows of each group.
    at::Tensor counts() const;

    MappingTensors to(at::Device device) const {
        if (offsets.device() == device) {
            return *this;
        }
        return {offsets.to(device), order.to(device), inverse.to(device)};
    }

    /// Whether the types, shapes and devices fit together. The contents can still be anything.
    bool well_formed() const;

    /// The compact mapping of `rows` rows with these offsets.
    static MappingTensors from_offsets(const at::Tensor& offsets, const c10::SymInt& rows);
};

/// Whether a mapping made from `keys` may be compact. A traced program needs fixed ranks.
bool may_be_compact(const at::Tensor& keys);

/// The distinct keys of a table, and the mapping of its rows to them.
struct Grouping {
    at::Tensor keys;
    MappingTensors mapping;
};

} // namespace keyreduce::detail
