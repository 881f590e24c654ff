#include "torch_ops/backend/device_grouping.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include "reduce/cuda/grouping.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/devices.hpp"

namespace keyreduce::detail::device_grouping {
namespace {

/// A `GroupingSummary` is held in this many int64.
constexpr std::int64_t summary_size = sizeof(cuda::GroupingSummary) / sizeof(std::int64_t);

at::Tensor int64_like(const at::Tensor& keys, at::IntArrayRef shape) {
    return at::empty(shape, keys.options().dtype(at::kLong));
}

cuda::GroupingArrays arrays_of(const MappingTensors& mapping) {
    return {mapping.offsets.mutable_data_ptr<std::int64_t>(),
            mapping.order.mutable_data_ptr<std::int64_t>(),
            mapping.inverse.mutable_data_ptr<std::int64_t>()};
}

MappingTensors empty_mapping(const at::Tensor& keys, std::int64_t offsets) {
    const std::int64_t rows = keys.size(0);
    return {int64_like(keys, offsets), int64_like(keys, rows), int64_like(keys, rows)};
}

/// Describes all columns of a table, or a vector as a single column.
cuda::KeyColumns columns_of(const at::Tensor& keys) {
    return {.data = keys.const_data_ptr(),
            .is_int32 = keys.scalar_type() == at::kInt,
            .rows = keys.size(0),
            .columns = keys.dim() == 1 ? 1 : keys.size(1),
            .row_stride = keys.stride(0),
            .column_stride = keys.stride(-1)};
}

/// A grouping that is enqueued, and whose number of groups the host has yet to read.
class PendingGrouping {
public:
    /// `columns` describes some columns of `table`, which must have rows.
    PendingGrouping(at::Tensor table, const cuda::KeyColumns& columns,
                    cuda::GroupingSummary* summary)
        : table_(std::move(table)), columns_(columns), found_(empty_mapping(table_, columns.rows)) {
        cuda::group_keys(columns_, arrays_of(found_), summary, current_cuda_stream(),
                         Scratch(table_.device()));
    }

    const at::Tensor& inverse() const { return found_.inverse; }

    Grouping finish(const cuda::GroupingSummary& summary, bool compact) const {
        const at::Tensor keys = at::empty({summary.groups, columns_.columns}, table_.options());
        const at::Tensor offsets = int64_like(table_, summary.groups + 1);
        cuda::collect_groups(columns_, arrays_of(found_), summary.groups,
                             offsets.mutable_data_ptr<std::int64_t>(), keys.mutable_data_ptr(),
                             current_cuda_stream());
        if (compact && summary.is_unsorted == 0) {
            return {keys, MappingTensors::from_offsets(offsets, columns_.rows)};
        }
        return {keys, {offsets, found_.order, found_.inverse}};
    }

private:
    at::Tensor table_;
    cuda::KeyColumns columns_;
    MappingTensors found_;
};

cuda::GroupingSummary* summaries_in(const at::Tensor& tensor) {
    return static_cast<cuda::GroupingSummary*>(tensor.mutable_data_ptr());
}

/// Copies `tensor` to the host, and so waits for the device.
at::Tensor read_back(const at::Tensor& tensor) {
    return tensor.to(tensor.options().device(at::kCPU), /*non_blocking=*/false, /*copy=*/true);
}

Grouping without_rows(const at::Tensor& keys, std::int64_t columns) {
    const MappingTensors mapping = empty_mapping(keys, 1);
    mapping.offsets.zero_();
    return {keys.new_empty({0, columns}), mapping};
}

/// Enqueues the grouping by the `chosen` columns. Evenly spaced ones are read where they are.
PendingGrouping start_keys(const at::Tensor& keys, at::IntArrayRef chosen,
                           cuda::GroupingSummary* summary) {
    const std::int64_t step = chosen.size() > 1 ? chosen[1] - chosen[0] : 0;
    bool is_even = true;
    for (std::size_t i = 1; i < chosen.size(); ++i) {
        is_even = is_even && chosen[i] - chosen[i - 1] == step;
    }
    if (!is_even) {
        // `index_select` is avoided, because its list would have to be copied from the host.
        std::vector<at::Tensor> kept;
        for (const std::int64_t column : chosen) {
            kept.push_back(keys.select(1, column));
        }
        const at::Tensor table = at::stack(kept, 1);
        return {table, columns_of(table), summary};
    }
    cuda::KeyColumns columns = columns_of(keys);
    const std::int64_t first = chosen.empty() ? 0 : chosen[0] * keys.stride(1);
    columns.data = static_cast<const std::byte*>(columns.data) + (first * keys.element_size());
    columns.columns = std::ssize(chosen);
    columns.column_stride *= step;
    return {keys, columns, summary};
}

/// Enqueues the grouping of gradient rows. `inverse` must not be empty.
PendingGrouping start_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                               cuda::GroupingSummary* summary) {
    cuda::KeyColumns columns = columns_of(gradient_keys);
    columns.renumbering = inverse.const_data_ptr<std::int64_t>();
    columns.renumbered = inverse.numel();
    return {gradient_keys, columns, summary};
}

} // namespace

