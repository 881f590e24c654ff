#pragma once

// The derivatives by the weights and by the edge attributes, for the edges of one window.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "spmm/tensor_product/cpu/window.hpp"

namespace keyreduce::detail::tensor_product {

/// A term of the pass adds to the derivative by the weights if it has attributes, and to the
/// derivative by the attributes if it has weights.
template <class T> class EdgeDerivatives {
public:
    EdgeDerivatives(const Pass<T>& pass, Range groups, Range entries, int rank)
        : pass_(pass), job_(pass.job), window_(pass, groups, entries, job_.ranks ? rank : -1),
          lanes_(pass.loops.lanes), adds_to_rows_(rank > 0),
          attribute_sums_(sums_size(pass.steps.most_attributes())),
          basis_sums_(sums_size(spline_order)),
          padded_(window_.longest_batch() * pass.steps.most_channels()),
          padded_rows_(window_.longest_batch()),
          weight_results_(window_.template addresses<void>(
              {job_.results[weight], window_.is_spline() ? spline_order : job_.table.width[weight]},
              element_bytes(job_.weight_result_type),
              job_.ranks ? window_.weight_rows() : window_.edges())) {}

    void run() {
        const bool by_basis = window_.is_spline() && !weight_results_.empty();
        for (std::int64_t e = 0; by_basis && e < window_.size(); ++e) {
            std::fill_n(static_cast<T*>(weight_results_[e]), spline_order, T{0});
        }
        window_.each_batch([&](const Panel<T>& panel, const Batch& batch) {
            const std::int64_t components = job_.results[edge] ? panel.attributes.components : 0;
            const std::int64_t count = batch.edges.size();
            std::fill_n(attribute_sums_.data(), sums_size(components, count), T{0});
            std::fill_n(basis_sums_.data(), by_basis ? sums_size(spline_order, count) : 0, T{0});
            for (const PathSteps<T>& path : panel.paths) {
                run_path(panel, path, batch);
            }
            if (components > 0) {
                store_attributes(panel.attributes, batch);
            }
            if (by_basis) {
                add_to_basis(batch);
            }
        });
    }

private:
    /// Returns the room for `per_edge` vectors for each edge, as `sum_lanes` wants it.
    std::int64_t sums_size(std::int64_t per_edge, std::int64_t edges = -1) const {
        const std::int64_t vectors = per_edge * (edges < 0 ? window_.longest_batch() : edges);
        return ceil_div(vectors, lanes_) * lanes_ * lanes_;
    }

    void run_path(const Panel<T>& panel, const PathSteps<T>& path, const Batch& batch) {
        const std::int64_t count = batch.edges.size();
        const bool by_weights = !weight_results_.empty();
        void* const* const stored = by_weights ? &weight_results_[batch.edges.begin] : nullptr;
        const bool direct =
            !window_.is_spline() && !path.steps.empty() && job_.weight_result_type == type_of<T>;
        const EdgeRows<T> target =
            direct ? EdgeRows<T>{reinterpret_cast<T* const*>(stored), path.weight_start}
                   : window_.rows_of(padded_.data(), path, count, padded_rows_);
        bool written = direct && adds_to_rows_;
        for (std::size_t index = 0; index < pass_.terms.size() && !path.steps.empty(); ++index) {
            const PassTerm& term = pass_.terms[index];
            const T* const own =
                static_cast<const T*>(term.own.data) + (batch.node * term.own.stride);
            const EdgeBatch<T> inputs = window_.inputs(index, path, batch, false);
            for (const Step<T>& step : path.steps) {
                DotResults<T> results{.accumulate = written,
                                      .attribute_stride = panel.attributes.components * lanes_};
                if (term.attributes.data != nullptr) {
                    results.weights = target;
                    if (!window_.is_spline()) {
                        results.lookahead =
                            window_.lookahead(stored, path, job_.weight_result_type);
                    }
                    written = true;
                }
                if (term.weights.data != nullptr) {
                    results.attributes = attribute_sums_.data() +
                                         ((step.attribute_start - panel.attributes.start) * lanes_);
                }
                pass_.loops.dots(step, inputs, own, results);
            }
        }
        if (!by_weights || direct) {
            return;
        }
        if (!written) {
            std::fill_n(padded_.data(), count * pass_.steps.most_channels(), T{0});
        }
        if (window_.is_spline()) {
            pass_.loops.spline_dots(window_.spline_of(path, batch), padded_.data(),
                                    basis_sums_.data());
        } else {
            pass_.loops.store_weights(
                {count, {stored, path.weight_start}, path.channels, job_.weight_result_type},
                padded_.data(), adds_to_rows_);
        }
    }

    void store_attributes(const FeatureBlock& block, const Batch& batch) {
        const T* sums = attribute_sums_.data();
        pass_.loops.sum_lanes(attribute_sums_.data(), batch.edges.size() * block.components);
        for (std::int64_t e = batch.edges.begin; e < batch.edges.end; ++e) {
            T* const row =
                static_cast<T*>(job_.results[edge]) + (window_.edges()[e] * job_.table.width[edge]);
            for (std::int64_t j = 0; j < block.components; ++j) {
                row[block.start + j] = *sums++;
            }
        }
    }

    void add_to_basis(const Batch& batch) {
        const T* sums = basis_sums_.data();
        pass_.loops.sum_lanes(basis_sums_.data(), batch.edges.size() * spline_order);
        for (std::int64_t e = batch.edges.begin; e < batch.edges.end; ++e) {
            for (int m = 0; m < spline_order; ++m) {
                static_cast<T*>(weight_results_[e])[m] += *sums++;
            }
        }
    }

    const Pass<T>& pass_;
    const ConvolutionJob& job_;
    Window<T> window_;
    std::int64_t lanes_;
    /// Whether an earlier edge of the same type has written its derivative by the weights.
    bool adds_to_rows_;
    /// A vector for each edge of a batch and each component of the edge, or each basis function.
    Buffer<T> attribute_sums_;
    Buffer<T> basis_sums_;
    /// The derivative by one path's weights, where the loops cannot write it in place.
    Buffer<T> padded_;
    std::vector<T*> padded_rows_;
    std::vector<void*> weight_results_;
};

} // namespace keyreduce::detail::tensor_product
