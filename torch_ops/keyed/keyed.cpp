#include "torch_ops/keyed/keyed.hpp"

#include <algorithm>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/edge_product/edge_product.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {
namespace {

/// Reduces a gradient block by the chain rule: `out[j] = Σ weights[value_row[i]] * gradient[i]`,
/// summed over the gradient rows i that merge into the reduced gradient row j.
///
/// That is an edge product. Each gradient row is an edge of `graph`, from its row of the values to
/// its reduced gradient row. The directions of the gradient are the heads.
at::Tensor weighted_sum(const at::Tensor& gradient, std::int64_t value_dims,
                        const at::Tensor& weights, bool zero_weight_masks, const Graph& graph) {
    const auto shape = gradient.sym_sizes();
    const std::size_t first_property = shape.size() - (value_dims - 1);
    const c10::SymInt heads = product_of(shape.slice(1, first_property - 1));
    const c10::SymInt width = product_of(shape.slice(first_property));
    EdgeProduct product{.graph = graph, .type = gradient.scalar_type()};
    if (!zero_weight_masks && is_one(weights.sym_size(2))) {
        product.message.operands = {
            {gradient.reshape_symint({shape[0], 1, heads * width}), Axis::edge}};
        product.message.scale = {weights, Axis::src};
    } else {
        product.message.formula = zero_weight_masks ? Formula::masked_mul : Formula::mul;
        product.message.operands = {{gradient.reshape_symint({shape[0], heads, width}), Axis::edge},
                                    {weights, Axis::src}};
    }
    return with_trailing(edge_product(product), shape.slice(1));
}

/// Calls `Backend::group_together`, if the call is eager and the tables share a device.
std::vector<Grouping> group_together(const at::Tensor& table, at::IntArrayRef columns,
                                     at::TensorList gradient_tables) {
    const auto is_beside = [&](const at::Tensor& other) {
        return other.device() == table.device();
    };
    if (gradient_tables.empty() || !std::ranges::all_of(gradient_tables, is_beside) ||
        !is_untransformed(table, gradient_tables)) {
        return {};
    }
    return OnDevice(table.device())->group_together(table, columns, gradient_tables);
}

} // namespace

std::vector<Named> named(at::TensorList tensors, const Argument& argument) {
    std::vector<Named> result;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        result.push_back({tensors[i], argument[i]});
    }
    return result;
}

std::vector<at::Tensor> BlockGrouping::gradient_keys() const {
    std::vector<at::Tensor> result;
    for (const Grouping& gradient : gradients) {
        result.push_back(gradient.keys);
    }
    return result;
}

BlockGrouping group_block(const Named& keys, at::IntArrayRef columns,
                          const Argument& columns_argument, const std::vector<Named>& gradient_keys,
                          bool weighted) {
    const at::Tensor table = as_key_table(keys.tensor, keys.argument);
    const auto chosen = as_columns(columns, columns_argument, table);
    std::vector<at::Tensor> gradient_tables;
    BlockGrouping result;
    for (const auto& [tensor, argument] : gradient_keys) {
        gradient_tables.push_back(as_key_table(tensor, argument));
    }
    if (const auto all = group_together(table, chosen, gradient_tables); !all.empty()) {
        result.values = all.front();
        result.gradients.assign(all.begin() + 1, all.end());
    } else {
        // Gradient keys are remapped through the inverse, which a compact mapping lacks. The
        // mapping of the values may therefore be compact only if there are no gradient blocks.
        result.values = group(table, chosen, gradient_keys.empty() && may_be_compact(table));
        for (std::size_t i = 0; i < gradient_tables.size(); ++i) {
            result.gradients.push_back(
                group_gradient(gradient_tables[i], result.values.mapping.inverse,
                               may_be_compact(gradient_tables[i]),
                               gradient_keys[i].argument.label() + "[:, 0], the row index,"));
        }
    }
    if (weighted) {
        for (const at::Tensor& gradient_table : gradient_tables) {
            result.value_rows.push_back(
                gradient_table.select(1, 0).clone(at::MemoryFormat::Contiguous));
        }
    }
    return result;
}

