#include "spmm/tensor_product/cuda/kernels.hpp"

#include <algorithm>
#include <cassert>
#include <span>

#include "spmm/cuda/kernels.hpp"
#include "spmm/tensor_product/cuda/edge_dots.cuh"
#include "spmm/tensor_product/cuda/node_sums.cuh"

namespace keyreduce::detail::cuda {
namespace {

using namespace tensor_product;

template <class AnyCoefficients> __global__ void check_coefficients(const AnyCoefficients product) {
    assert(is_valid(product, thread_index(), thread_count()) && "keyreduce: a table is damaged");
}

/// One channel of a contraction. The scratch memory of a warp's threads is interleaved.
template <class T> struct OneChannel {
    using P = Pack<T, 1>;

    T* scratch;
    std::int64_t channel;

    KEYREDUCE_INLINE P get(std::int64_t index) const {
        return P::load(scratch, index * warp_threads);
    }
    KEYREDUCE_INLINE void set(std::int64_t index, const P& pack) const {
        pack.store(scratch, index * warp_threads);
    }
    KEYREDUCE_INLINE P load(const ChannelArray& array, std::int64_t row,
                            std::int64_t component) const {
        return P::load(array.at<T>(row, channel, component), 0);
    }
    KEYREDUCE_INLINE void store(const ChannelArray& array, std::int64_t row, std::int64_t component,
                                const P& pack) const {
        pack.store(array.at<T>(row, channel, component), 0);
    }
};

/// A thread takes one channel of one node at a time. `known_count` is as for `Contraction`.
template <class T, int known_count> struct Contractions {
    ContractionJob job;
    T* scratch;
    WarpCount layout;

    __device__ void run(std::int64_t warp, int lane) const {
        T* const own = scratch + (warp * warp_threads * ContractionScratch(job).size) + lane;
        for (std::int64_t item = (warp * warp_threads) + lane; item < job.nodes * job.channels;
             item += layout.warps * warp_threads) {
            const std::int64_t node = item / job.channels;
            const OneChannel<T> channel{own, item % job.channels};
            Contraction<Pack<T, 1>, OneChannel<T>, known_count>(job, channel)
                .run(node, tensor_product::ids_at(job.species, Positions<1>{{node}})[0]);
        }
    }
};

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
    constexpr std::int64_t most_scratch_bytes = 128 << 20;
    const std::int64_t bytes =
        ContractionScratch(job).size * warp_threads * std::int64_t{sizeof(T)};
    const std::int64_t warps =
        std::min(ceil_div<std::int64_t>(job.nodes * job.channels, warp_threads),
                 ceil_div(most_scratch_bytes, bytes));
    T* const scratch = scratch_for<T>(warps * bytes / std::int64_t{sizeof(T)}, allocate);
    // Energies and forces take no direction, so that case has a kernel of its own.
    if (job.direction_count == 0) {
        launch_warps(Contractions<T, 0>{job, scratch, {warps}}, stream);
    } else {
        launch_warps(Contractions<T, -1>{job, scratch, {warps}}, stream);
    }
}

} // namespace

void run(const ConvolutionJob& job, Stream stream, AllocateScratch allocate) {
    launch(check_coefficients<Coefficients>, 1, stream, job.product);
    for (const Neighbours& neighbours : {job.by_destination, job.by_source}) {
        assert_ids(neighbours.nodes, neighbours.mapping.rows, stream);
        assert_ids(neighbours.edges, neighbours.mapping.rows, stream);
    }
    assert_ids(job.weights.rows,
               std::max(job.by_destination.mapping.rows, job.by_source.mapping.rows), stream);
    return job.arithmetic == Type::float64 ? convolve<double>(job, stream, allocate)
                                           : convolve<float>(job, stream, allocate);
}

void run(const ContractionJob& job, Stream stream, AllocateScratch allocate) {
    launch(check_coefficients<PolynomialCoefficients>, 1, stream, job.polynomial);
    assert_ids(job.species, job.nodes, stream);
    return job.type == Type::float64 ? contract<double>(job, stream, allocate)
                                     : contract<float>(job, stream, allocate);
}

} // namespace keyreduce::detail::cuda
