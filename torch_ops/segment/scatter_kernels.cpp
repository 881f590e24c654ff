// The kernels of `_scatter` and `_gather`. On the CPU they hand the tensors to
// reduce/cpu/scatter/scatter.hpp as `[batches, rows, width]`, where the batches are the dimensions
// before `dim`.

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>

#include <ATen/Parallel.h>

#include "reduce/cpu/routes.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/common/stored_format.hpp"
#include "torch_ops/segment/scatter.hpp"

namespace keyreduce::detail {
namespace {

bool has_scatter_loops(const at::Tensor& tensor) {
    return tensor.is_cpu() && &backend_for(tensor.device()) == &cpu_backend();
}

std::optional<cpu::ScatterOp> scatter_op_of(std::string_view op) {
    // These are in the order of `ScatterOp`.
    constexpr auto names =
        std::to_array<std::string_view>({"sum", "mean", "prod", "min", "max", "argmin", "argmax"});
    const auto* const found = std::ranges::find(names, op);
    return found == names.end() ? std::nullopt
                                : std::optional(static_cast<cpu::ScatterOp>(found - names.begin()));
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

    const cpu::ScatterSizes& sizes() const { return sizes_; }
    const cpu::ScatterIndex& index() const { return index_; }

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
            cpu::run(job, cpu::kernels(), at::in_parallel_region() ? 1 : at::get_num_threads());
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
    cpu::ScatterSizes sizes_;
    cpu::ScatterIndex index_;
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
    return width && cpu::is_narrow(*width) && values.scalar_type() != at::kBool &&
           scatter_op_of(op) && op != "prod" && has_scatter_loops(values);
}

at::Tensor small_scatter(const at::Tensor& values, const at::Tensor& index,
                         const c10::SymInt& groups, std::string_view op) {
    // The results of so few groups are too small for `check_memory` to ask about.
    constexpr std::int64_t few = 1 << 16;
    const std::int64_t count = groups.maybe_as_int().value_or(0);
    const auto is_dense = [](const at::Tensor& tensor) {
        return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
               tensor.dim() >= 1 && tensor.is_contiguous() && tensor.numel() > 0;
    };
    if (count <= 0 || count > few || !values.defined() || !index.defined() ||
        !is_eager(index, values) || !is_dense(values) || !is_dense(index) || index.is_neg() ||
        !is_id_vector(index) || index.numel() != values.sizes()[0] ||
        (values.scalar_type() != at::kFloat && values.scalar_type() != at::kDouble) ||
        gives_positions(op) || !is_faster_to_scatter(values, op)) {
        return {};
    }
    const std::int64_t width = c10::multiply_integers(values.sizes().slice(1));
    const Type type = engine_type(values.scalar_type());
    at::Tensor out = cpu_backend().allocate(with_length(values, 0, count), values.scalar_type());
    try {
        cpu::run(
            cpu::ScatterJob{.sizes = {1, index.numel(), count, width},
                            .index = {index.const_data_ptr(), engine_type(index.scalar_type())},
                            .op = scatter_op_of(op).value_or(cpu::ScatterOp::sum),
                            .type = type,
                            .values = {values.const_data_ptr(), width},
                            .result = type,
                            .out = out.mutable_data_ptr(),
                            .empty = {}},
            cpu::kernels(), at::in_parallel_region() ? 1 : at::get_num_threads());
    } catch (const std::out_of_range&) {
        return {};
    }
    return out;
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
    const std::optional<cpu::ScatterOp> parsed = scatter_op_of(op);
    if (!parsed || !has_scatter_loops(values)) {
        return by_sorting();
    }
    BatchedRows rows(values, index, dim, values.size(dim), groups.expect_int(), function);
    const cpu::ScatterSizes& sizes = rows.sizes();
    const bool finds_rows = gives_positions(op);
    // With several batches, sorting would have to copy the values first.
    if (sizes.batches == 1 && !cpu::is_narrow(sizes.width)) {
        return by_sorting();
    }
    if (op == "mean") {
        check_float_type(values.scalar_type(), argument);
    }
    const at::ScalarType type = result_type(values, op, dtype);
    check_empty(empty, function, type);

    const auto [input, batch_stride] = rows.input();
    cpu::ScatterJob job{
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
                 cpu::bytes_per_group(job) * static_cast<double>(job.index.period));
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
    if (!has_scatter_loops(reduced)) {
        const at::Tensor ids = aligned_index(index, reduced, dim, rows, function);
        const OnDevice backend(ids.device());
        backend->check_ids(ids.flatten().contiguous(), groups, Argument{function, "index"}.label());
        return reduced.gather(dim, ids.to(reduced.device(), at::kLong).expand(shape)).contiguous();
    }
    BatchedRows batched(reduced, index, dim, rows.expect_int(), groups, function);
    at::Tensor out = cpu_backend().allocate(shape, reduced.options());
    const auto [input, batch_stride] = batched.input();
    const std::int64_t bytes = reduced.element_size();
    cpu::GatherJob job{.sizes = batched.sizes(),
                       .index = batched.index(),
                       .reduced = {input.data, input.stride * bytes},
                       .batch_stride = batch_stride * bytes,
                       .out = out.mutable_data_ptr()};
    job.sizes.width *= bytes;
    batched.run(job, out);
    return out;
}

} // namespace keyreduce::detail
