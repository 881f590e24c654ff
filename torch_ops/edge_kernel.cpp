// The primitive that runs the engine over the edges of a graph.

#include <utility>
#include <vector>

#include "torch_ops/backend.hpp"
#include "torch_ops/checks.hpp"
#include "torch_ops/edge_product.hpp"
#include "torch_ops/engine_views.hpp"
#include "torch_ops/kernels.hpp"

namespace keyreduce::detail::kernels {
namespace {

/// The heads and the width to which `operands` broadcast.
Shape shape_of(at::TensorList operands, at::ScalarType type, at::Device device) {
    Shape shape{1, 1};
    for (std::size_t i = 0; i < operands.size(); ++i) {
        const Argument argument = Argument{"_edge_product", "operands"}[i];
        const at::Tensor& operand = operands[i];
        check_floats(operand, argument);
        TORCH_CHECK_TYPE(arithmetic_type(operand.scalar_type()) == arithmetic_type(type), argument,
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

/// One pass over the edges. It turns tensors into the parts of a job, and keeps them alive.
class Sweep {
public:
    /// Goes through the edges in the order of `view`, or for `Axis::edge` in the caller's.
    Sweep(Graph graph, Axis view, std::int64_t width, const Backend& backend)
        : graph_(std::move(graph)), view_(view), width_(width),
          mapping_{graph_.size(Axis::edge).expect_int(), 1} {
        graph_.derive(derived(view));
        if (view != Axis::edge) {
            const at::Tensor offsets = kept(as_type(graph_.offsets(view), at::kLong));
            backend.check_offsets(offsets, mapping_.rows, "keyreduce: the stored offsets");
            mapping_.groups = offsets.numel() - 1;
            mapping_.offsets = offsets.const_data_ptr<std::int64_t>();
        }
    }

    const Mapping& mapping() const { return mapping_; }

    spmm::RowIds ids(Axis axis) {
        using Kind = spmm::RowIds::Kind;
        const std::int64_t rows = graph_.size(axis).expect_int();
        if (axis == Axis::edge && (view_ == Axis::edge || graph_.compact(view_))) {
            return {Kind::entry, nullptr, rows};
        }
        if (axis == view_) {
            return {Kind::group, nullptr, rows};
        }
        const at::Tensor vector =
            kept(view_ == Axis::edge
                     ? graph_.ids(axis)
                     : (axis == Axis::edge ? graph_.order(view_) : graph_.ids_in(view_, axis)));
        return {vector.scalar_type() == at::kInt ? Kind::int32 : Kind::int64,
                vector.const_data_ptr(), rows};
    }

    spmm::Operand operand(const Operand& given, bool is_scale = false) {
        const at::Tensor& tensor = given.tensor;
        const Argument argument{"_edge_product", "an operand"};
        check_row_count(tensor, argument, graph_.size(given.axis), "the graph");
        TORCH_CHECK_VALUE(!is_scale || tensor.size(2) == 1, argument,
                          " that is a scale must have a width of 1, got ", tensor.size(2));
        const bool scalar = is_scale || tensor.size(2) != width_;
        const at::ScalarType type =
            scalar ? arithmetic_type(tensor.scalar_type()) : tensor.scalar_type();
        const Input input = matrices_.emplace_back(as_type(tensor, type)).input();
        return {.data = input.data,
                .row_stride = input.stride,
                .head_stride = tensor.size(1) == 1 ? 0 : tensor.size(2),
                .type = engine_type(type),
                .scalar = scalar,
                .ids = ids(given.axis)};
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
    at::Tensor kept(const at::Tensor& vector) { return vectors_.emplace_back(vector.contiguous()); }

    Graph graph_;
    Axis view_;
    std::int64_t width_;
    Mapping mapping_;
    std::vector<at::Tensor> vectors_;
    std::vector<Matrix> matrices_;
};

} // namespace

at::Tensor edge_product(at::TensorList graph, at::TensorList operands, at::IntArrayRef roles,
                        at::IntArrayRef axes, std::string_view formula, std::string_view gather,
                        std::int64_t target, std::string_view entrant_formula, at::ScalarType type,
                        double empty, bool shares_ties) {
    const EdgeProduct product = parse_product(graph, operands, roles, axes, formula, gather, target,
                                              entrant_formula, type, empty, shares_ties);
    const at::Device device = product.graph.device();
    const Shape shape = shape_of(operands, type, device);
    const bool dot = product.gather == Gather::dot;
    const OnDevice backend(device);
    at::Tensor out = backend->allocate(
        {product.graph.size(product.target).expect_int(), shape.heads, dot ? 1 : shape.width},
        operands[0].options().dtype(type));
    check_floats(out, {"_edge_product", "the result"});
    if (shape.size() == 0) {
        return out.zero_();
    }

    // A dot goes by destination, so that the row of each stays in the nearest cache.
    Sweep sweep(product.graph, dot ? Axis::dst : product.target, shape.width, *backend);
    spmm::EdgeJob job;
    job.mapping = sweep.mapping();
    job.shape = shape;
    job.arithmetic = engine_type(arithmetic_type(type));
    job.gather = product.gather;
    job.message = sweep.message(product.message);
    if (product.contest) {
        job.contested = true;
        job.entrant = sweep.message(product.contest->entrant);
        job.best = sweep.operand(product.contest->best);
    }
    job.out = out.mutable_data_ptr();
    job.out_stride = shape.heads * out.size(2);
    job.out_type = engine_type(type);
    job.out_ids = dot ? sweep.ids(Axis::edge) : spmm::RowIds{};
    job.empty = empty;
    backend->run(job, device);
    return out;
}

} // namespace keyreduce::detail::kernels
