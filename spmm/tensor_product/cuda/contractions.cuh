#pragma once

// The two kernels of the contraction. In both, a thread takes one channel of one node.

#include <cstdint>

#include "reduce/cuda/launch.cuh"
#include "spmm/tensor_product/contraction.hpp"
#include "spmm/tensor_product/cuda/operands.cuh"

namespace keyreduce::detail::tensor_product {

/// Multiplies out each term by itself, for a job with no direction or with one.
///
/// That takes more products than keeping the monomials does, of which there can be hundreds. But a
/// thread then holds only x, the direction and dx, which fit in shared memory.
template <class T, int directions> struct TermByTerm {
    /// The numbers that a thread may hold. In float64 they fill the 48 KB that a block can have.
    static constexpr int capacity = 48;

    ContractionJob job;
    cuda::WarpCount layout;

    static bool can_run(const ContractionJob& job) {
        return job.direction_count == directions &&
               job.polynomial.in_components * per_component <= capacity;
    }

    __device__ void run(std::int64_t warp, int lane) const {
        const std::int64_t item = (warp * cuda::warp_threads) + lane;
        if (item >= job.nodes * job.channels) {
            return;
        }
        const std::int64_t node = item / job.channels;
        const Place place{node, item % job.channels,
                          ids_at(job.species, cuda::Positions<1>{{node}})[0]};
        const auto components = static_cast<int>(job.polynomial.in_components);
        KEYREDUCE_UNROLL(4)
        for (int i = 0; i < components; ++i) {
            held(i, value_at) = *job.features.at<T>(node, place.channel, i);
            held(i, gradient_at) = 0;
            if constexpr (directions > 0) {
                held(i, direction_at) = *job.directions[0].at<T>(node, place.channel, i);
            }
        }
        KEYREDUCE_UNROLL(1)
        for (std::int64_t k = 0; k < job.polynomial.out_components; ++k) {
            add_component(place, k);
        }
        KEYREDUCE_UNROLL(1)
        for (int i = 0; job.grad_features.data != nullptr && i < components; ++i) {
            *job.grad_features.at<T>(node, place.channel, i) = held(i, gradient_at);
        }
    }

private:
    /// Where the numbers of one component of x lie.
    static constexpr int gradient_at = 0;
    static constexpr int value_at = 1;
    static constexpr int direction_at = 2;
    static constexpr int per_component = 2 + directions;

    struct Place {
        std::int64_t node;
        std::int64_t channel;
        std::int64_t species;
    };

    /// A number, and its derivative along the direction if there is one.
    struct Dual {
        T value;
        T slope;

        __device__ Dual operator*(const Dual& other) const {
            return {value * other.value,
                    directions > 0 ? std::fma(value, other.slope, slope * other.value) : 0};
        }

        /// Returns the part whose derivatives the job asks for.
        __device__ T last() const { return directions > 0 ? slope : value; }
    };

    __device__ static T& held(int component, int which) {
        __shared__ T numbers[capacity][cuda::block_threads];
        return numbers[(component * per_component) + which][threadIdx.x];
    }

    __device__ static T value_or_zero(const ChannelArray& array, std::int64_t row,
                                      std::int64_t channel, std::int64_t component) {
        return array.data != nullptr ? *array.at<T>(row, channel, component) : 0;
    }

    /// With s = Σ_t c[p, k, t] · t for each path p:  dg[k] = Σ_p W[p] · s,  and  dW[p] += g[k] · s.
    __device__ void add_component(const Place& place, std::int64_t k) const {
        const PolynomialCoefficients& polynomial = job.polynomial;
        const auto [node, channel, species] = place;
        const T cotangent = value_or_zero(job.cotangent, node, channel, k);
        T total = 0;
        KEYREDUCE_UNROLL(1)
        for (std::int64_t path = 0; path < polynomial.paths; ++path) {
            const std::int64_t* const range =
                &polynomial.offsets[(path * polynomial.out_components) + k];
            const PolynomialTerm* one = polynomial.terms.data + range[0];
            const PolynomialTerm* const end = polynomial.terms.data + range[1];
            const bool has_terms = one != end;
            T grad_weight = 0;
            if (has_terms) {
                const T weight = value_or_zero(job.weights, species, channel, path);
                const T scale = weight * cotangent;
                T sum = 0;
                KEYREDUCE_UNROLL(1)
                for (; one != end; ++one) {
                    const T coefficient = one->value.as<T>();
                    const Dual term = multiply_out<0>(one->monomial, {scale * coefficient, 0});
                    sum = std::fma(coefficient, term.last(), sum);
                }
                total = std::fma(weight, sum, total);
                grad_weight = cotangent * sum;
            }
            if (job.grad_weights.data != nullptr && (k == 0 || has_terms)) {
                T& result = *job.grad_weights.at<T>(node, channel, path);
                result = k == 0 ? grad_weight : result + grad_weight;
            }
        }
        if (job.grad_cotangent.data != nullptr) {
            *job.grad_cotangent.at<T>(node, channel, k) = total;
        }
    }

    /// Returns a `monomial`, and adds its gradient times the `others` factors of its term to dx.
    /// The term has had `depth` factors before, and the job has checked that it has no more than
    /// `max_degree` in all.
    template <int depth>
    __device__ Dual multiply_out(std::int64_t monomial, const Dual& others) const {
        if constexpr (depth < max_degree) {
            if (monomial != 0) {
                const std::int64_t parent = job.polynomial.monomials[monomial].parent;
                const auto i = static_cast<int>(job.polynomial.monomials[monomial].component);
                const Dual factor{held(i, value_at), directions > 0 ? held(i, direction_at) : 0};
                const Dual rest = multiply_out<depth + 1>(parent, others * factor);
                if (job.grad_features.data != nullptr) {
                    held(i, gradient_at) += (others * rest).last();
                }
                return rest * factor;
            }
        }
        return {1, 0};
    }
};

/// Runs any job as the CPU does, with all its monomials in global scratch memory. That memory is
/// limited, so a thread takes one channel after another.
template <class T> struct WithMonomials {
    ContractionJob job;
    T* scratch;
    cuda::WarpCount layout;

    __device__ void run(std::int64_t warp, int lane) const {
        T* const own = scratch + (warp * cuda::warp_threads * ContractionScratch(job).size) + lane;
        for (std::int64_t item = (warp * cuda::warp_threads) + lane;
             item < job.nodes * job.channels; item += layout.warps * cuda::warp_threads) {
            const std::int64_t node = item / job.channels;
            Contraction<P, OneChannel, -1>(job, {own, item % job.channels})
                .run(node, ids_at(job.species, cuda::Positions<1>{{node}})[0]);
        }
    }

private:
    using P = cuda::Pack<T, 1>;

    /// The scratch memory of a warp's threads is interleaved.
    struct OneChannel {
        T* scratch;
        std::int64_t channel;

        KEYREDUCE_INLINE P get(std::int64_t index) const {
            return P::load(scratch, index * cuda::warp_threads);
        }
        KEYREDUCE_INLINE void set(std::int64_t index, const P& pack) const {
            pack.store(scratch, index * cuda::warp_threads);
        }
        KEYREDUCE_INLINE P load(const ChannelArray& array, std::int64_t row,
                                std::int64_t component) const {
            return P::load(array.at<T>(row, channel, component), 0);
        }
        KEYREDUCE_INLINE void store(const ChannelArray& array, std::int64_t row,
                                    std::int64_t component, const P& pack) const {
            pack.store(array.at<T>(row, channel, component), 0);
        }
    };
};

} // namespace keyreduce::detail::tensor_product
