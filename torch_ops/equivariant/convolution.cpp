// The arguments of the primitive `_convolve`, and its registration.

#include "torch_ops/equivariant/convolution.hpp"

#include <algorithm>
#include <utility>

#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/dtypes.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/common/stored_format.hpp"
#include "torch_ops/equivariant/product_format.hpp"
#include "torch_ops/equivariant/results.hpp"

namespace keyreduce::detail {
namespace {

using tensor_product::Slot;
using tensor_product::slot_count;

std::vector<at::Tensor> convolve_kernel(at::TensorList graph, at::TensorList product,
                                        at::TensorList spline, at::TensorList operands,
                                        at::IntArrayRef terms, bool per_type,
                                        at::ScalarType weight_type) {
    return defined_among(run_convolution(
        Convolution::parse(graph, product, spline, operands, terms, per_type, weight_type)));
}

void check_spline(const Convolution& convolution) {
    const std::vector<at::Tensor>& spline = convolution.spline;
    const auto fits = [&](const at::Tensor& part, int dims, const c10::SymInt& last_size) {
        return holds_ids(part) && part.device() == convolution.graph.device() &&
               part.dim() == dims && same_size(part.sym_size(-1), last_size);
    };
    TORCH_CHECK_VALUE(spline.size() == 2 && !convolution.per_type &&
                          fits(spline[0], 2, product_widths(convolution.product)[Slot::weight]) &&
                          fits(spline[1], 1, convolution.graph.size(Axis::edge)) &&
                          spline[0].itemsize() == c10::elementSize(convolution.weight_type),
                      Argument{"_convolve", "spline"},
                      " must be the rows of a radial table, and a row per edge");
}

} // namespace

Slots Convolution::results() const {
    Slots all;
    for (const ConvolutionTerm& term : terms) {
        all |= term.differentiated;
    }
    return all;
}

std::array<c10::SymInt, 2> Convolution::shape(Slot slot) const {
    const std::array axes{Axis::src, Axis::edge, Axis::dst, per_type ? Axis::type : Axis::edge};
    const bool is_basis = slot == Slot::weight && !spline.empty();
    return {graph.size(axes.at(slot)),
            is_basis ? tensor_product::spline_order : product_widths(product).at(slot)};
}

at::ScalarType Convolution::type(Slot slot) const {
    return slot == Slot::weight ? weight_type : compute_type(weight_type);
}

std::vector<std::int64_t> Convolution::flat_terms() const {
    std::vector<std::int64_t> flat;
    for (const ConvolutionTerm& term : terms) {
        flat.insert(flat.end(), term.operands.begin(), term.operands.end());
        flat.push_back(static_cast<std::int64_t>(term.differentiated.to_ulong()));
    }
    return flat;
}

Convolution Convolution::parse(at::TensorList graph, at::TensorList product, at::TensorList spline,
                               at::TensorList operands, at::IntArrayRef terms, bool per_type,
                               at::ScalarType weight_type) {
    if (spline.size() == 1) { // See `differentiate`.
        spline = {};
    }
    constexpr std::string_view self = "_convolve";
    Convolution result{Graph::from_tensors(graph),
                       product.vec(),
                       spline.vec(),
                       operands.vec(),
                       {},
                       per_type,
                       weight_type};
    const at::Device device = result.graph.device();
    product_widths(product);
    TORCH_CHECK_VALUE(product[0].device() == device && (!per_type || result.graph.has(Axis::type)),
                      Argument{self, "graph"},
                      " must be on the device of the product, and have types for per_type");
    if (!spline.empty()) {
        check_spline(result);
    }
    TORCH_CHECK_VALUE(!terms.empty() && terms.size() % (slot_count + 1) == 0,
                      Argument{self, "terms"}, " must have five numbers for each term, got ",
                      terms);
    std::array<std::array<c10::SymInt, 2>, slot_count> shapes;
    for (int slot = 0; slot < slot_count; ++slot) {
        shapes.at(slot) = result.shape(static_cast<Slot>(slot));
    }
    check_float_type(weight_type, {self, "weight_type"});
    for (at::IntArrayRef rest = terms; !rest.empty(); rest = rest.slice(slot_count + 1)) {
        ConvolutionTerm term{{rest[0], rest[1], rest[2], rest[3]}, Slots(rest[slot_count])};
        for (int slot = 0; slot < slot_count; ++slot) {
            const std::int64_t position = term.operands.at(slot);
            TORCH_CHECK_VALUE(
                term.differentiated.any() &&
                    (term.reads(slot) ? position >= 0 && position < std::ssize(operands)
                                      : position == -1),
                Argument{self, "terms"}, " must name the operands that they read, got ", terms);
            if (position >= 0) {
                check_operand({operands[position], Argument{self, "operands"}[position]},
                              shapes.at(slot), result.type(static_cast<Slot>(slot)), device);
            }
        }
        result.terms.push_back(term);
    }
    return result;
}

TensorPerSlot differentiate(Convolution convolution) {
    std::vector<at::Tensor> operands;
    std::vector<std::int64_t> moved_to(convolution.operands.size(), -1);
    for (ConvolutionTerm& term : convolution.terms) {
        for (int slot = 0; slot < slot_count; ++slot) {
            std::int64_t& position = term.operands.at(slot);
            if (term.reads(slot) && moved_to[position] < 0) {
                moved_to[position] = std::ssize(operands);
                operands.push_back(convolution.operands[position]);
            }
            position = term.reads(slot) ? moved_to[position] : -1;
        }
    }
    // An AOTInductor package would pass an empty list on as None, which the schema refuses. So a
    // list of one tensor, which is never read, stands for no spline.
    const at::TensorList spline = convolution.spline.empty()
                                      ? at::TensorList(convolution.product).slice(0, 1)
                                      : at::TensorList(convolution.spline);
    return in_places(convolution.results(),
                     call_primitive<convolve_kernel>(
                         "reduce::_convolve", convolution.graph.tensors(), convolution.product,
                         spline, operands, convolution.flat_terms(), convolution.per_type,
                         convolution.weight_type));
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_primitive(
        library,
        "_convolve(Tensor[] graph, Tensor[] product, Tensor[] spline, Tensor[] operands,"
        " int[] terms, bool per_type, ScalarType weight_type) -> Tensor[]",
        convolve_kernel);
}

} // namespace keyreduce::detail
