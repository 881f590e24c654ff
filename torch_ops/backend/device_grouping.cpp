#include "torch_ops/backend/device_grouping.hpp"

#include <utility>
#include <vector>

#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "torch_ops/backend/backend.hpp"

namespace keyreduce::detail::device_grouping {
namespace {

/// Returns the offsets of the groups, given the group of each entry in ascending order.
at::Tensor offsets_of(const at::Tensor& group_of_entry, std::int64_t groups) {
    return at::searchsorted(group_of_entry, at::arange(groups + 1, group_of_entry.options()));
}

/// Returns the row numbers in ascending lexicographic order of the rows. It takes one stable sort
/// per column, starting with the last column.
at::Tensor sorted_rows(const at::Tensor& table) {
    at::Tensor order;
    for (std::int64_t index = table.size(1) - 1; index >= 0; --index) {
        const at::Tensor column = table.select(1, index);
        const at::Tensor keys = order.defined() ? column.index_select(0, order) : column;
        const at::Tensor moves = keys.argsort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
        order = order.defined() ? order.index_select(0, moves) : moves;
    }
    return order.defined() ? order.contiguous()
                           : at::arange(table.size(0), table.options().dtype(at::kLong));
}

/// Groups the rows by all columns. `faults` is an optional int64 count on the device, which is read
/// in the same transfer as the number of groups. If it is not zero, the result is undefined
/// tensors.
Grouping group_rows(const at::Tensor& table, const at::Tensor& faults = {}) {
    const std::int64_t rows = table.size(0);
    const at::TensorOptions int64 = table.options().dtype(at::kLong);
    if (rows == 0) {
        return Grouping{table.new_empty(table.sizes()),
                        {at::zeros({1}, int64), at::zeros({0}, int64), at::zeros({0}, int64)}};
    }
    const at::Tensor order = sorted_rows(table);
    const at::Tensor sorted = table.index_select(0, order);
    at::Tensor group_of_entry = at::zeros({rows}, int64);
    group_of_entry.slice(0, 1).copy_(sorted.slice(0, 1).ne(sorted.slice(0, 0, -1)).any(1));
    group_of_entry = group_of_entry.cumsum(0);
    const at::Tensor inverse = order.new_empty({rows}).scatter_(0, order, group_of_entry);

    const at::Tensor last = group_of_entry.select(0, -1);
    const at::Tensor host_values = (faults.defined() ? at::stack({last, faults}) : last).cpu();
    const std::int64_t* const numbers = host_values.const_data_ptr<std::int64_t>();
    if (faults.defined() && numbers[1] != 0) {
        return {};
    }
    const at::Tensor offsets = offsets_of(group_of_entry, numbers[0] + 1);
    return Grouping{sorted.index_select(0, offsets.slice(0, 0, -1)), {offsets, order, inverse}};
}

} // namespace

Grouping group(const at::Tensor& keys, at::IntArrayRef columns) {
    // `index_select` is avoided, because its list of columns would have to be copied from the host.
    std::vector<at::Tensor> kept;
    for (const std::int64_t column : columns) {
        kept.push_back(keys.select(1, column));
    }
    const at::Tensor table = kept.empty() ? keys.new_empty({keys.size(0), 0}) : at::stack(kept, 1);
    return group_rows(table);
}

Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                        std::string_view label) {
    const at::Tensor row_index = gradient_keys.select(1, 0);
    const at::Tensor table = gradient_keys.clone(at::MemoryFormat::Contiguous);
    Grouping result;
    if (table.size(0) == 0) {
        result = group_rows(table);
    } else if (inverse.numel() > 0) {
        const at::Tensor clamped = row_index.clamp(0, inverse.numel() - 1);
        table.select(1, 0).copy_(inverse.index_select(0, clamped));
        result = group_rows(table, clamped.ne(row_index).sum());
    }
    if (!result.keys.defined()) {
        throw_outside(row_index, inverse.numel(), label);
    }
    return result;
}

MappingTensors group_inverse(const at::Tensor& inverse, std::int64_t groups) {
    // The device's radix sort takes half as many passes over int32 as over int64.
    const at::Tensor keys = std::in_range<std::int32_t>(groups) ? inverse.to(at::kInt) : inverse;
    const auto [sorted, order] = keys.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
    return {offsets_of(sorted.to(at::kLong), groups), order, inverse};
}

} // namespace keyreduce::detail::device_grouping
