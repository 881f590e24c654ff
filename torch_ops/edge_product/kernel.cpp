// The kernel of the edge product. It chooses a view and a schedule, and hands a job to the back
// end.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/graph/schedule.hpp"
#include "torch_ops/graph/traversal.hpp"

namespace keyreduce::detail {
namespace {

/// Checks `operands`, and returns the heads and the width to which they broadcast.
Shape shape_of(at::TensorList operands, at::ScalarType type, at::Device device) {
    Shape shape{1, 1};
    for (std::size_t i = 0; i < operands.size(); ++i) {
        const Argument argument = Argument{"_edge_product", "operands"}[i];
        const at::Tensor& operand = operands[i];
        check_floats(operand, argument);
        TORCH_CHECK_TYPE(compute_type(operand.scalar_type()) == compute_type(type), argument,
                         " must go with ", type_name(type), ", got ",
                         type_name(operand.scalar_type()));
        TORCH_CHECK_VALUE(operand.device() == device, argument, " must be on ", device,
                          " like the graph, got ", operand.device());
        const auto joins = [&](std::int64_t& size, int dim) {
            size = size == 1 ? operand.size(dim) : size;
            return operand.size(dim) == size || operand.size(dim) == 1;
        };
        TORCH_CHECK_VALUE(operand.dim() == 3 && joins(shape.heads, 1) && joins(shape.width, 2),
                          argument, " must broadcast to [rows, heads, width], got ",
                          operand.sizes());
    }
    return shape;
}

/// Describes the node rows that `product` reads in scattered order when it follows `view`.
Gathered gathered_by(const EdgeProduct& product, Axis view, Shape shape) {
    Gathered result{.dot = product.aggregation == Aggregation::dot};
    const auto note = [&](const Message& message) {
        for (const auto& [tensor, axis] : message.operands) {
            const bool full = tensor.size(2) == shape.width;
            if (full && axis != view && (axis == Axis::src || axis == Axis::dst)) {
                result.columns = shape.size();
                result.element_bytes = tensor.element_size();
            }
            result.with_edge_rows = result.with_edge_rows || (full && axis == Axis::edge);
        }
    };
    note(product.message);
    if (product.arg_mask) {
        note(product.arg_mask->forward_message);
        result.element_bytes =
            std::max(result.element_bytes, product.arg_mask->extremum.tensor.element_size());
    }
    return result;
}

/// Turns tensors into the operands of a job, and keeps their converted copies alive.
class JobOperands {
public:
    /// With `widens`, the rows of nodes and types are converted to the type that is computed in.
    JobOperands(Traversal& traversal, std::int64_t width, bool widens)
        : traversal_(traversal), width_(width), widens_(widens) {}

    spmm::Operand operand(const Operand& given, bool is_scale = false) {
        const at::Tensor& tensor = given.tensor;
        const Argument argument{"_edge_product", "an operand"};
        check_row_count(tensor, argument, traversal_.graph().size(given.axis), "the graph");
        TORCH_CHECK_VALUE(!is_scale || tensor.size(2) == 1, argument,
                          " that is a scale must have a width of 1, got ", tensor.size(2));
        const bool scalar = is_scale || tensor.size(2) != width_;
        const at::ScalarType type = scalar || (widens_ && given.axis != Axis::edge)
                                        ? compute_type(tensor.scalar_type())
                                        : tensor.scalar_type();
        const Input input = matrix(tensor, type);
        return {.data = input.data,
                .row_stride = input.stride,
                .head_stride = tensor.size(1) == 1 ? 0 : tensor.size(2),
                .type = engine_type(type),
                .scalar = scalar,
                .ids = traversal_.ids(given.axis)};
    }

    spmm::Message message(const Message& given) {
        spmm::Message result;
        result.formula = given.formula;
        for (const Operand& one : given.operands) {
            result.operands[result.count++] = operand(one);
        }
        if (given.scale) {
            result.scale = operand(*given.scale, true);
            result.scaled = true;
        }
        return result;
    }

private:
    struct Converted {
        at::Tensor given;
        at::ScalarType type;
        Matrix matrix;
    };

