#include "keyreduce/reductions.hpp"

#include <utility>

#include "torch_ops/checks.hpp"
#include "torch_ops/keyed.hpp"
#include "torch_ops/primitives.hpp"
#include "torch_ops/reduction_table.hpp"
#include "torch_ops/shapes.hpp"

namespace keyreduce {
namespace {

using detail::Argument;
using detail::check_keys_of;
using detail::Named;
using detail::reduce_block;

const detail::Reduction& checked_reduction(const Named& values, std::string_view op,
                                           const at::Scalar& empty) {
    const std::string_view function = values.argument.function;
    detail::check_values(values.tensor, values.argument);
    const detail::Reduction& reduction = detail::reduction_of(op, function, values.tensor);
    detail::check_empty(empty, function, detail::result_type(values.tensor, op));
    return reduction;
}

} // namespace

KeyedResult by_key(const at::Tensor& values, const at::Tensor& keys, at::IntArrayRef columns,
                   std::string_view op, at::TensorList gradients, at::TensorList gradient_keys) {
    constexpr std::string_view self = "by_key";
    TORCH_CHECK_VALUE(gradient_keys.size() == gradients.size(), Argument{self, "gradient_keys"},
                      " must have one table for each of the ", gradients.size(), " gradients, got ",
                      gradient_keys.size());
    return reduce_block({values, {self, "values"}}, {keys, {self, "keys"}}, columns,
                        {self, "columns"}, op, detail::named(gradients, {self, "gradients"}),
                        detail::named(gradient_keys, {self, "gradient_keys"}));
}

at::Tensor by_index(const at::Tensor& values, const at::Tensor& index, c10::SymInt num_groups,
                    std::string_view op, const at::Scalar& empty) {
    const Named data{values, {"by_index", "values"}};
    const detail::Reduction& reduction = checked_reduction(data, op, empty);
    const Argument argument{"by_index", "index"};
    const at::Tensor vector = detail::as_index(index, argument);
    check_keys_of({vector, argument}, data);
    const Argument count{"by_index", "num_groups"};
    detail::check_count(num_groups, count);
    detail::check_room(num_groups, count, vector,
                       values.is_cpu()
                           ? detail::product_of(values.sym_sizes().slice(1)) * values.element_size()
                           : 0);
    const auto mapping = detail::group_index(vector, std::move(num_groups),
                                             detail::may_be_compact(vector), argument.label());
    return reduction.reduce(values, mapping.to(values.device()), op, empty);
}

at::Tensor by_offsets(const at::Tensor& values, const at::Tensor& offsets, std::string_view op,
                      const at::Scalar& empty) {
    const detail::Reduction& reduction =
        checked_reduction({values, {"by_offsets", "values"}}, op, empty);
    const Argument argument{"by_offsets", "offsets"};
    const at::Tensor vector = detail::as_index(offsets, argument);
    detail::check_key_device(vector, argument, values, "values");
    const c10::SymInt rows = values.sym_size(0);
    const at::Tensor checked = detail::checked_offsets(vector, rows, argument.label());
    return reduction.reduce(
        values, detail::MappingTensors::from_offsets(checked.to(values.device()), rows), op, empty);
}

ReduceResult reduce(const at::Tensor& values, const at::Tensor& keys, std::int64_t dim,
                    const std::optional<at::Tensor>& positions_grad,
                    const std::optional<at::Tensor>& positions_grad_keys,
                    const std::optional<at::Tensor>& cell_grad,
                    const std::optional<at::Tensor>& cell_grad_keys) {
    constexpr std::string_view self = "reduce";
    std::vector<Named> gradients;
    std::vector<Named> gradient_keys;
    const auto add = [&](const Named& gradient, const Named& table) {
        const bool given = gradient.tensor.defined();
        TORCH_CHECK_VALUE(given == table.tensor.defined(), gradient.argument, " and ",
                          table.argument.name, " must be given together, got only ",
                          (given ? gradient : table).argument.name);
        if (given) {
            gradients.push_back(gradient);
            gradient_keys.push_back(table);
        }
        return given;
    };
    const at::Tensor none;
    const bool has_positions =
        add({positions_grad.value_or(none), {self, "positions_grad"}},
            {positions_grad_keys.value_or(none), {self, "positions_grad_keys"}});
    const bool has_cell = add({cell_grad.value_or(none), {self, "cell_grad"}},
                              {cell_grad_keys.value_or(none), {self, "cell_grad_keys"}});

    const KeyedResult sums = reduce_block({values, {self, "values"}}, {keys, {self, "keys"}}, dim,
                                          {self, "dim"}, "sum", gradients, gradient_keys);
    ReduceResult result{{sums.values, sums.keys}, {}, {}};
    if (has_positions) {
        result.positions_grad = {sums.gradients.front(), sums.gradient_keys.front()};
    }
    if (has_cell) {
        result.cell_grad = {sums.gradients.back(), sums.gradient_keys.back()};
    }
    return result;
}

} // namespace keyreduce