BlockValues::BlockValues(const Named& values, std::string_view op,
                         const std::vector<Named>& gradients, ResultType dtype)
    : dtype_(dtype) {
    check_values(values.tensor, values.argument);
    std::vector<Named> all{values};
    for (const Named& gradient : gradients) {
        check_gradient(gradient.tensor, gradient.argument, values.tensor);
        all.push_back(gradient);
    }
    gradients_ = of_one_type(all);
    for (at::Tensor& tensor : gradients_) {
        tensor = converted_for({tensor, values.argument}, op, dtype);
    }
    reduction_ = &reduction_of(op, values.argument.function, gradients_.front());
    TORCH_CHECK_VALUE(gradients.empty() || !gives_positions(op), gradients[0].argument,
                      " must not be given for '", op, "', whose row numbers have no derivative");
    if (dtype && weighted() && !gradients.empty()) {
        // The edge product that weights the gradient rows cannot widen float32 as it reads, so all
        // tensors are converted first.
        for (at::Tensor& tensor : gradients_) {
            tensor = as_type(tensor, *dtype);
        }
    }
    values_ = gradients_.front();
    gradients_.erase(gradients_.begin());
    TORCH_CHECK_TYPE(!weighted() || gradients.empty() || values_.is_floating_point(),
                     gradients[0].argument, " must have a floating-point type for '", op,
                     "', since its derivative weights the rows, got ",
                     type_name(values_.scalar_type()));
}

at::Tensor BlockValues::weights(const MappingTensors& mapping) const {
    const at::Tensor made = reduction_->weights(values_, mapping, reduction_->name);
    return with_trailing(made, {1, product_of(made.sym_sizes().slice(1))});
}

PlanResult BlockValues::reduce(const BlockGrouping& grouping, const at::Scalar& empty) const {
    const at::Device device = values_.device();
    const MappingTensors mapping = grouping.values.mapping.to(device);
    PlanResult result{reduce_as(*reduction_, values_, mapping, empty, dtype_), {}};
    const at::Tensor by_row = weighted() && !gradients_.empty() ? weights(mapping) : at::Tensor();
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
        const MappingTensors merged = grouping.gradients[i].mapping.to(device);
        if (by_row.defined()) {
            const Graph graph =
                Graph::from_mapping(merged, grouping.value_rows[i].to(device), values_.sym_size(0));
            result.gradients.push_back(weighted_sum(gradients_[i], values_.dim(), by_row,
                                                    reduction_->zero_weight_masks, graph));
        } else {
            result.gradients.push_back(
                reduce_as(unweighted_sum(), gradients_[i], merged, 0, dtype_));
        }
    }
    return result;
}

void check_keys_of(const Named& keys, const Named& data) {
    check_rows(keys.tensor, keys.argument);
    const std::string owner = data.argument.bare();
    check_row_count(keys.tensor, keys.argument, data.tensor.sym_size(0), owner);
    check_key_device(keys.tensor, keys.argument, data.tensor, owner);
}

KeyedResult reduce_block(const Named& values, const Named& keys, at::IntArrayRef columns,
                         const Argument& columns_argument, std::string_view op,
                         const std::vector<Named>& gradients,
                         const std::vector<Named>& gradient_keys, ResultType dtype) {
    const BlockValues block(values, op, gradients, dtype);
    check_keys_of(keys, values);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        check_keys_of(gradient_keys[i], gradients[i]);
    }
    const auto grouping =
        group_block(keys, columns, columns_argument, gradient_keys, block.weighted());
    PlanResult reduced = block.reduce(grouping);
    return {std::move(reduced.values), grouping.values.keys, std::move(reduced.gradients),
            grouping.gradient_keys()};
}

} // namespace keyreduce::detail
