#pragma once

// The convolution and its derivatives for a range of nodes, on the calling thread. A caller that
// keeps its `Workspace` allocates nothing once that has grown to the largest range.

#include <cstdint>
#include <vector>

#include "spmm/tensor_product/cpu/buffer.hpp"
#include "spmm/tensor_product/cpu/prepared_product.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::tensor_product {

/// One term of a pass. The rows of the two ends are padded. An operand that the pass does not read
/// is null.
struct PassTerm {
    Input own;
    Input other;
    Input attributes;
    Input weights;
};

/// What all ranges of one traversal of the edges share.
template <class T> struct Pass {
    const ConvolutionJob& job;
    const Neighbours& neighbours;
    const Loops<T>& loops;
    const SlicedPaths<T>& paths;
    /// The padded rows of the job's spline, if it has one.
    Input spline;
    std::vector<PassTerm> terms{};
};

/// Up to `max_block_rows` edges of one node, as positions among the staged edges.
struct Batch {
    std::int64_t node;
    Range edges;
};

/// The scratch memory of one thread. Nothing in it is carried from one range to the next.
template <class T> struct Workspace {
    /// The address of each staged edge's row, for the operands of one term.
    struct TermRows {
        std::vector<const T*> features;
        std::vector<const T*> attributes;
        std::vector<const void*> weights;
    };

    std::vector<Batch> batches;
    /// These give each staged edge's position in the caller's order, the node at its other end,
    /// and its row of the weights.
    std::vector<std::int64_t> edges;
    std::vector<std::int64_t> others;
    std::vector<std::int64_t> weight_rows;
    std::vector<const T*> spline_rows;
    TermRows terms[max_terms];
    /// This holds S or B.
    Buffer<T> matrix;
    /// These hold one path's weights, where the loops cannot read them in place.
    Buffer<T> weights;
    std::vector<const T*> weight_addresses;

    /// These hold a vector for each edge of a batch and each component of the edge, or each basis
    /// function.
    Buffer<T> attribute_sums;
    Buffer<T> basis_sums;
    /// These hold the derivative by one path's weights, where the loops cannot write it in place.
    Buffer<T> grad_weights;
    std::vector<T*> grad_weight_addresses;
    std::vector<void*> weight_results;
};

/// Adds the messages of the `entries` to `rows`, which holds a padded row for each of the `nodes`.
template <class T>
void sum_messages(const Pass<T>& pass, Range nodes, Range entries, Workspace<T>& workspace,
                  T* rows);

/// Writes the job's ∂T/∂y and ∂T/∂w for the `entries` of the destinations `nodes`. If the job has
/// ranks, it takes only the edges of this `rank`.
template <class T>
void differentiate_edges(const Pass<T>& pass, Range nodes, Range entries, int rank,
                         Workspace<T>& workspace);

} // namespace keyreduce::detail::tensor_product
