// The stored form of a radial table, and the primitive that evaluates its basis functions.

#include "torch_ops/equivariant/radial_table.hpp"

#include <algorithm>
#include <iomanip>
#include <limits>

#include "keyreduce/equivariant.hpp"
#include "spmm/tensor_product/spline_basis.hpp"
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

void check_in_range(const tensor_product::SplineBasisJob& job) {
    for (std::int64_t e = 0; e < job.edges; ++e) {
        TORCH_CHECK_VALUE(job.covers(job.distances[e]), distances_argument,
                          " must lie in the table's range [", job.knots[0], ", ",
                          job.knots[job.intervals], "], got ",
                          std::setprecision(std::numeric_limits<float>::max_digits10),
                          job.distances[e], " at position ", e);
    }
}

/// Finds the interval of each distance, and evaluates its basis functions in float64.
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
    const at::Tensor polynomials = basis.contiguous().view(at::kDouble);
    const at::Tensor given = distances.to(at::kDouble).contiguous();
    const OnDevice backend(distances.device());
    const at::Tensor values = backend->allocate({given.size(0), spline_order}, given.options());
    const at::Tensor intervals = backend->allocate({given.size(0)}, knots.options());
    const tensor_product::SplineBasisJob job{.intervals = knots.size(0) - 1,
                                             .knots = positions.const_data_ptr<double>(),
                                             .bounds = rounded.const_data_ptr<double>(),
                                             .polynomials = polynomials.const_data_ptr<double>(),
                                             .order = order,
                                             .edges = given.size(0),
                                             .distances = given.const_data_ptr<double>(),
                                             .found = intervals.mutable_data_ptr<std::int64_t>(),
                                             .values = values.mutable_data_ptr<double>()};
    if (backend->runs_on_host()) {
        check_in_range(job);
    }
    backend->run(job, distances.device());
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
