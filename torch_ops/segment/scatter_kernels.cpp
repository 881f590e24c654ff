// The kernels of `_scatter` and `_gather`. On the CPU they hand the tensors to
// reduce/cpu/scatter/scatter.hpp as `[batches, rows, width]`, where the batches are the dimensions
// before `dim`.

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/host.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/segment/scatter.hpp"

namespace keyreduce::detail {
namespace {

std::optional<host::ScatterOp> scatter_op_of(std::string_view op) {
    // The names are in the order of `ScatterOp`.
    constexpr auto names =
        std::to_array<std::string_view>({"sum", "mean", "prod", "min", "max", "argmin", "argmax"});
    const auto* const found = std::ranges::find(names, op);
    return found == names.end()
               ? std::nullopt
               : std::optional(static_cast<host::ScatterOp>(found - names.begin()));
}

/// A tensor and its index, as the CPU's loops read them. Neither is copied if its strides allow.
class BatchedRows {
public:
    /// `tensor` has `rows` or `groups` entries along `dim`.
    BatchedRows(const at::Tensor& tensor, const at::Tensor& index, std::int64_t dim,
                std::int64_t rows, std::int64_t groups, std::string_view function)
        : tensor_(tensor), given_(index), dim_(dim), groups_(groups), function_(function),
          sizes_{c10::multiply_integers(tensor.sizes().slice(0, dim)), rows, groups,
                 c10::multiply_integers(tensor.sizes().slice(dim + 1))} {
        // The usual index needs no views, each of which would cost as much as a small reduction.
        if (index.dim() == 1 && index.is_cpu() && index.layout() == at::kStrided &&
            !index.is_nested() && index.size(0) == rows) {
            ids_ = as_integers(index, {function, "index"});
            index_ = {ids_.const_data_ptr(), engine_type(ids_.scalar_type()), 0, ids_.stride(0)};
            return;
        }
        ids_ = aligned_index(index, tensor, dim, rows, function);
        at::DimVector covered(tensor.sizes());
        covered[dim] = rows;
        const bool per_column = c10::multiply_integers(ids_.sizes().slice(dim + 1)) > 1;
        std::int64_t period = 1;
        if (per_column) {
            period = sizes_.width;
            sizes_ = {sizes_.batches, rows * period, groups * period, 1};
        } else if (sizes_.width > 0) {
            std::fill(covered.begin() + dim + 1, covered.end(), 1);
        }
        const std::int64_t length = sizes_.width > 0 ? sizes_.rows : 0;
        ids_ = ids_.expand(covered).reshape({sizes_.batches, length});
        index_ = {ids_.const_data_ptr(), engine_type(ids_.scalar_type()), ids_.stride(0),
                  ids_.stride(1), period};
    }

    const host::ScatterSizes& sizes() const { return sizes_; }
    const host::ScatterIndex& index() const { return index_; }

    /// Returns the first batch of the tensor, and the stride between batches.
    std::pair<Input, std::int64_t> input() {
        const std::int64_t length = tensor_.size(dim_) * index_.period;
        if (tensor_.is_contiguous()) {
            return {{tensor_.const_data_ptr(), sizes_.width}, length * sizes_.width};
        }
        dense_ = tensor_.reshape({sizes_.batches, length, sizes_.width});
        if (sizes_.width > 1 && dense_.stride(2) != 1) {
            dense_ = dense_.contiguous();
        }
        return {{dense_.const_data_ptr(), dense_.stride(1)}, dense_.stride(0)};
    }

