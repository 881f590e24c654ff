#include "spmm/tensor_product/cuda/kernels.hpp"

#include <algorithm>
#include <cassert>
#include <span>

#include "reduce/cuda/checks.cuh"
#include "spmm/tensor_product/cuda/contractions.cuh"
#include "spmm/tensor_product/cuda/edge_dots.cuh"
#include "spmm/tensor_product/cuda/node_sums.cuh"

namespace keyreduce::detail::cuda {
namespace {

using namespace tensor_product;

__device__ void require_valid(const spmm::RowIds& ids, std::int64_t count) {
    if (ids.kind == spmm::RowIds::Kind::int32) {
        require_in_range(static_cast<const std::int32_t*>(ids.data), count, ids.rows);
    } else if (ids.kind == spmm::RowIds::Kind::int64) {
        require_in_range(static_cast<const std::int64_t*>(ids.data), count, ids.rows);
    }
}

__device__ void require_valid(const Neighbours& neighbours) {
    const Mapping& mapping = neighbours.mapping;
    if (mapping.offsets != nullptr) {
        require_ascending(mapping.offsets, mapping.groups, mapping.rows);
    }
    require_valid(neighbours.nodes, mapping.rows);
    require_valid(neighbours.edges, mapping.rows);
}

__global__ void __launch_bounds__(block_threads, resident_blocks)
    check_convolution(const ConvolutionJob job, std::int64_t edges) {
    assert(is_valid(job.product, thread_index(), thread_count()) &&
           "keyreduce: a table is damaged");
    require_valid(job.by_destination);
    require_valid(job.by_source);
    require_valid(job.weights.rows, edges);
}

__global__ void check_contraction(const PolynomialCoefficients polynomial,
                                  const spmm::RowIds species, std::int64_t nodes) {
    bool valid = is_valid(polynomial, thread_index(), thread_count());
    const List<Monomial>& monomials = polynomial.monomials;
    for (std::int64_t t = thread_index(); t < monomials.size; t += thread_count()) {
        std::int64_t rest = t;
        for (int degree = 0; degree < max_degree && rest > 0 && rest < monomials.size; ++degree) {
            rest = monomials[rest].parent;
        }
        valid = valid && rest == 0;
    }
    assert(valid && "keyreduce: a table is damaged");
    require_valid(species, nodes);
}

__global__ void evaluate_basis(const SplineBasisJob job) {
    if (const std::int64_t e = thread_index(); e < job.edges) {
        const double distance = job.distances[e];
        assert(job.covers(distance) && "keyreduce: a distance is outside the table's range");
        std::int64_t interval = 0;
        for (std::int64_t left = job.intervals; left > 1; left -= left / 2) {
            interval = job.bisect(interval, left, distance);
        }
        job.found[e] = interval;
        job.evaluate(e, interval);
    }
}

template <class T, bool is_spline>
void launch_convolution(const ConvolutionJob& job, Stream stream, AllocateScratch allocate) {
    for (const Slot end : {destination, source}) {
        bool follows_a_term = false;
        for (const Term& term : std::span(job.terms, job.term_count)) {
            if (term.differentiated[end]) {
                launch_warps(NodeSums<T, is_spline>(job, term, end, follows_a_term), stream);
                follows_a_term = true;
            }
        }
    }
    if (job.results[edge] != nullptr || job.results[weight] != nullptr) {
        const Mapping& mapping = job.by_destination.mapping;
        const WarpCount warps{ceil_div<std::int64_t>(mapping.rows, edge_batch<T>)};
        launch_warps(EdgeDots<T, is_spline>{job, RowGroups(mapping, stream, allocate), warps},
                     stream);
    }
}

template <class T>
void convolve(const ConvolutionJob& job, Stream stream, AllocateScratch allocate) {
    return job.weights.kind == WeightSource::Kind::spline
               ? launch_convolution<T, true>(job, stream, allocate)
               : launch_convolution<T, false>(job, stream, allocate);
}

template <class T>
void contract(const ContractionJob& job, Stream stream, AllocateScratch allocate) {
    const WarpCount all{ceil_div<std::int64_t>(job.nodes * job.channels, warp_threads)};
    // Energies and forces take no direction, and training on forces takes one.
    if (TermByTerm<T, 0>::can_run(job)) {
        return launch_warps(TermByTerm<T, 0>{job, all}, stream);
    }
    if (TermByTerm<T, 1>::can_run(job)) {
        return launch_warps(TermByTerm<T, 1>{job, all}, stream);
    }
    constexpr std::int64_t most_scratch_bytes = 128 << 20;
    const std::int64_t per_warp = ContractionScratch(job).size * warp_threads;
    const std::int64_t warps =
        std::min(all.warps, ceil_div(most_scratch_bytes, per_warp * std::int64_t{sizeof(T)}));
    launch_warps(WithMonomials<T>{job, scratch_for<T>(warps * per_warp, allocate), {warps}},
                 stream);
}

} // namespace

void run(const ConvolutionJob& job, Stream stream, AllocateScratch allocate) {
    const Mapping& first = job.by_destination.mapping;
    const Mapping& second = job.by_source.mapping;
    const std::int64_t edges = std::max(first.rows, second.rows);
    const std::int64_t most = std::max({edges, first.groups + 1, second.groups + 1});
    launch(check_convolution, blocks_for_checks(most), stream, job, edges);
    return job.arithmetic == Type::float64 ? convolve<double>(job, stream, allocate)
                                           : convolve<float>(job, stream, allocate);
}

void run(const ContractionJob& job, Stream stream, AllocateScratch allocate) {
    const std::int64_t most = std::max({job.nodes, job.polynomial.terms.size, std::int64_t{1}});
    launch(check_contraction, blocks_for_checks(most), stream, job.polynomial, job.species,
           job.nodes);
    return job.type == Type::float64 ? contract<double>(job, stream, allocate)
                                     : contract<float>(job, stream, allocate);
}

void run(const SplineBasisJob& job, Stream stream, AllocateScratch /*allocate*/) {
    launch(evaluate_basis, ceil_div<std::int64_t>(job.edges, block_threads), stream, job);
}

} // namespace keyreduce::detail::cuda
