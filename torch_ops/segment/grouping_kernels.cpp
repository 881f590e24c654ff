// The kernels of the primitives that make a mapping, or that check indices.

#include <limits>
#include <utility>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/segment/kernels.hpp"

namespace keyreduce::detail::kernels {
namespace {

GroupingTuple as_tuple(Grouping grouping) {
    auto& [offsets, order, inverse] = grouping.mapping;
    return {std::move(grouping.keys), std::move(offsets), std::move(order), std::move(inverse)};
}

} // namespace

GroupingTuple group(const at::Tensor& keys, at::IntArrayRef columns, bool compact) {
    const at::Tensor table = as_key_table(keys, {"_group", "keys"});
    const OnDevice backend(table.device());
    return as_tuple(
        backend->group(table, as_columns(columns, {"_group", "columns"}, table), compact));
}

GroupingTuple group_gradient(const at::Tensor& gradient_keys, const at::Tensor& inverse,
                             bool compact, std::string_view label) {
    const at::Tensor table = as_key_table(gradient_keys, {"_group_gradient", "gradient_keys"});
    const at::Tensor groups = as_index(inverse, {"_group_gradient", "inverse"})
                                  .to(table.device(), at::kLong)
                                  .contiguous();
    TORCH_CHECK_VALUE(table.size(1) >= 1, label, " must exist, got a table without columns");
    // A table without rows can have any number of columns, and grouping describes each of them.
    constexpr double bytes_per_column = 64;
    check_memory(table.size(1), {"_group_gradient", "the number of key columns"}, table,
                 bytes_per_column);
    constexpr std::int64_t int32_max = std::numeric_limits<std::int32_t>::max();
    TORCH_CHECK_TYPE(table.scalar_type() == at::kLong || groups.numel() <= int32_max, label,
                     " must be int64 to index ", groups.numel(), " rows, got int32");
    const OnDevice backend(table.device());
    return as_tuple(backend->group_gradient(table, groups, compact, label));
}

MappingTuple group_index(const at::Tensor& index, c10::SymInt groups, bool compact,
                         std::string_view label) {
    const at::Tensor vector = as_index(index, {"_group_index", "index"});
    const std::int64_t count = groups.expect_int();
    TORCH_CHECK_VALUE(count >= 0 && count <= max_count, label,
                      " must have a num_groups from 0 to 2**48, got ", count);
    const OnDevice backend(vector.device());
    auto [offsets, order, inverse] = backend->group_index(vector, count, compact, label);
    return {std::move(offsets), std::move(order), std::move(inverse)};
}

at::Tensor checked_size(const at::Tensor& ids, c10::SymInt size, std::string_view label) {
    const at::Tensor vector = as_index(ids, {"_checked_size", "ids"}).contiguous();
    TORCH_CHECK_VALUE(size.expect_int() >= 0, Argument{"_checked_size", "size"},
                      " must not be negative, got ", size);
    const OnDevice backend(vector.device());
    backend->check_ids(vector, size.expect_int(), label);
    return vector.new_empty({size.expect_int(), 0});
}

at::Tensor checked_offsets(const at::Tensor& offsets, c10::SymInt rows, std::string_view label) {
    const at::Tensor vector = as_index(offsets, {"_checked_offsets", "offsets"});
    TORCH_CHECK_VALUE(vector.numel() >= 1, label, " must start at 0, got an empty tensor");
    const OnDevice backend(vector.device());
    at::Tensor copy = backend->allocate(vector.sizes(), vector.options().dtype(at::kLong));
    backend->check_offsets(copy.copy_(vector), rows.expect_int(), label);
    return copy;
}

} // namespace keyreduce::detail::kernels
