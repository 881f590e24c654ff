#pragma once

// The job behind the symmetric contraction and all of its derivatives, and its arithmetic on the
// packs of any back end. For one node and one channel, those are derivatives of the polynomial
//
//   F(x, W, g) = Σ_p Σ_k W[p] · g[k] · Σ_t c[p, k, t] · monomial_t(x).
//
// The contraction is ∂F/∂g. With the gradient of its result in the place of g, the gradients of its
// inputs are ∂F/∂x and ∂F/∂W. F is linear in W and g, but not in x. So a job can also name
// directions v_1 … v_n, and then takes the same three derivatives of ∂ⁿF/∂xⁿ [v_1, …, v_n].

#include <cstdint>

#include "reduce/arithmetic.hpp"
#include "reduce/types.hpp"
#include "spmm/jobs.hpp"
#include "spmm/tensor_product/coefficients.hpp"

namespace keyreduce::detail::tensor_product {

/// The highest degree of a polynomial. More directions than its degree give zero.
inline constexpr int max_degree = 8;

/// Monomial 0 is the constant 1. Every other one is an earlier monomial times a component of x.
struct Monomial {
    std::int64_t parent;
    std::int64_t component;
};

/// A coefficient c[p, k, t] that is not zero.
struct PolynomialTerm {
    std::int64_t monomial;
    Constant value;
};

struct PolynomialCoefficients {
    /// The sizes of x, g and W.
    std::int64_t in_components = 0;
    std::int64_t out_components = 0;
    std::int64_t paths = 0;
    /// Entry 0 stands for the constant, and is not read.
    List<Monomial> monomials;
    /// `paths * out_components + 1` values: where the terms of each pair (p, k) start.
    List<std::int64_t> offsets;
    List<PolynomialTerm> terms;
};

/// Returns whether the kernels may trust `polynomial`. `first` and `step` are as for
/// `Coefficients`.
KEYREDUCE_INLINE bool is_valid(const PolynomialCoefficients& polynomial, std::int64_t first = 0,
                               std::int64_t step = 1) {
    bool valid = polynomial.monomials.size > 0;
    for (std::int64_t t = first + 1; t < polynomial.monomials.size; t += step) {
        valid = valid && is_between(polynomial.monomials[t].parent, 0, t - 1) &&
                is_between(polynomial.monomials[t].component, 0, polynomial.in_components - 1);
    }
    for (std::int64_t index = first; index < polynomial.offsets.size; index += step) {
        const std::int64_t least = index + 1 == polynomial.offsets.size
                                       ? polynomial.terms.size
                                       : (index == 0 ? 0 : polynomial.offsets[index - 1]);
        valid = valid && is_between(polynomial.offsets[index], least,
                                    index == 0 ? 0 : polynomial.terms.size);
    }
    for (std::int64_t index = first; index < polynomial.terms.size; index += step) {
        valid = valid && polynomial.monomials.holds(polynomial.terms[index].monomial);
    }
    return valid;
}

/// An array `[rows, channels, components]` with any strides, or null.
struct ChannelArray {
    void* data = nullptr;
    std::int64_t row_stride = 0;
    std::int64_t channel_stride = 0;
    std::int64_t component_stride = 0;

    template <class T>
    KEYREDUCE_INLINE T* at(std::int64_t row, std::int64_t channel, std::int64_t component) const {
        return static_cast<T*>(data) + (row * row_stride) + (channel * channel_stride) +
               (component * component_stride);
    }
};

struct ContractionJob {
    PolynomialCoefficients polynomial;
    /// float32 or float64, for all arrays.
    Type type = Type::float32;
    std::int64_t nodes = 0;
    std::int64_t channels = 0;
    /// The row of `weights` for each node.
    spmm::RowIds species;

    /// x, W and g. The components of W are the paths. W or g may be null if the derivative by it is
    /// the only one taken.
    ChannelArray features;
    ChannelArray weights;
    ChannelArray cotangent;
    ChannelArray directions[max_degree];
    int direction_count = 0;

    /// The derivatives, each with one row per node, or null.
    ChannelArray grad_features;
    ChannelArray grad_weights;
    ChannelArray grad_cotangent;
};

/// Where the values of one node and channel lie in scratch memory, counted in packs.
///
/// A monomial has one *part* for each subset S of the directions: its derivative along those in S.
/// Part 0 is its value. The adjoint of a part is the derivative of the result by that part.
struct ContractionScratch {
    /// The packs of x and of the directions come first, and these follow in order.
    std::int64_t grad_features;
    std::int64_t cotangent;
    std::int64_t grad_cotangent;
    std::int64_t parts;
    std::int64_t adjoints;
    std::int64_t size;

