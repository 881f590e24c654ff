// The stored form of a radial table, and the primitive that evaluates its basis functions.

#include "torch_ops/equivariant/radial_table.hpp"

#include <algorithm>
#include <array>
#include <iomanip>
#include <limits>

#include <ATen/ops/searchsorted.h>

#include "keyreduce/equivariant.hpp"
#include "spmm/tensor_product/jobs.hpp"
#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/autograd_node.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/equivariant/stored_parts.hpp"

namespace keyreduce::detail {
namespace {

using tensor_product::spline_order;
using BasisAndIntervals = std::tuple<at::Tensor, at::Tensor>;

constexpr Argument distances_argument{"equivariant.convolve_radial", "distances"};

/// The derivative of order n of t^p is this factor, p · (p − 1) ⋯ (p − n + 1), times t^(p − n).
double falling_factorial(std::int64_t power, std::int64_t order) {
    double factor = 1;
    for (std::int64_t step = 0; step < order; ++step) {
        factor *= static_cast<double>(power - step);
    }
    return factor;
}

/// The CPU takes one pass, in float64. `rounded` holds the knots as the distances' type has them.
BasisAndIntervals evaluate_on_host(const at::Tensor& knots, const at::Tensor& rounded,
                                   const at::Tensor& basis, const at::Tensor& distances,
                                   std::int64_t order) {
    const std::int64_t count = knots.size(0) - 1;
    const OnDevice backend(distances.device());
    const at::Tensor values =
        backend->allocate({distances.size(0), spline_order}, distances.options());
    const at::Tensor intervals =
        backend->allocate({distances.size(0)}, distances.options().dtype(at::kLong));
    const auto* const starts = knots.const_data_ptr<double>();
    const auto* const bounds = rounded.const_data_ptr<double>();
    const auto* const polynomials = basis.const_data_ptr<double>();
    const auto* const given = distances.const_data_ptr<double>();
    auto* const results = values.mutable_data_ptr<double>();
    auto* const found = intervals.mutable_data_ptr<std::int64_t>();
    std::array<double, spline_order> factors{};
    for (std::int64_t power = order; power < spline_order; ++power) {
        factors.at(power) = falling_factorial(power, order);
    }
    const std::int64_t edges = distances.size(0);
    for (std::int64_t e = 0; e < edges; ++e) {
        const double distance = given[e];
        TORCH_CHECK_VALUE(distance >= bounds[0] && distance <= bounds[count], distances_argument,
                          " must lie in the table's range [", starts[0], ", ", starts[count],
                          "], got ", std::setprecision(std::numeric_limits<float>::max_digits10),
                          distance, " at position ", e);
    }
    // Each step of the bisection goes through all distances, so that their loads overlap. It stays
    // in bounds even if the knots of a damaged table are not sorted.
    std::fill_n(found, edges, 0);
    for (std::int64_t left = count; left > 1; left -= left / 2) {
        for (std::int64_t e = 0; e < edges; ++e) {
            found[e] += (left / 2) * static_cast<int>(bounds[found[e] + (left / 2)] <= given[e]);
        }
    }
    for (std::int64_t e = 0; e < edges; ++e) {
        const std::int64_t interval = found[e];
        const double offset = given[e] - starts[interval];
        const double* const own = polynomials + (interval * spline_order * spline_order);
        std::array<double, spline_order> sums{};
        for (std::int64_t power = spline_order - 1; power >= order; --power) {
            for (int m = 0; m < spline_order; ++m) {
                sums.at(m) =
                    (sums.at(m) * offset) + (factors.at(power) * own[(power * spline_order) + m]);
            }
        }
        std::ranges::copy(sums, results + (e * spline_order));
    }
    return {values, intervals};
}

/// The same in torch's operators. A distance out of range raises an assertion on the device.
BasisAndIntervals evaluate_on_device(const at::Tensor& knots, const at::Tensor& rounded,
                                     const at::Tensor& basis, const at::Tensor& distances,
                                     std::int64_t order) {
    const std::int64_t count = knots.size(0) - 1;
    const at::Tensor outside =
        distances.ge(rounded[0]).logical_and_(distances.le(rounded[-1])).logical_not_();
    const at::Tensor intervals = at::searchsorted(rounded.slice(0, 1, count), distances,
                                                  /*out_int32=*/false, /*right=*/true)
                                     .masked_fill_(outside, -1);
    OnDevice(distances.device())->check_ids(intervals, count, distances_argument.label());
    const at::Tensor offsets = distances.sub(knots.index_select(0, intervals)).unsqueeze(1);
    const at::Tensor polynomials = basis.index_select(0, intervals);
    const at::Tensor values = offsets.new_zeros({distances.size(0), spline_order});
    for (std::int64_t power = spline_order - 1; power >= order; --power) {
        values.mul_(offsets).add_(polynomials.select(1, power), falling_factorial(power, order));
    }
    return {values, intervals};
}

/// Finds the interval of each distance, and evaluates its basis functions by Horner's rule.
BasisAndIntervals spline_basis_kernel(const at::Tensor& knots, const at::Tensor& basis,
                                      const at::Tensor& distances, std::int64_t order) {
    check_floats(distances, {"_spline_basis", "distances"});
    TORCH_CHECK_VALUE(
        is_id_vector(knots) && knots.scalar_type() == at::kLong && knots.size(0) > 1 &&
            basis.defined() && basis.scalar_type() == at::kLong &&
            basis.sizes() == at::IntArrayRef({knots.size(0) - 1, spline_order, spline_order}) &&
            distances.dim() == 1 && order >= 0 && knots.device() == distances.device() &&
            basis.device() == distances.device(),
        "keyreduce._spline_basis: the arguments must be parts of a radial table, and a "
        "vector of distances, on one device");
    // A distance takes itself, its interval and two copies of its basis values, in 8 bytes each.
    check_memory(distances.size(0), distances_argument, distances, 8 * (2 + (2 * spline_order)));
    const at::Tensor positions = knots.contiguous().view(at::kDouble);
    // The ends are compared in the type of the distances, so `high` itself is always in range.
    const at::Tensor rounded = positions.to(distances.scalar_type()).to(at::kDouble);
    const bool on_host = OnDevice(distances.device())->runs_on_host();
    const auto evaluate = on_host ? evaluate_on_host : evaluate_on_device;
    const auto [values, intervals] =
        evaluate(positions, rounded, basis.contiguous().view(at::kDouble),
                 distances.to(at::kDouble).contiguous(), order);
    return {values.to(distances.scalar_type()), intervals};
}

BasisAndIntervals call_spline_basis(const at::Tensor& knots, const at::Tensor& basis,
                                    const at::Tensor& distances, std::int64_t order) {
    return call_primitive<spline_basis_kernel>("reduce::_spline_basis", knots, basis, distances,
                                               order);
}

/// Returns the order of the next derivative. All are 0 from `spline_order` on, so it stops there.
std::int64_t next_order(std::int64_t order) {
    return std::min<std::int64_t>(order, spline_order - 1) + 1;
}

/// The gradient of a distance is Σ_m grad[m] · B[m]′(distance).
autograd::Tensors spline_basis_backward(const autograd::BackwardCall& call) {
    const auto& stored = call.context.stored;
    const at::Tensor slopes = std::get<0>(call_spline_basis(stored[0], stored[1], call.saved[0],
                                                            next_order(call.context.numbers[0])));
    return {slopes.mul(call.grad).sum(1)};
}

BasisAndIntervals differentiable_spline_basis(const at::Tensor& knots, const at::Tensor& basis,
                                              const at::Tensor& distances, std::int64_t order) {
    using namespace autograd;
    BasisAndIntervals result =
        below_autograd([&] { return call_spline_basis(knots, basis, distances, order); });
    const at::Tensor& values = std::get<0>(result);
    record("SplineBasisBackward", values, distances, distances, spline_basis_backward,
           {.stored = {knots, basis}, .numbers = {order}});
    if (const at::Tensor tangent = tangent_of(distances); tangent.defined()) {
        const at::Tensor slopes =
            std::get<0>(call_spline_basis(knots, basis, primal_of(distances), next_order(order)));
        set_tangent(values, slopes.mul(tangent.unsqueeze(1)));
    }
    return result;
}

/// Makes the stored form from float64 tensors. `rows` has a dimension of types if `is_typed`.
std::vector<at::Tensor> store_radial_table(const at::Tensor& knots, const at::Tensor& basis,
                                           const at::Tensor& rows, bool is_typed) {
    check_memory(rows.numel(), {"equivariant.RadialTable", "the number of coefficients"}, rows,
                 sizeof(double) + sizeof(float));
    const auto bits = [](const at::Tensor& values, at::ScalarType type, at::ScalarType integer) {
        return values.detach()
            .to(type, false, /*copy=*/true, at::MemoryFormat::Contiguous)
            .view(integer);
    };
    const at::Tensor like = bits(knots, at::kDouble, at::kLong);
    std::vector<at::Tensor> tensors{marker_of(radial_table_format, like),
                                    like.new_empty({is_typed ? 1 : 0, 0}),
                                    like,
                                    bits(basis, at::kDouble, at::kLong),
                                    bits(rows, at::kDouble, at::kLong),
                                    bits(rows, at::kFloat, at::kInt)};
    StoredRadialTable::load(tensors);
    return tensors;
}

} // namespace

StoredRadialTable StoredRadialTable::load(at::TensorList tensors) {
    enum Position : std::uint8_t { typed = 1, knots_at, basis_at, float64_at, float32_at };
    const StoredParts stored(tensors, radial_table_format, float32_at + 1);
    StoredRadialTable table{stored.size(typed, 1) == 1, stored.part(knots_at, 1),
                            stored.part(basis_at, 3), stored.part(float64_at, 3),
                            stored.part(float32_at, 3, at::kInt)};
    const auto has_shape = [](const at::Tensor& tensor, c10::SymIntArrayRef shape) {
        return std::ranges::equal(tensor.sym_sizes(), shape, same_size);
    };
    const c10::SymInt intervals = table.knots.sym_size(0) - 1;
    const at::Tensor& rows = table.float64_rows;
    stored.require(intervals > 0 && has_shape(table.basis, {intervals, spline_order, spline_order}),
                   basis_at);
    stored.require(has_shape(rows, {table.is_typed ? rows.sym_size(0) : 1,
                                    intervals + (spline_order - 1), rows.sym_size(2)}),
                   float64_at);
    stored.require(has_shape(table.float32_rows, rows.sym_sizes()), float32_at);
    return table;
}

BasisAndIntervals spline_basis(const StoredRadialTable& table, const at::Tensor& distances) {
    return call_spline_basis(table.knots, table.basis, distances, 0);
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_primitive(library,
                     "_spline_basis(Tensor knots, Tensor basis, Tensor distances, int order)"
                     " -> (Tensor, Tensor)",
                     spline_basis_kernel);
    define_composite(
        library,
        "_radial_table(Tensor knots, Tensor basis, Tensor rows, bool is_typed) -> Tensor[]",
        store_radial_table);
}

TORCH_LIBRARY_IMPL(reduce, Autograd, library) {
    library.impl("_spline_basis", differentiable_spline_basis);
}

} // namespace keyreduce::detail

namespace keyreduce::equivariant {

RadialTable RadialTable::from_tensors(at::TensorList tensors) {
    detail::StoredRadialTable::load(tensors);
    return RadialTable(tensors.vec());
}

RadialTable RadialTable::to(at::Device device, bool non_blocking) const {
    return RadialTable(detail::moved_to(tensors_, device, non_blocking));
}

} // namespace keyreduce::equivariant
