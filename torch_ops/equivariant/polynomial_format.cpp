// Builds a polynomial, and reads its stored form.

#include "torch_ops/equivariant/polynomial_format.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include <ATen/ops/empty.h>

#include "keyreduce/equivariant.hpp"
#include "torch_ops/equivariant/stored_parts.hpp"

namespace keyreduce::detail {
namespace {

enum PolynomialPosition : std::uint8_t {
    in_components_position = 1,
    out_components_position,
    path_count_position,
    degree_position,
    monomials_position,
    offsets_position,
    terms_position,
};

/// Collects the coefficients of a polynomial. Those whose factors differ only in their order belong
/// to the same monomial, and are added up.
class PolynomialBuilder {
public:
    void add(const at::Tensor& given, const Argument& argument) {
        check_rows(given, argument);
        const std::int64_t degree = given.dim() - 2;
        TORCH_CHECK_VALUE(degree >= 1 && degree <= tensor_product::max_degree, argument,
                          " must have the shape [out components, in components (1 to ",
                          tensor_product::max_degree, " times), paths], got ", given.sizes());
        if (degree_ == 0) {
            outputs_ = given.size(0);
            inputs_ = given.size(1);
        }
        std::vector<std::int64_t> shape(given.dim(), inputs_);
        shape.front() = outputs_;
        shape.back() = given.size(-1);
        TORCH_CHECK_VALUE(given.sizes() == at::IntArrayRef(shape), argument,
                          " must have the shape ", at::IntArrayRef(shape),
                          ", with the same components throughout, got ", given.sizes());
        TORCH_CHECK_VALUE(
            std::max({inputs_, outputs_, paths_ + shape.back()}) <= tensor_product::max_width &&
                outputs_ * (paths_ + shape.back()) <= tensor_product::max_width,
            argument, " must not take the in components, or the paths times the out components, ",
            "past 2**24, got the shape ", given.sizes());
        const at::Tensor on_host = coefficients_on_host(given, argument);
        const double* const values = on_host.const_data_ptr<double>();
        for (std::int64_t flat = 0; flat < on_host.numel(); ++flat) {
            if (values[flat] != 0) {
                add_coefficient(values[flat], flat, degree, shape.back());
            }
        }
        paths_ += shape.back();
        degree_ = std::max(degree_, degree);
    }

    std::vector<at::Tensor> tensors(at::Device device) const {
        std::vector<tensor_product::Monomial> monomials{{0, 0}};
        std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> known;
        std::vector<std::int64_t> offsets((paths_ * outputs_) + 1);
        std::vector<tensor_product::PolynomialTerm> terms;
        for (const auto& [key, sum] : sums_) {
            // The antisymmetric part of the coefficients cancels, up to the rounding of this sum.
            if (std::abs(sum.value) <= 4 * std::numeric_limits<double>::epsilon() * sum.magnitude) {
                continue;
            }
            std::int64_t monomial = 0;
            for (const std::int64_t component : key.second) {
                const auto [found, is_new] =
                    known.try_emplace({monomial, component}, std::ssize(monomials));
                if (is_new) {
                    monomials.push_back({monomial, component});
                }
                monomial = found->second;
            }
            terms.push_back({monomial, constant_of(sum.value)});
            ++offsets[key.first + 1];
        }
        std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

        const at::Tensor like = at::empty({0}, at::TensorOptions(device).dtype(at::kLong));
        std::vector<at::Tensor> result{marker_of(polynomial_format, like)};
        for (const std::int64_t size : {inputs_, outputs_, paths_, degree_}) {
            result.push_back(like.new_empty({size, 0}));
        }
        result.push_back(tensor_of(monomials, like));
        result.push_back(tensor_of(offsets, like));
        result.push_back(tensor_of(terms, like));
        return result;
    }

private:
    struct Sum {
        double value = 0;
        double magnitude = 0;
    };

    /// Takes the element `flat` of a tensor `[outputs, inputs (degree times), paths]`.
    void add_coefficient(double value, std::int64_t flat, std::int64_t degree, std::int64_t paths) {
        std::vector<std::int64_t> factors(degree);
        std::int64_t rest = flat / paths;
        for (std::int64_t& factor : factors) {
            factor = rest % inputs_;
            rest /= inputs_;
        }
        std::ranges::sort(factors);
        Sum& sum = sums_[{((paths_ + (flat % paths)) * outputs_) + rest, std::move(factors)}];
        sum = {sum.value + value, sum.magnitude + std::abs(value)};
    }

    std::int64_t inputs_ = 0;
    std::int64_t outputs_ = 0;
    std::int64_t paths_ = 0;
    std::int64_t degree_ = 0;
    /// The key is `path * outputs + k`, and the sorted factors.
    std::map<std::pair<std::int64_t, std::vector<std::int64_t>>, Sum> sums_;
};

} // namespace

PolynomialSizes polynomial_sizes(at::TensorList tensors) {
    const StoredParts stored(tensors, polynomial_format, terms_position + 1);
    PolynomialSizes sizes;
    sizes.in_components = stored.size(in_components_position, tensor_product::max_width);
    sizes.out_components = stored.size(out_components_position, tensor_product::max_width);
    sizes.paths = stored.size(path_count_position, tensor_product::max_width);
    sizes.degree = stored.size(degree_position, tensor_product::max_degree);
    stored.rows<tensor_product::Monomial>(monomials_position);
    stored.require(same_size(stored.rows<std::int64_t>(offsets_position).sym_size(0),
                             (sizes.paths * sizes.out_components) + 1),
                   offsets_position);
    stored.rows<tensor_product::PolynomialTerm>(terms_position);
    return sizes;
}

tensor_product::PolynomialCoefficients polynomial_coefficients(at::TensorList tensors) {
    return {tensors[in_components_position].size(0),
            tensors[out_components_position].size(0),
            tensors[path_count_position].size(0),
            list_of<tensor_product::Monomial>(tensors[monomials_position]),
            list_of<std::int64_t>(tensors[offsets_position]),
            list_of<tensor_product::PolynomialTerm>(tensors[terms_position])};
}

} // namespace keyreduce::detail

namespace keyreduce::equivariant {

Polynomial::Polynomial(at::TensorList coefficients) {
    constexpr detail::Argument argument{detail::polynomial_format.class_name, "coefficients"};
    TORCH_CHECK_VALUE(!coefficients.empty(), argument, " must hold a tensor, got an empty list");
    detail::PolynomialBuilder builder;
    for (std::size_t index = 0; index < coefficients.size(); ++index) {
        builder.add(coefficients[index], argument[index]);
    }
    tensors_ = builder.tensors(coefficients[0].device());
}

Polynomial Polynomial::from_tensors(at::TensorList tensors) {
    detail::polynomial_sizes(tensors);
    Polynomial result;
    result.tensors_ = tensors.vec();
    return result;
}

Polynomial Polynomial::to(at::Device device, bool non_blocking) const {
    return from_tensors(detail::moved_to(tensors_, device, non_blocking));
}

} // namespace keyreduce::equivariant
