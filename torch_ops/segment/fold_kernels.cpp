// The kernels of the primitives that run folds, which reduce/folds/fold.hpp describes.

#include <algorithm>

#include <ATen/ops/ones.h>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/segment/kernels.hpp"
#include "torch_ops/segment/reduction_table.hpp"

namespace keyreduce::detail::kernels {
namespace {

/// Checks values against a mapping, and keeps alive what a job over them points to.
class FoldCall {
public:
    FoldCall(const Named& values, const MappingTensors& mapping)
        : values_(values), backend_(values.tensor.device()) {
        TORCH_CHECK_VALUE(mapping.well_formed(/*allows_int32=*/true) &&
                              mapping.offsets.device() == values.tensor.device(),
                          "keyreduce: a mapping must be int64 offsets, order and inverse on ",
                          values.tensor.device(), ", as a plan holds them");
        dense_ = {mapping.offsets.contiguous(), mapping.order.contiguous(),
                  mapping.inverse.contiguous()};
        rows_.mapping = {dense_.order.size(0), dense_.offsets.size(0) - 1,
                         dense_.offsets.const_data_ptr<std::int64_t>()};
        backend_->check_offsets(dense_.offsets, rows_.mapping.rows,
                                "keyreduce: the stored offsets");
        check_row_count(values.tensor, values.argument, rows_.mapping.rows, "the mapping");
        if (!dense_.compact()) {
            rows_.order = id_array(dense_.order);
            rows_.inverse = id_array(dense_.inverse);
        }
        rows_.type = engine_type(values.tensor.scalar_type());
        rows_.values = matrices_.emplace_back(values.tensor).input();
        rows_.width = matrices_.front().width();
    }

    const GroupedRows& rows() const { return rows_; }

    at::Tensor per_group(at::ScalarType type) const { return allocate(rows_.mapping.groups, type); }
    at::Tensor per_row(at::ScalarType type) const { return allocate(rows_.mapping.rows, type); }

    /// Checks that `grad` is like the values, but with `count` rows, and describes it for a job.
    Input gradient(const at::Tensor& grad, std::int64_t count) {
        const auto& [values, argument] = values_;
        check_floats(grad, {argument.function, "grad"});
        TORCH_CHECK_VALUE(grad.options().type_equal(values.options()) &&
                              grad.device() == values.device() &&
                              grad.sizes().equals(with_rows(values, count)),
                          Argument{argument.function, "grad"},
                          " must have the type, the device and the shape of the result");
        return matrices_.emplace_back(grad).input();
    }

    void run(const FoldJob& job) const { backend_->run(job, values_.tensor.device()); }

    /// Runs a job whose result has one row for each row of the values. Without rows, nothing bounds
    /// the width, so the job must not walk the columns of the empty groups.
    void run_per_row(const FoldJob& job) const {
        if (rows_.mapping.rows > 0) {
            run(job);
        }
    }

private:
    at::Tensor allocate(std::int64_t count, at::ScalarType type) const {
        return backend_->allocate(with_rows(values_.tensor, count),
                                  values_.tensor.options().dtype(type));
    }

