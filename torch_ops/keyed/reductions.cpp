#include "keyreduce/reductions.hpp"

#include <algorithm>
#include <utility>

#include <ATen/core/List.h>

#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/host.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/keyed/keyed.hpp"
#include "torch_ops/segment/offsets.hpp"
#include "torch_ops/segment/primitives.hpp"
#include "torch_ops/segment/reduction_table.hpp"
#include "torch_ops/segment/scatter.hpp"

namespace keyreduce {
namespace {

using detail::Argument;
using detail::check_keys_of;
using detail::Named;
using detail::reduce_block;

/// The checked arguments of a reduction whose number of groups is known beforehand.
class FixedReduction {
public:
    FixedReduction(const Named& values, std::string_view op, const at::Scalar& empty,
                   detail::ResultType dtype)
        : empty_(detail::gives_positions(op) ? -1 : empty), dtype_(dtype) {
        const std::string_view function = values.argument.function;
        detail::check_values(values.tensor, values.argument);
        values_ = detail::converted_for(values, op, dtype);
        reduction_ = &detail::reduction_of(op, function, values_);
        type_ = detail::result_type(values_, op, dtype);
        detail::check_empty(empty_, function, type_);
    }

    at::Tensor over(const detail::MappingTensors& mapping) const {
        return detail::reduce_as(*reduction_, values_, mapping.to(values_.device()), empty_,
                                 dtype_);
    }

    bool scatters() const { return detail::is_faster_to_scatter(values_, reduction_->name); }

    /// Reduces by `index` without sorting it.
    at::Tensor scattered(const at::Tensor& index, c10::SymInt groups) const {
        const std::string_view op = reduction_->name;
        const bool widens = dtype_ && detail::is_widened_on_load(values_, op, *dtype_);
        const at::Tensor out = detail::scatter(values_, index, 0, std::move(groups), op, empty_,
                                               "by_index", widens ? dtype_ : std::nullopt);
        return detail::as_type(out, type_);
    }

    /// Reduces the groups that `index` names, and places them in a result that is filled with
    /// `empty`. A mapping of all groups would take 16 bytes for each of them.
    at::Tensor over_occupied(const at::Tensor& index, std::int64_t groups) const {
        const detail::Grouping occupied = detail::group(index.unsqueeze(1), 0, true);
        const at::Tensor rows = over(occupied.mapping);
        at::DimVector shape(rows.sizes());
        shape[0] = groups;
        return rows.new_full(shape, empty_)
            .index_put_({occupied.keys.squeeze(1).to(rows.device(), at::kLong)}, rows);
    }

    /// Returns the host memory that a group's result takes. A size that a trace does not know
    /// counts as 0.
    double bytes_per_group() const {
        const auto width = detail::product_of(values_.sym_sizes().slice(1)).maybe_as_int();
        return values_.is_cpu() ? static_cast<double>(width.value_or(0)) *
                                      static_cast<double>(c10::elementSize(type_))
                                : 0;
    }

private:
    at::Tensor values_;
    const detail::Reduction* reduction_ = nullptr;
    at::Scalar empty_;
    detail::ResultType dtype_;
    at::ScalarType type_;
};

/// Returns whether to reduce only the groups that have rows. Finding those gives a size that
/// depends on the data, so it is left to real tensors on the CPU.
bool is_mostly_empty(const at::Tensor& index, const c10::SymInt& num_groups) {
    return index.is_cpu() && detail::is_concrete(index) &&
           detail::host::is_mostly_empty(index.numel(), num_groups.maybe_as_int().value_or(0));
}

} // namespace

KeyedResult by_key(const at::Tensor& values, const at::Tensor& keys, at::IntArrayRef columns,
                   std::string_view op, at::TensorList gradients, at::TensorList gradient_keys,
                   std::optional<at::ScalarType> dtype) {
    constexpr std::string_view self = "by_key";
    TORCH_CHECK_VALUE(gradient_keys.size() == gradients.size(), Argument{self, "gradient_keys"},
                      " must have one table for each of the ", gradients.size(), " gradients, got ",
                      gradient_keys.size());
    return reduce_block({values, {self, "values"}}, {keys, {self, "keys"}}, columns,
                        {self, "columns"}, op, detail::named(gradients, {self, "gradients"}),
                        detail::named(gradient_keys, {self, "gradient_keys"}), dtype);
}

// `by_index` has three routes. It reduces only the occupied groups if nearly all are empty, and
// scatters narrow rows without sorting. Otherwise it sorts the index into a mapping, as `by_key`
// does, and reduce/cpu/routes.cpp or the CUDA engine takes over.
at::Tensor by_index(const at::Tensor& values, const at::Tensor& index, c10::SymInt num_groups,
                    std::string_view op, const at::Scalar& empty,
                    std::optional<at::ScalarType> dtype) {
    const Named data{values, {"by_index", "values"}};
    const FixedReduction reduction(data, op, empty, dtype);
    const Argument argument{"by_index", "index"};
    const at::Tensor vector = detail::as_index(index, argument);
    check_keys_of({vector, argument}, data);
    const Argument count{"by_index", "num_groups"};
    detail::check_count(num_groups, count);
    if (is_mostly_empty(vector, num_groups)) {
        detail::check_memory(num_groups, count, vector, reduction.bytes_per_group());
        detail::checked_size(vector, num_groups, argument.label());
        return reduction.over_occupied(vector, num_groups.expect_int());
    }
    // Each group needs 8 bytes for its offset. Beside that it needs first a counter for the sort,
    // and later its result.
    detail::check_memory(num_groups, count, vector,
                         std::max(detail::bytes_to_sort, 8 + reduction.bytes_per_group()));
    if (reduction.scatters()) {
        return reduction.scattered(vector, std::move(num_groups));
    }
    return reduction.over(detail::group_index(vector, std::move(num_groups),
                                              detail::may_be_compact(vector), argument.label()));
}

at::Tensor by_offsets(const at::Tensor& values, const at::Tensor& offsets, std::string_view op,
                      const at::Scalar& empty, std::optional<at::ScalarType> dtype) {
    const FixedReduction reduction({values, {"by_offsets", "values"}}, op, empty, dtype);
    const Argument argument{"by_offsets", "offsets"};
    const at::Tensor vector = detail::as_index(offsets, argument);
    detail::check_key_device(vector, argument, values, "values");
    detail::check_memory(vector.sym_size(0) - 1, {"by_offsets", "len(offsets) - 1"}, vector,
                         8 + reduction.bytes_per_group());
    return reduction.over(
        detail::mapping_for_one_call(vector, values.sym_size(0), values, argument));
}

} // namespace keyreduce