    /// Returns `tensor` as a matrix of `type`. A tensor that serves as several operands is
    /// converted only once.
    Input matrix(const at::Tensor& tensor, at::ScalarType type) {
        for (const Converted& known : matrices_) {
            if (known.type == type && known.given.scalar_type() == tensor.scalar_type() &&
                known.given.const_data_ptr() == tensor.const_data_ptr() &&
                known.given.sizes() == tensor.sizes() &&
                known.given.strides() == tensor.strides()) {
                return known.matrix.input();
            }
        }
        Matrix made(as_type(tensor, type));
        matrices_.push_back({tensor, type, std::move(made)});
        return matrices_.back().matrix.input();
    }

    Traversal& traversal_;
    std::int64_t width_;
    bool widens_;
    c10::SmallVector<Converted, 4> matrices_;
};

/// Returns whether the full-width operands mix 16-bit and wider types. No fast loader reads such a
/// mix.
bool mixes_types(at::TensorList operands, std::int64_t width) {
    const auto has = [&](bool narrow) {
        return std::ranges::any_of(operands, [&](const at::Tensor& operand) {
            return operand.size(2) == width && (operand.element_size() == 2) == narrow;
        });
    };
    return has(true) && has(false);
}

} // namespace

SumAndDots traverse_edges(const EdgeProduct& product, const std::optional<Operand>& dot_operand) {
    const at::AutoDispatchBelowADInplaceOrView no_history;
    std::vector<at::Tensor> operands = operands_of(product);
    if (dot_operand) {
        operands.push_back(dot_operand->tensor);
    }
    const at::Device device = product.graph.device();
    const Shape shape = shape_of(operands, product.type, device);
    const bool dot = product.aggregation == Aggregation::dot;
    const Axis view = dot ? dot_view(product.graph) : product.target;
    const spmm::Schedule schedule =
        schedule_of(product.graph, view, gathered_by(product, view, shape));
    const at::ScalarType compute_dtype = compute_type(product.type);

    const OnDevice backend(device);
    const auto allocate = [&](Axis axis, std::int64_t width, at::ScalarType type) {
        return backend->allocate({product.graph.size(axis).expect_int(), shape.heads, width},
                                 operands[0].options().dtype(type));
    };
    SumAndDots result;
    result.out = allocate(product.target, dot ? 1 : shape.width,
                          dot && schedule.tile != 0 ? compute_dtype : product.type);
    check_floats(result.out, {"_edge_product", "the result"});
    if (shape.size() == 0) {
        result.out.zero_();
        return result;
    }

    Traversal traversal(product.graph, view, schedule.partitions, *backend);
    JobOperands to_job(traversal, shape.width,
                       view != Axis::edge && mixes_types(operands, shape.width));
    spmm::EdgeJob job;
    job.mapping = traversal.mapping();
    job.shape = shape;
    job.arithmetic = engine_type(compute_dtype);
    job.aggregation = product.aggregation;
    job.message = to_job.message(product.message);
    if (product.arg_mask) {
        job.masked = true;
        job.forward_message = to_job.message(product.arg_mask->forward_message);
        job.extremum = to_job.operand(product.arg_mask->extremum);
    }
    if (dot_operand) {
        result.dots = allocate(Axis::edge, 1, compute_dtype);
        job.fused_dot = {to_job.operand(*dot_operand), result.dots.mutable_data_ptr()};
    }
    job.out = result.out.mutable_data_ptr();
    job.out_stride = shape.heads * result.out.size(2);
    job.out_type = engine_type(result.out.scalar_type());
    job.out_ids = dot || dot_operand ? traversal.ids(Axis::edge) : spmm::RowIds{};
    job.empty = product.empty;
    job.schedule = schedule;
    job.partitioned = schedule.partitions > 1 ? traversal.ids(other_end(view)) : spmm::RowIds{};
    backend->run(job, device);
    result.out = as_type(result.out, product.type);
    return result;
}

} // namespace keyreduce::detail