    Named values_;
    OnDevice backend_;
    MappingTensors dense_;
    c10::SmallVector<Matrix, 2> matrices_;
    GroupedRows rows_;
};

/// Stores the row weights of logsumexp or prod in a tensor of `type`, times `grad` if it is given.
at::Tensor weights_times(const FoldCall& call, std::string_view op, at::ScalarType type,
                         Input grad) {
    at::Tensor out = call.per_row(type);
    if (op == "prod") {
        call.run_per_row(
            ProductWeightsJob{call.rows(), out.mutable_data_ptr(), engine_type(type), grad});
    } else {
        call.run_per_row(SoftmaxJob{.rows = call.rows(),
                                    .out = out.mutable_data_ptr(),
                                    .out_type = engine_type(type),
                                    .grad = grad});
    }
    return out;
}

/// Returns the position of each of `ops` in the arrays of a statistics job.
std::vector<int> statistics_of(std::string_view ops, const Named& values) {
    std::vector<int> result;
    for (const std::string_view op : split_ops(ops)) {
        const int position =
            static_cast<int>(engine_op(op, values.argument.function, values.tensor));
        TORCH_CHECK_VALUE(std::ranges::count(result, position) == 0,
                          Argument{values.argument.function, "ops"},
                          " must not repeat an op, got '", ops, "'");
        result.push_back(position);
    }
    return result;
}

} // namespace

at::Tensor fold_reduce(const Named& input, const MappingTensors& mapping, std::string_view op,
                       const at::Scalar& empty) {
    const at::ScalarType type = result_type(input.tensor, op);
    const FoldCall call(input, mapping);
    at::Tensor out = call.per_group(type);
    if (gives_positions(op)) {
        call.run(PositionJob{call.rows(), op == "argmin", out.mutable_data_ptr<std::int64_t>()});
        return out;
    }
    check_empty(empty, input.argument.function, type);
    if (op == "prod") {
        call.run(ProductJob{call.rows(),
                            out.mutable_data_ptr(),
                            {empty.toDouble(), type == at::kLong ? empty.toLong() : 0}});
    } else if (op != "logsumexp") {
        StatisticsJob job{.rows = call.rows(), .empty = empty.toDouble()};
        job.out[statistics_of(op, input).front()] = out.mutable_data_ptr();
        call.run(job);
    } else {
        call.run(SoftmaxJob{.rows = call.rows(),
                            .result = SoftmaxJob::Result::logsumexp,
                            .out = out.mutable_data_ptr(),
                            .out_type = engine_type(type),
                            .empty = empty.toDouble()});
    }
    return out;
}

at::Tensor row_weights(const at::Tensor& values, const at::Tensor& offsets, const at::Tensor& order,
                       const at::Tensor& inverse, std::string_view op) {
    const Argument argument{"_row_weights", "values"};
    check_floats(values, argument);
    const FoldCall call({values, argument}, {offsets, order, inverse});
    const at::ScalarType type = compute_type(values.scalar_type());
    if (op == "logsumexp" || op == "prod") {
        return weights_times(call, op, type, {});
    }
    const Op parsed = engine_op(op, argument.function, values);
    TORCH_CHECK_VALUE(parsed != Op::sum && parsed != Op::mean, Argument{argument.function, "op"},
                      " must be one whose weights depend on the values, got '", op, "'");
    at::Tensor out = call.per_row(type);
    if (out.numel() > 0) {
        // The weights are the gradient for an incoming gradient of 1, which all groups share.
        const at::Tensor ones = at::ones({call.rows().width}, values.options());
        StatisticsGradientJob job{
            .rows = call.rows(), .out = out.mutable_data_ptr(), .out_type = engine_type(type)};
        job.grads[static_cast<int>(parsed)] = {ones.const_data_ptr(), /*stride=*/0};
        call.run(job);
    }
    return out;
}

std::vector<at::Tensor> statistics(const at::Tensor& values, const at::Tensor& offsets,
                                   const at::Tensor& order, const at::Tensor& inverse,
                                   std::string_view ops, const at::Scalar& empty) {
    const Named input{values, {"_statistics", "values"}};
    check_floats(values, input.argument);
    check_empty(empty, input.argument.function, values.scalar_type());
    const FoldCall call(input, {offsets, order, inverse});
    StatisticsJob job{.rows = call.rows(), .empty = empty.toDouble()};
    std::vector<at::Tensor> results;
    for (const int op : statistics_of(ops, input)) {
        job.out[op] = results.emplace_back(call.per_group(values.scalar_type())).mutable_data_ptr();
    }
    call.run(job);
    return results;
}

at::Tensor reduction_gradient(const at::Tensor& values, at::TensorList grads,
                              const at::Tensor& offsets, const at::Tensor& order,
                              const at::Tensor& inverse, std::string_view ops) {
    const Named input{values, {"_reduction_gradient", "values"}};
    check_floats(values, input.argument);
    TORCH_CHECK_VALUE(grads.size() == split_ops(ops).size(),
                      Argument{input.argument.function, "grads"},
                      " must have one tensor for each of the ops '", ops, "', got ", grads.size());
    FoldCall call(input, {offsets, order, inverse});
    const std::int64_t groups = call.rows().mapping.groups;
    if (ops == "logsumexp" || ops == "prod") {
        return weights_times(call, ops, values.scalar_type(), call.gradient(grads[0], groups));
    }
    at::Tensor out = call.per_row(values.scalar_type());
    StatisticsGradientJob job{.rows = call.rows(), .out = out.mutable_data_ptr()};
    const auto* grad = grads.begin();
    for (const int op : statistics_of(ops, input)) {
        job.grads[op] = call.gradient(*grad++, groups);
    }
    call.run_per_row(job);
    return out;
}

at::Tensor segment_softmax(const at::Tensor& values, const at::Tensor& offsets,
                           const at::Tensor& order, const at::Tensor& inverse, bool log) {
    const Named input{values, {"_segment_softmax", "values"}};
    check_floats(values, input.argument);
    const FoldCall call(input, {offsets, order, inverse});
    at::Tensor out = call.per_row(values.scalar_type());
    using Result = SoftmaxJob::Result;
    call.run_per_row(SoftmaxJob{.rows = call.rows(),
                                .result = log ? Result::log_softmax : Result::softmax,
                                .out = out.mutable_data_ptr(),
                                .out_type = call.rows().type});
    return out;
}

at::Tensor softmax_gradient(const at::Tensor& result, const at::Tensor& grad,
                            const at::Tensor& offsets, const at::Tensor& order,
                            const at::Tensor& inverse, bool log) {
    const Named input{result, {"_softmax_gradient", "result"}};
    check_floats(result, input.argument);
    FoldCall call(input, {offsets, order, inverse});
    at::Tensor out = call.per_row(result.scalar_type());
    call.run_per_row(SoftmaxGradientJob{call.rows(), call.gradient(grad, result.size(0)), log,
                                        out.mutable_data_ptr()});
    return out;
}

} // namespace keyreduce::detail::kernels
