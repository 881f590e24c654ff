// The primitive `_contract`: its arguments, its kernel and its registration.

#include "torch_ops/equivariant/contraction.hpp"

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/dtypes.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/equivariant/polynomial_format.hpp"
#include "torch_ops/equivariant/results.hpp"
#include "torch_ops/equivariant/stored_parts.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {
namespace {

/// Describes a tensor `[rows, channels, components]`, or with `channel_dim = 2` its transpose.
tensor_product::ChannelArray array_of(const at::Tensor& tensor, int channel_dim = 1) {
    if (!tensor.defined()) {
        return {};
    }
    return {const_cast<void*>(tensor.const_data_ptr()), tensor.stride(0),
            tensor.stride(channel_dim), tensor.stride(3 - channel_dim)};
}

/// Requires that the results of `call` fit in the memory.
void check_contraction_memory(const Contraction& call, const tensor_product::ContractionJob& job) {
    const at::Tensor& features = call.values[Contraction::features];
    const std::array components{job.polynomial.in_components, job.polynomial.paths,
                                job.polynomial.out_components};
    double elements = 0;
    for (std::size_t variable = 0; variable < components.size(); ++variable) {
        if (call.differentiated[variable]) {
            elements += static_cast<double>(components.at(variable));
        }
    }
    check_memory(job.nodes, {"equivariant.contract", "the number of nodes"}, features,
                 elements * static_cast<double>(job.channels) *
                     static_cast<double>(features.element_size()));
}

std::vector<at::Tensor> contract_kernel(at::TensorList polynomial, const at::Tensor& species,
                                        at::TensorList operands, std::int64_t differentiated) {
    const Contraction call = Contraction::parse(polynomial, species, operands, differentiated);
    const auto& [features, weights, cotangent] = call.values;
    const OnDevice backend(features.device());
    const std::vector<at::Tensor> stored = dense(polynomial);
    const at::Tensor ids = species.contiguous();
    constexpr std::string_view label = "keyreduce.equivariant.contract: species";
    backend->check_ids(ids, weights.size(0), label);

    tensor_product::ContractionJob job;
    job.polynomial = polynomial_coefficients(stored);
    job.type = engine_type(features.scalar_type());
    job.nodes = features.size(0);
    job.channels = features.size(1);
    job.species = row_ids(ids, weights.size(0));
    const bool is_zero =
        job.polynomial.in_components == 0 || job.polynomial.terms.size == 0 ||
        polynomial_sizes(polynomial).degree < static_cast<std::int64_t>(call.directions.size());
    check_contraction_memory(call, job);
    const auto allocate = [&](Contraction::Variable variable, std::int64_t second,
                              std::int64_t third) {
        if (!call.differentiated[variable]) {
            return at::Tensor();
        }
        const at::Tensor result = backend->allocate({job.nodes, second, third}, features.options());
        return is_zero ? result.zero_() : result;
    };
    Contraction::PerVariable results{
        allocate(Contraction::features, job.channels, job.polynomial.in_components),
        allocate(Contraction::weights, job.polynomial.paths, job.channels),
        allocate(Contraction::cotangent, job.channels, job.polynomial.out_components)};
    at::Tensor& grad_weights = results[Contraction::weights];
    if (!is_zero) {
        job.features = array_of(features);
        job.weights = array_of(weights, 2);
        job.cotangent = array_of(cotangent);
        for (const at::Tensor& direction : call.directions) {
            job.directions[job.direction_count++] = array_of(direction);
        }
        job.grad_features = array_of(results[Contraction::features]);
        job.grad_weights = array_of(grad_weights, 2);
        job.grad_cotangent = array_of(results[Contraction::cotangent]);
        backend->run(job, features.device());
    }
    if (grad_weights.defined()) {
        grad_weights = segment_reduce(grad_weights, group_index(ids, weights.size(0), true, label));
    }
    return defined_among(results);
}

} // namespace

std::vector<at::Tensor> Contraction::operands() const {
    std::vector<at::Tensor> all(values.begin(), values.end() - (reads_cotangent() ? 0 : 1));
    all.insert(all.end(), directions.begin(), directions.end());
    return all;
}

Contraction Contraction::parse(at::TensorList polynomial, const at::Tensor& species,
                               at::TensorList operands, std::int64_t differentiated) {
    constexpr Argument argument{"_contract", "operands"};
    const PolynomialSizes sizes = polynomial_sizes(polynomial);
    Contraction result{polynomial.vec(), species, {}, {}, Variables(differentiated)};
    const std::size_t count = variable_count - (result.reads_cotangent() ? 0 : 1);
    TORCH_CHECK_VALUE(result.differentiated.any() && operands.size() >= count &&
                          operands[features].defined() && operands[features].dim() == 3 &&
                          operands[weights].defined() && operands[weights].dim() == 3,
                      argument, " must be the features, the weights and what the derivatives read");
    const at::Tensor& x = operands[features];
    const at::Device device = polynomial[0].device();
    for (std::size_t index = 0; index < operands.size(); ++index) {
        const bool is_cotangent = index == cotangent && index < count;
        std::array shape{x.sym_size(0), x.sym_size(1),
                         is_cotangent ? sizes.out_components : sizes.in_components};
        if (index == weights) {
            shape = {operands[weights].sym_size(0), sizes.paths, x.sym_size(1)};
        }
        check_operand({operands[index], argument[index]}, shape, compute_type(x.scalar_type()),
                      device);
        (index < count ? result.values.at(index) : result.directions.emplace_back()) =
            operands[index];
    }
    TORCH_CHECK_VALUE(is_id_vector(species) && same_size(species.sym_size(0), x.sym_size(0)) &&
                          species.device() == device,
                      Argument{argument.function, "species"}, " must hold an id per node, on ",
                      device);
    return result;
}

Contraction::PerVariable differentiate(const Contraction& contraction) {
    return in_places(contraction.differentiated,
                     call_primitive<contract_kernel>(
                         "reduce::_contract", contraction.polynomial, contraction.species,
                         contraction.operands(),
                         static_cast<std::int64_t>(contraction.differentiated.to_ulong())));
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_primitive(library,
                     "_contract(Tensor[] polynomial, Tensor species, Tensor[] operands,"
                     " int differentiated) -> Tensor[]",
                     contract_kernel);
}

} // namespace keyreduce::detail