    /// Runs a job that writes `out`, and names the first bad id if there is one.
    template <class AnyJob> void run(const AnyJob& job, const at::Tensor& out) const {
        const auto label = [&] { return Argument{function_, "index"}.label(); };
        const auto all_ids = [&] { return as_integers(given_.flatten(), {function_, "index"}); };
        if (out.numel() == 0) {
            // The loops would not read the index.
            cpu_backend().check_ids(all_ids().contiguous(), groups_, label());
            return;
        }
        try {
            host::run(job);
        } catch (const std::out_of_range&) {
            throw_outside(all_ids(), groups_, label());
        }
    }

private:
    const at::Tensor& tensor_;
    const at::Tensor& given_;
    std::int64_t dim_;
    std::int64_t groups_;
    std::string_view function_;
    host::ScatterSizes sizes_;
    host::ScatterIndex index_;
    at::Tensor ids_;
    at::Tensor dense_;
};

at::DimVector with_length(const at::Tensor& tensor, std::int64_t dim, std::int64_t length) {
    at::DimVector shape(tensor.sizes());
    shape[dim] = length;
    return shape;
}

/// Requires that a result of that many entries along `dim` could exist.
void check_length(const at::Tensor& tensor, std::int64_t dim, const c10::SymInt& length,
                  const Argument& argument) {
    check_count(length, argument);
    double elements = static_cast<double>(length.expect_int());
    for (std::int64_t other = 0; other < tensor.dim(); ++other) {
        elements *= other == dim ? 1 : static_cast<double>(tensor.size(other));
    }
    TORCH_CHECK_VALUE(elements <= static_cast<double>(max_count), argument,
                      " must give a result of at most 2**48 elements, got ", length);
}

} // namespace

bool is_faster_to_scatter(const at::Tensor& values, std::string_view op) {
    const auto width = product_of(values.sym_sizes().slice(1)).maybe_as_int();
    // A product sorts when it needs a gradient, and its bits must not depend on that.
    return width && host::is_narrow(*width) && values.scalar_type() != at::kBool &&
           scatter_op_of(op) && op != "prod" && host::has_loops_for(values);
}

at::Tensor kernels::scatter(const at::Tensor& values, const at::Tensor& index, std::int64_t dim,
                            c10::SymInt groups, std::string_view op, const at::Scalar& empty,
                            std::string_view function, ResultType dtype) {
    const Argument argument{function, "src"};
    dim = checked_dim(values, dim, function);
    check_number_type(values.scalar_type(), argument);
    check_length(values, dim, groups, {function, "dim_size"});
    TORCH_CHECK_TYPE(!dtype || is_widened_on_load(values, op, *dtype), Argument{function, "dtype"},
                     " must be float64, for a sum or mean of float32, got ", type_name(*dtype));
    const auto by_sorting = [&] {
        return scatter_by_sorting(values, index, dim, groups, op, empty, function, dtype);
    };
    const std::optional<host::ScatterOp> parsed = scatter_op_of(op);
    if (!parsed || !host::has_loops_for(values)) {
        return by_sorting();
    }
    BatchedRows rows(values, index, dim, values.size(dim), groups.expect_int(), function);
    const host::ScatterSizes& sizes = rows.sizes();
    const bool finds_rows = gives_positions(op);
    // With several batches, sorting would have to copy the values first.
    if (sizes.batches == 1 && !host::is_narrow(sizes.width)) {
        return by_sorting();
    }
    if (op == "mean") {
        check_float_type(values.scalar_type(), argument);
    }
    const at::ScalarType type = result_type(values, op, dtype);
    check_empty(empty, function, type);

    const auto [input, batch_stride] = rows.input();
    host::ScatterJob job{
        .sizes = sizes,
        .index = rows.index(),
        .op = *parsed,
        .type = engine_type(values.scalar_type()),
        .values = input,
        .batch_stride = batch_stride,
        .result = engine_type(type),
        .empty = finds_rows
                     ? Number{-1, -1}
                     : Number{empty.toDouble(), values.is_floating_point() ? 0 : empty.toLong()}};
    check_memory(groups, {function, "the number of groups"}, values,
                 host::bytes_per_group(job) * static_cast<double>(job.index.period));
    at::Tensor out = cpu_backend().allocate(with_length(values, dim, groups.expect_int()),
                                            values.options().dtype(type));
    job.out = out.mutable_data_ptr();
    rows.run(job, out);
    return out;
}

at::Tensor kernels::gather(const at::Tensor& reduced, const at::Tensor& index, std::int64_t dim,
                           c10::SymInt rows, std::string_view function) {
    dim = checked_dim(reduced, dim, function);
    check_length(reduced, dim, rows, {function, "the number of rows"});
    const std::int64_t groups = reduced.size(dim);
    const at::DimVector shape = with_length(reduced, dim, rows.expect_int());
    if (!host::has_loops_for(reduced)) {
        const at::Tensor ids = aligned_index(index, reduced, dim, rows, function);
        const OnDevice backend(ids.device());
        backend->check_ids(ids.flatten().contiguous(), groups, Argument{function, "index"}.label());
        return reduced.gather(dim, ids.to(reduced.device(), at::kLong).expand(shape)).contiguous();
    }
    BatchedRows batched(reduced, index, dim, rows.expect_int(), groups, function);
    at::Tensor out = cpu_backend().allocate(shape, reduced.options());
    const auto [input, batch_stride] = batched.input();
    const std::int64_t bytes = reduced.element_size();
    host::GatherJob job{.sizes = batched.sizes(),
                        .index = batched.index(),
                        .reduced = {input.data, input.stride * bytes},
                        .batch_stride = batch_stride * bytes,
                        .out = out.mutable_data_ptr()};
    job.sizes.width *= bytes;
    batched.run(job, out);
    return out;
}

} // namespace keyreduce::detail
