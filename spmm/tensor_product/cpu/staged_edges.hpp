#pragma once

// The edges of one task, with the address of every row that they read. Ids are looked up and
// checked here, once, so that the vector loops read only pointers.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "reduce/combiners.hpp"
#include "spmm/tensor_product/cpu/dispatch.hpp"
#include "spmm/tensor_product/cpu/node_range.hpp"

namespace keyreduce::detail::tensor_product {

template <class T> class StagedEdges {
public:
    /// Takes the `entries` of the `groups`. With a `rank` that is not negative, it takes only the
    /// edges that have this rank in the job.
    StagedEdges(const Pass<T>& pass, Range groups, Range entries, Workspace<T>& memory,
                int rank = -1)
        : pass_(pass), weights_(pass.job.weights), memory_(memory) {
        const auto& [mapping, nodes, edges] = pass.neighbours;
        memory.batches.clear();
        memory.edges.clear();
        memory.others.clear();
        for (std::int64_t group = groups.begin; group < groups.end; ++group) {
            const std::int64_t first = size();
            const std::int64_t end = std::min(mapping.offsets[group + 1], entries.end);
            for (auto entry = std::max(mapping.offsets[group], entries.begin); entry < end;
                 ++entry) {
                const std::int64_t id = id_at(edges, entry);
                if (rank < 0 || pass.job.ranks[id] == rank) {
                    memory.edges.push_back(id);
                    memory.others.push_back(id_at(nodes, entry));
                }
            }
            for (std::int64_t at = first; at < size(); at += max_block_rows) {
                memory.batches.push_back({group, {at, std::min(at + max_block_rows, size())}});
                longest_batch_ = std::max(longest_batch_, memory.batches.back().edges.size());
            }
        }
        memory.weight_rows = memory.edges;
        if (weights_.kind != WeightSource::Kind::per_edge) {
            for (std::int64_t& id : memory.weight_rows) {
                id = id_at(weights_.rows, id);
            }
        }
        if (is_spline()) {
            find_addresses(pass.spline, sizeof(T), memory.weight_rows, memory.spline_rows);
        }
        for (std::size_t index = 0; index < pass.terms.size(); ++index) {
            const PassTerm& term = pass.terms[index];
            auto& [features, attributes, weights] = memory.terms[index];
            find_addresses(term.other, sizeof(T), memory.others, features);
            find_addresses(term.attributes, sizeof(T), memory.edges, attributes);
            find_addresses(term.weights, element_bytes(weights_.type),
                           is_spline() ? memory.edges : memory.weight_rows, weights);
        }
        memory.matrix.reserve(pass.paths.matrix_size());
        memory.weights.reserve(longest_batch_ * pass.paths.most_channels());
        memory.weight_addresses.resize(longest_batch_);
    }

    bool is_spline() const { return weights_.kind == WeightSource::Kind::spline; }
    std::int64_t size() const { return std::ssize(memory_.edges); }
    std::int64_t longest_batch() const { return longest_batch_; }

    /// Returns what the loops read for one term and one path. Weights that they cannot read in
    /// place are loaded into scratch memory, which the next call overwrites.
    ///
    /// A loop that reads `whole_vectors` also gets weights of the next path, in lanes whose results
    /// are discarded. It must not read past the end of the row, though.
    EdgeBatch<T> inputs(std::size_t term, const PreparedPath<T>& path, const Batch& batch,
                        bool whole_vectors) {
        const auto& [features, attributes, weights] = memory_.terms[term];
        const std::int64_t first = batch.edges.begin;
        EdgeBatch<T> result{.edges = batch.edges.size(),
                            .features = features.data() + first,
                            .attributes = attributes.empty() ? nullptr : attributes.data() + first,
                            .matrix = memory_.matrix.data()};
        const void* const* const stored = weights.empty() ? nullptr : weights.data() + first;
        if (is_spline()) {
            result.weights = {memory_.spline_rows.data() + first, path.padded_start};
            result.is_spline = true;
            result.spline_stride = pass_.spline.stride;
            result.bases = reinterpret_cast<const T* const*>(stored);
        }
        if (is_spline() || stored == nullptr) {
            return result;
        }
        result.lookahead = lookahead(stored, path, weights_.type);
        const std::int64_t unit = whole_vectors ? pass_.loops.lanes : 1;
        const std::int64_t end = path.weight_start + (ceil_div(path.channels, unit) * unit);
        if (weights_.type == type_of<T> && end <= pass_.job.product.width[weight]) {
            result.weights = {reinterpret_cast<const T* const*>(stored), path.weight_start};
            return result;
        }
        pass_.loops.load_weights(
            {result.edges, {stored, path.weight_start}, path.channels, weights_.type},
            memory_.weights.data());
        result.weights =
            rows_of<const T>(memory_.weights.data(), path, result.edges, memory_.weight_addresses);
        return result;
    }

    /// Returns the path's columns in the next batch of `rows`, which are weights or their
    /// derivative.
    Lookahead lookahead(const void* const* rows, const PreparedPath<T>& path, Type type) const {
        const std::int64_t bytes = element_bytes(type);
        return {rows + longest_batch_, path.weight_start * bytes,
                ceil_div<std::int64_t>(path.channels * bytes, 64)};
    }

    /// Calls `visit(block, batch)` for each pair. One block of the edge goes through all nodes
    /// before the next, so that its slice of the gathered rows, and of a spline, stays cached.
    template <class Visit> void each_batch(Visit visit) const {
        for (const PathsOfEdgeBlock<T>& block : pass_.paths.edge_blocks()) {
            for (const Batch& batch : memory_.batches) {
                visit(block, batch);
            }
        }
    }

    /// Returns the rows of `padded`, which holds the path's channels for each of `edges` edges.
    template <class Element>
    EdgeRows<Element> rows_of(Element* padded, const PreparedPath<T>& path, std::int64_t edges,
                              std::vector<Element*>& rows) const {
        const std::int64_t width = ceil_div(path.channels, pass_.loops.lanes) * pass_.loops.lanes;
        for (std::int64_t e = 0; e < edges; ++e) {
            rows[e] = padded + (e * width);
        }
        return {rows.data(), 0};
    }

    /// Sets `result` to the address of each of the `rows` of `matrix`, or to none if that is null.
    /// The last address is repeated for the length of a batch, so that the loops can look ahead
    /// from every batch.
    template <class Element>
    void find_addresses(Input matrix, std::int64_t element_bytes,
                        std::span<const std::int64_t> rows, std::vector<Element*>& result) const {
        const bool is_empty = matrix.data == nullptr || rows.empty();
        result.resize(is_empty ? 0 : rows.size() + longest_batch_);
        if (!is_empty) {
            const auto address = [&](std::int64_t row) {
                return static_cast<Element*>(const_cast<void*>(
                    cpu::advanced(matrix.data, row * matrix.stride * element_bytes)));
            };
            std::fill(std::ranges::transform(rows, result.begin(), address).out, result.end(),
                      address(rows.back()));
        }
    }

private:
    const Pass<T>& pass_;
    const WeightSource& weights_;
    Workspace<T>& memory_;
    std::int64_t longest_batch_ = 0;
};

} // namespace keyreduce::detail::tensor_product