    KEYREDUCE_INLINE explicit ContractionScratch(const ContractionJob& job)
        : grad_features((job.direction_count + 1) * job.polynomial.in_components),
          cotangent(grad_features + job.polynomial.in_components),
          grad_cotangent(cotangent + job.polynomial.out_components),
          parts(grad_cotangent + job.polynomial.out_components),
          adjoints(parts + (job.polynomial.monomials.size << job.direction_count)),
          size(adjoints + (job.grad_features.data != nullptr ? adjoints - parts : 0)) {}
};

/// Runs a job for one node and one pack of channels. `Lanes` gives access to memory, through
///
///   load(array, row, component), store(array, row, component, pack)   those channels of an array
///   get(index), set(index, pack)                                      a pack of scratch memory
///
/// `known_count` is the number of directions, or -1. A constant removes the loops over parts. A GPU
/// unrolls no loop that stores, since its loads could not overlap anyway.
template <class Pack, class Lanes, int known_count> class Contraction {
public:
    KEYREDUCE_INLINE Contraction(const ContractionJob& job, const Lanes& lanes)
        : job_(job), polynomial_(job.polynomial), at_(job), lanes_(lanes) {}

    KEYREDUCE_INLINE void run(std::int64_t node, std::int64_t species) const {
        const bool grad_features = job_.grad_features.data != nullptr;
        load(job_.features, node, polynomial_.in_components, 0);
        for (int d = 0; d < directions(); ++d) {
            load(job_.directions[d], node, polynomial_.in_components, direction(d, 0));
        }
        load(job_.cotangent, node, polynomial_.out_components, at_.cotangent);
        clear(at_.grad_cotangent, polynomial_.out_components);
        clear(at_.grad_features, polynomial_.in_components);
        clear(at_.adjoints, at_.size - at_.adjoints);
        multiply_monomials();
        for (std::int64_t path = 0; path < polynomial_.paths; ++path) {
            add_path(path, node, species);
        }
        if (grad_features) {
            propagate_adjoints();
        }
        store(job_.grad_features, node, polynomial_.in_components, at_.grad_features);
        store(job_.grad_cotangent, node, polynomial_.out_components, at_.grad_cotangent);
    }

private:
    using Value = typename Pack::Value;

    KEYREDUCE_INLINE int directions() const {
        return known_count < 0 ? job_.direction_count : known_count;
    }

    KEYREDUCE_INLINE int part_count() const { return 1 << directions(); }

    KEYREDUCE_INLINE std::int64_t direction(int d, std::int64_t component) const {
        return ((d + 1) * polynomial_.in_components) + component;
    }

    KEYREDUCE_INLINE void add(std::int64_t index, const Pack& a, const Pack& b) const {
        lanes_.set(index, a.fma(b, lanes_.get(index)));
    }

    KEYREDUCE_INLINE void clear(std::int64_t first, std::int64_t count) const {
        KEYREDUCE_UNROLL(1)
        for (std::int64_t index = first; index < first + count; ++index) {
            lanes_.set(index, Pack::all(0));
        }
    }

    KEYREDUCE_INLINE void load(const ChannelArray& array, std::int64_t row, std::int64_t components,
                               std::int64_t first) const {
        KEYREDUCE_UNROLL(1)
        for (std::int64_t i = 0; array.data != nullptr && i < components; ++i) {
            lanes_.set(first + i, lanes_.load(array, row, i));
        }
    }

    KEYREDUCE_INLINE void store(const ChannelArray& array, std::int64_t row,
                                std::int64_t components, std::int64_t first) const {
        KEYREDUCE_UNROLL(1)
        for (std::int64_t i = 0; array.data != nullptr && i < components; ++i) {
            lanes_.store(array, row, i, lanes_.get(first + i));
        }
    }

    /// The product rule, for t = parent · x[i]:
    ///   t[S] = parent[S] · x[i] + Σ_{d ∈ S} parent[S − d] · v_d[i]
    KEYREDUCE_INLINE void multiply_monomials() const {
        clear(at_.parts, part_count());
        lanes_.set(at_.parts, Pack::all(1));
        KEYREDUCE_UNROLL(1)
        for (std::int64_t t = 1; t < polynomial_.monomials.size; ++t) {
            const Monomial monomial = polynomial_.monomials[t];
            const std::int64_t parent = at_.parts + (monomial.parent * part_count());
            for (int subset = 0; subset < part_count(); ++subset) {
                Pack part = lanes_.get(parent + subset) * lanes_.get(monomial.component);
                for (int d = 0; d < directions(); ++d) {
                    if ((subset >> d & 1) != 0) {
                        part = lanes_.get(parent + subset - (1 << d))
                                   .fma(lanes_.get(direction(d, monomial.component)), part);
                    }
                }
                lanes_.set(at_.parts + (t * part_count()) + subset, part);
            }
        }
    }

    /// With s = Σ_t c[p, k, t] · t[all directions]:  dg[k] += W[p] · s,  dW[p] += g[k] · s,  and
    /// the adjoint of t[all directions] gains W[p] · g[k] · c[p, k, t].
    KEYREDUCE_INLINE void add_path(std::int64_t path, std::int64_t node,
                                   std::int64_t species) const {
        const bool grad_weights = job_.grad_weights.data != nullptr;
        const bool grad_cotangent = job_.grad_cotangent.data != nullptr;
        const auto last_part = [&](const PolynomialTerm& term) {
            return ((term.monomial + 1) * part_count()) - 1;
        };
        Pack weight =
            job_.weights.data != nullptr ? lanes_.load(job_.weights, species, path) : Pack::all(0);
        Pack grad_weight = Pack::all(0);
        for (std::int64_t k = 0; k < polynomial_.out_components; ++k) {
            const std::int64_t* const range =
                &polynomial_.offsets[(path * polynomial_.out_components) + k];
            const PolynomialTerm* const first = polynomial_.terms.data + range[0];
            const PolynomialTerm* const end = polynomial_.terms.data + range[1];
            if (first != end && (grad_weights || grad_cotangent)) {
                Pack sum = Pack::all(0);
                KEYREDUCE_UNROLL(4)
                for (const PolynomialTerm* one = first; one != end; ++one) {
                    sum = lanes_.get(at_.parts + last_part(*one))
                              .fma(Pack::all(one->value.template as<Value>()), sum);
                }
                if (grad_cotangent) {
                    add(at_.grad_cotangent + k, weight, sum);
                }
                if (grad_weights) {
                    grad_weight = lanes_.get(at_.cotangent + k).fma(sum, grad_weight);
                }
            }
            if (first != end && job_.grad_features.data != nullptr) {
                Pack factor = weight * lanes_.get(at_.cotangent + k);
                KEYREDUCE_UNROLL(1)
                for (const PolynomialTerm* one = first; one != end; ++one) {
                    add(at_.adjoints + last_part(*one), factor,
                        Pack::all(one->value.template as<Value>()));
                }
            }
        }
        if (grad_weights) {
            lanes_.store(job_.grad_weights, node, path, grad_weight);
        }
    }

    /// The transpose of `multiply_monomials`, from the last monomial to the first.
    KEYREDUCE_INLINE void propagate_adjoints() const {
        KEYREDUCE_UNROLL(1)
        for (std::int64_t t = polynomial_.monomials.size - 1; t > 0; --t) {
            const Monomial monomial = polynomial_.monomials[t];
            const std::int64_t parent = monomial.parent * part_count();
            for (int subset = 0; subset < part_count(); ++subset) {
                Pack adjoint = lanes_.get(at_.adjoints + (t * part_count()) + subset);
                add(at_.grad_features + monomial.component, adjoint,
                    lanes_.get(at_.parts + parent + subset));
                add(at_.adjoints + parent + subset, adjoint, lanes_.get(monomial.component));
                for (int d = 0; d < directions(); ++d) {
                    if ((subset >> d & 1) != 0) {
                        add(at_.adjoints + parent + subset - (1 << d), adjoint,
                            lanes_.get(direction(d, monomial.component)));
                    }
                }
            }
        }
    }

    const ContractionJob& job_;
    PolynomialCoefficients polynomial_;
    ContractionScratch at_;
    Lanes lanes_;
};

/// Runs `job` for one node and the channels of `lanes`. Energies and forces take no direction, and
/// training on forces takes one, so those two cases are compiled by themselves.
template <class Pack, class Lanes>
KEYREDUCE_INLINE void contract_channels(const ContractionJob& job, const Lanes& lanes,
                                        std::int64_t node, std::int64_t species) {
    if (job.direction_count == 0) {
        Contraction<Pack, Lanes, 0>(job, lanes).run(node, species);
    } else if (job.direction_count == 1) {
        Contraction<Pack, Lanes, 1>(job, lanes).run(node, species);
    } else {
        Contraction<Pack, Lanes, -1>(job, lanes).run(node, species);
    }
}

} // namespace keyreduce::detail::tensor_product
