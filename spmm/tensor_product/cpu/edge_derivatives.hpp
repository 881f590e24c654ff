#pragma once

// The derivatives by the weights and by the edge attributes, for a range of destinations.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "spmm/tensor_product/cpu/staged_edges.hpp"

namespace keyreduce::detail::tensor_product {

/// A term of the pass adds to the derivative by the weights if it has attributes, and to the
/// derivative by the attributes if it has weights.
template <class T> class EdgeDerivatives {
public:
    EdgeDerivatives(const Pass<T>& pass, Range groups, Range entries, int rank,
                    Workspace<T>& memory)
        : pass_(pass), job_(pass.job), memory_(memory),
          staged_(pass, groups, entries, memory, job_.ranks ? rank : -1), lanes_(pass.loops.lanes),
          adds_to_rows_(rank > 0) {
        memory.attribute_sums.reserve(sums_size(pass.paths.most_attributes()));
        memory.basis_sums.reserve(sums_size(spline_order));
        memory.grad_weights.reserve(staged_.longest_batch() * pass.paths.most_channels());
        memory.grad_weight_addresses.resize(staged_.longest_batch());
        const std::int64_t width = staged_.is_spline() ? spline_order : job_.product.width[weight];
        staged_.find_addresses(
            {job_.results[weight], width}, element_bytes(job_.weight_result_type),
            job_.ranks ? memory.weight_rows : memory.edges, memory.weight_results);
    }

    void run() {
        const bool grad_basis = staged_.is_spline() && !memory_.weight_results.empty();
        for (std::int64_t e = 0; grad_basis && e < staged_.size(); ++e) {
            std::fill_n(static_cast<T*>(memory_.weight_results[e]), spline_order, T{0});
        }
        staged_.each_batch([&](const PathsOfEdgeBlock<T>& block, const Batch& batch) {
            const std::int64_t components = job_.results[edge] ? block.attributes.components : 0;
            const std::int64_t count = batch.edges.size();
            std::fill_n(memory_.attribute_sums.data(), sums_size(components, count), T{0});
            std::fill_n(memory_.basis_sums.data(), grad_basis ? sums_size(spline_order, count) : 0,
                        T{0});
            for (const PreparedPath<T>& path : block.paths) {
                run_path(block, path, batch);
            }
            if (components > 0) {
                store_attributes(block.attributes, batch);
            }
            if (grad_basis) {
                add_to_basis(batch);
            }
        });
    }

private:
    /// Returns the room for `per_edge` vectors for each edge, as `sum_lanes` wants it.
    std::int64_t sums_size(std::int64_t per_edge, std::int64_t edges = -1) const {
        const std::int64_t vectors = per_edge * (edges < 0 ? staged_.longest_batch() : edges);
        return ceil_div(vectors, lanes_) * lanes_ * lanes_;
    }

    void run_path(const PathsOfEdgeBlock<T>& block, const PreparedPath<T>& path,
                  const Batch& batch) {
        const std::int64_t count = batch.edges.size();
        const bool grad_weights = !staged_.is_spline() && !memory_.weight_results.empty();
        void* const* const stored =
            grad_weights ? &memory_.weight_results[batch.edges.begin] : nullptr;
        const bool direct = !path.slices.empty() && job_.weight_result_type == type_of<T>;
        const EdgeRows<T> target =
            direct ? EdgeRows<T>{reinterpret_cast<T* const*>(stored), path.weight_start}
                   : staged_.rows_of(memory_.grad_weights.data(), path, count,
                                     memory_.grad_weight_addresses);
        bool written = direct && adds_to_rows_;
        for (std::size_t index = 0; index < pass_.terms.size() && !path.slices.empty(); ++index) {
            const PassTerm& term = pass_.terms[index];
            const T* const own =
                static_cast<const T*>(term.own.data) + (batch.node * term.own.stride);
            const EdgeBatch<T> inputs = staged_.inputs(index, path, batch, false);
            for (const PathSlice<T>& slice : path.slices) {
                DotResults<T> results{.accumulate = written,
                                      .attribute_stride = block.attributes.components * lanes_,
                                      .bases = memory_.basis_sums.data()};
                if (grad_weights && term.attributes.data != nullptr) {
                    results.weights = target;
                    results.lookahead = staged_.lookahead(stored, path, job_.weight_result_type);
                    written = true;
                }
                if (term.weights.data != nullptr) {
                    results.attributes =
                        memory_.attribute_sums.data() +
                        ((slice.attribute_start - block.attributes.start) * lanes_);
                }
                pass_.loops.dots(slice, inputs, own, results);
            }
        }
        if (!grad_weights || direct) {
            return;
        }
        if (!written) {
            std::fill_n(memory_.grad_weights.data(), count * pass_.paths.most_channels(), T{0});
        }
        pass_.loops.store_weights(
            {count, {stored, path.weight_start}, path.channels, job_.weight_result_type},
            memory_.grad_weights.data(), adds_to_rows_);
    }

    void store_attributes(const FeatureBlock& block, const Batch& batch) {
        const T* sums = memory_.attribute_sums.data();
        pass_.loops.sum_lanes(memory_.attribute_sums.data(), batch.edges.size() * block.components);
        for (std::int64_t e = batch.edges.begin; e < batch.edges.end; ++e) {
            T* const row =
                static_cast<T*>(job_.results[edge]) + (memory_.edges[e] * job_.product.width[edge]);
            for (std::int64_t j = 0; j < block.components; ++j) {
                row[block.start + j] = *sums++;
            }
        }
    }

    void add_to_basis(const Batch& batch) {
        const T* sums = memory_.basis_sums.data();
        pass_.loops.sum_lanes(memory_.basis_sums.data(), batch.edges.size() * spline_order);
        for (std::int64_t e = batch.edges.begin; e < batch.edges.end; ++e) {
            for (int m = 0; m < spline_order; ++m) {
                static_cast<T*>(memory_.weight_results[e])[m] += *sums++;
            }
        }
    }

    const Pass<T>& pass_;
    const ConvolutionJob& job_;
    Workspace<T>& memory_;
    StagedEdges<T> staged_;
    std::int64_t lanes_;
    /// Whether an earlier edge of the same type has written its derivative by the weights.
    bool adds_to_rows_;
};

} // namespace keyreduce::detail::tensor_product
