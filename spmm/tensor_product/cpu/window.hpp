#pragma once

// The edges of one task, with the address of every row that they read. Ids are looked up and
// checked here, once, so that the vector loops read only pointers.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "reduce/combiners.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"
#include "spmm/tensor_product/cpu/dispatch.hpp"
#include "spmm/tensor_product/cpu/steps.hpp"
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

/// What all tasks of one traversal of the edges share.
template <class T> struct Pass {
    const ConvolutionJob& job;
    const Neighbours& neighbours;
    const Loops<T>& loops;
    const Steps<T>& steps;
    std::vector<PassTerm> terms{};
};

/// Up to `max_block_rows` edges of one node, as positions in their window.
struct Batch {
    std::int64_t node;
    Range edges;
};

template <class T> class Window {
public:
    /// Takes the `entries` of the `groups`. With a `rank` that is not negative, it takes only the
    /// edges that have this rank in the job.
    Window(const Pass<T>& pass, Range groups, Range entries, int rank = -1)
        : pass_(pass), weights_(pass.job.weights), matrix_(pass.steps.matrix_size()) {
        const auto& [mapping, nodes, edges] = pass.neighbours;
        std::vector<std::int64_t> others;
        for (std::int64_t group = groups.begin; group < groups.end; ++group) {
            const std::int64_t first = std::ssize(edges_);
            const std::int64_t end = std::min(mapping.offsets[group + 1], entries.end);
            for (auto entry = std::max(mapping.offsets[group], entries.begin); entry < end;
                 ++entry) {
                const std::int64_t id = id_at(edges, entry);
                if (rank < 0 || pass.job.ranks[id] == rank) {
                    edges_.push_back(id);
                    others.push_back(id_at(nodes, entry));
                }
            }
            for (std::int64_t at = first; at < std::ssize(edges_); at += max_block_rows) {
                batches_.push_back({group, {at, std::min(at + max_block_rows, size())}});
                longest_batch_ = std::max(longest_batch_, batches_.back().edges.size());
            }
        }
        weight_rows_ = edges_;
        if (weights_.kind != WeightSource::Kind::per_edge) {
            for (std::int64_t& id : weight_rows_) {
                id = id_at(weights_.rows, id);
            }
        }
        if (is_spline()) {
            spline_rows_ = addresses<const void>(weights_.spline, sizeof(T), weight_rows_);
        }
        for (const PassTerm& term : pass.terms) {
            terms_.push_back({addresses<const T>(term.other, sizeof(T), others),
                              addresses<const T>(term.attributes, sizeof(T), edges_),
                              addresses<const void>(term.weights, element_bytes(weights_.type),
                                                    is_spline() ? edges_ : weight_rows_)});
        }
        loaded_ = Buffer<T>(longest_batch_ * pass.steps.most_channels());
        loaded_rows_.resize(longest_batch_);
    }

    bool is_spline() const { return weights_.kind == WeightSource::Kind::spline; }
    std::int64_t size() const { return std::ssize(edges_); }
    std::int64_t longest_batch() const { return longest_batch_; }
    /// For each edge: its position in the caller's order, and its row of the weights.
    const std::vector<std::int64_t>& edges() const { return edges_; }
    const std::vector<std::int64_t>& weight_rows() const { return weight_rows_; }

    /// Returns the rows of the spline that one path reads for the edges of `batch`.
    StoredWeights<const void> spline_of(const PathSteps<T>& path, const Batch& batch) const {
        return {batch.edges.size(),
                {spline_rows_.data() + batch.edges.begin, path.weight_start},
                path.channels,
                type_of<T>,
                weights_.spline.stride};
    }

    /// Returns what the loops read for one term and one path. Weights that they cannot read in
    /// place are loaded into scratch memory, which the next call overwrites.
    ///
    /// A loop that reads `whole_vectors` also gets weights of the next path, in lanes whose results
    /// are discarded. It must not read past the end of the row, though.
    EdgeBatch<T> inputs(std::size_t term, const PathSteps<T>& path, const Batch& batch,
                        bool whole_vectors) {
        const auto& [features, attributes, weights] = terms_[term];
        const std::int64_t first = batch.edges.begin;
        EdgeBatch<T> result{.edges = batch.edges.size(),
                            .features = features.data() + first,
                            .attributes = attributes.empty() ? nullptr : attributes.data() + first,
                            .matrix = matrix_.data()};
        if (weights.empty()) {
            return result;
        }
        const void* const* const stored = weights.data() + first;
        if (is_spline()) {
            pass_.loops.load_spline(spline_of(path, batch),
                                    reinterpret_cast<const T* const*>(stored), loaded_.data());
        } else {
            result.lookahead = lookahead(stored, path, weights_.type);
            const std::int64_t unit = whole_vectors ? pass_.loops.lanes : 1;
            const std::int64_t end = path.weight_start + (ceil_div(path.channels, unit) * unit);
            if (weights_.type == type_of<T> && end <= pass_.job.table.width[weight]) {
                result.weights = {reinterpret_cast<const T* const*>(stored), path.weight_start};
                return result;
            }
            pass_.loops.load_weights(
                {result.edges, {stored, path.weight_start}, path.channels, weights_.type},
                loaded_.data());
        }
        result.weights = rows_of<const T>(loaded_.data(), path, result.edges, loaded_rows_);
        return result;
    }

    /// Returns the path's columns in the next batch of `rows`, which are weights or their
    /// derivative.
    Lookahead lookahead(const void* const* rows, const PathSteps<T>& path, Type type) const {
        const std::int64_t bytes = element_bytes(type);
        return {rows + longest_batch_, path.weight_start * bytes,
                ceil_div<std::int64_t>(path.channels * bytes, 64)};
    }

    /// Calls `visit(panel, batch)` for each pair. One panel goes through all nodes before the next,
    /// so that its slice of the gathered rows, and of a spline, stays cached.
    template <class Visit> void each_batch(Visit visit) const {
        for (const Panel<T>& panel : pass_.steps.panels()) {
            for (const Batch& batch : batches_) {
                visit(panel, batch);
            }
        }
    }

    /// Returns the rows of `padded`, which holds the path's channels for each of `edges` edges.
    template <class Element>
    EdgeRows<Element> rows_of(Element* padded, const PathSteps<T>& path, std::int64_t edges,
                              std::vector<Element*>& rows) const {
        const std::int64_t width = ceil_div(path.channels, pass_.loops.lanes) * pass_.loops.lanes;
        for (std::int64_t e = 0; e < edges; ++e) {
            rows[e] = padded + (e * width);
        }
        return {rows.data(), 0};
    }

    /// Returns the address of each of the `rows` of `matrix`, or none if it is null. The last
    /// address is repeated for the length of a batch, so that the loops can look ahead from every
    /// batch.
    template <class Element>
    std::vector<Element*> addresses(Input matrix, std::int64_t element_bytes,
                                    std::span<const std::int64_t> rows) const {
        std::vector<Element*> result;
        if (matrix.data != nullptr && !rows.empty()) {
            result.resize(rows.size() + longest_batch_);
            const auto address = [&](std::int64_t row) {
                return static_cast<Element*>(const_cast<void*>(
                    cpu::advanced(matrix.data, row * matrix.stride * element_bytes)));
            };
            std::fill(std::ranges::transform(rows, result.begin(), address).out, result.end(),
                      address(rows.back()));
        }
        return result;
    }

private:
    struct TermRows {
        std::vector<const T*> features;
        std::vector<const T*> attributes;
        std::vector<const void*> weights;
    };

    const Pass<T>& pass_;
    const WeightSource& weights_;
    std::vector<Batch> batches_;
    std::int64_t longest_batch_ = 0;
    std::vector<std::int64_t> edges_;
    std::vector<std::int64_t> weight_rows_;
    std::vector<const void*> spline_rows_;
    std::vector<TermRows> terms_;
    Buffer<T> matrix_;
    Buffer<T> loaded_;
    std::vector<const T*> loaded_rows_;
};

} // namespace keyreduce::detail::tensor_product