void* Scratch::operator()(std::int64_t bytes) const {
    blocks_.push_back(at::empty(bytes, at::TensorOptions(device_).dtype(at::kByte)));
    return blocks_.back().mutable_data_ptr();
}

Grouping group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) {
    if (keys.size(0) == 0) {
        return without_rows(keys, std::ssize(columns));
    }
    const at::Tensor summary = int64_like(keys, summary_size);
    const PendingGrouping pending = start_keys(keys, columns, summaries_in(summary));
    return pending.finish(*summaries_in(read_back(summary)), compact);
}

Grouping group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse, bool compact,
                        std::string_view label) {
    if (gradient_keys.size(0) == 0) {
        return without_rows(gradient_keys, gradient_keys.size(1));
    }
    if (inverse.numel() > 0) {
        const at::Tensor summary = int64_like(gradient_keys, summary_size);
        const PendingGrouping pending =
            start_gradient(gradient_keys, inverse, summaries_in(summary));
        const cuda::GroupingSummary found = *summaries_in(read_back(summary));
        if (found.has_bad_position == 0) {
            return pending.finish(found, compact);
        }
    }
    throw_outside(gradient_keys.select(1, 0), inverse.numel(), label);
}

std::vector<Grouping> group_together(const at::Tensor& keys, at::IntArrayRef columns,
                                     at::TensorList gradient_keys) {
    const auto is_usual = [&](const at::Tensor& table) {
        const bool reaches_all_rows =
            table.scalar_type() == at::kLong || std::in_range<std::int32_t>(keys.size(0));
        return table.numel() > 0 && reaches_all_rows;
    };
    if (keys.size(0) == 0 || !std::ranges::all_of(gradient_keys, is_usual)) {
        return {};
    }
    const at::Tensor summaries = int64_like(keys, {std::ssize(gradient_keys) + 1, summary_size});
    std::vector pending{start_keys(keys, columns, summaries_in(summaries))};
    for (const at::Tensor& table : gradient_keys) {
        pending.push_back(start_gradient(table, pending.front().inverse(),
                                         summaries_in(summaries) + pending.size()));
    }
    const at::Tensor on_host = read_back(summaries);
    std::vector<Grouping> groupings;
    for (std::size_t i = 0; i < pending.size(); ++i) {
        const cuda::GroupingSummary& found = summaries_in(on_host)[i];
        if (found.has_bad_position != 0) {
            return {};
        }
        groupings.push_back(pending[i].finish(found, /*compact=*/i > 0));
    }
    return groupings;
}

MappingTensors group_index(const at::Tensor& index, std::int64_t groups) {
    MappingTensors mapping = empty_mapping(index, groups + 1);
    cuda::group_index(columns_of(index), groups, arrays_of(mapping), current_cuda_stream(),
                      Scratch(index.device()));
    return mapping;
}

} // namespace keyreduce::detail::device_grouping
