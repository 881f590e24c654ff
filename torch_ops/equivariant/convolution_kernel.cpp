// Turns the primitive `_convolve` into jobs for the device's back end.

#include <algorithm>
#include <list>
#include <optional>
#include <span>

#include <ATen/Dispatch.h>

#include "torch_ops/backend/backend.hpp"
#include "torch_ops/backend/kernel_inputs.hpp"
#include "torch_ops/backend/memory_checks.hpp"
#include "torch_ops/common/dtypes.hpp"
#include "torch_ops/equivariant/convolution.hpp"
#include "torch_ops/equivariant/product_format.hpp"
#include "torch_ops/equivariant/results.hpp"
#include "torch_ops/equivariant/stored_parts.hpp"
#include "torch_ops/graph/traversal.hpp"
#include "torch_ops/segment/primitives.hpp"

namespace keyreduce::detail {
namespace {

using tensor_product::ConvolutionJob;
using tensor_product::Slot;
using tensor_product::WeightSource;

/// For each edge: how many earlier edges have its type.
struct TypeRanks {
    std::vector<std::uint8_t> ranks;
    int count = 1;
    /// Every type before this one has an edge.
    std::int64_t first_unused_type = 0;
};

/// Each rank costs a pass over the nodes, so this gives up where a type has more than a few edges.
std::optional<TypeRanks> rank_within_types(const at::Tensor& edge_types, std::int64_t types) {
    constexpr int most_ranks = 4;
    TypeRanks result;
    std::vector<std::uint8_t> counts(types);
    const at::Tensor ids = as_type(edge_types, at::kLong).contiguous();
    for (const std::int64_t type : std::span(ids.const_data_ptr<std::int64_t>(), ids.numel())) {
        if (type < 0 || type >= types || counts[type] == most_ranks) {
            return std::nullopt;
        }
        result.ranks.push_back(counts[type]++);
        result.count = std::max<int>(result.count, counts[type]);
    }
    result.first_unused_type = std::ranges::find(counts, 0) - counts.begin();
    return result;
}

/// Builds the jobs of one call, and keeps alive what they point to.
class ConvolutionRun {
public:
    explicit ConvolutionRun(const Convolution& convolution)
        : convolution_(convolution), graph_(convolution.graph), backend_(graph_.device()),
          product_(dense(convolution.product)) {
        job_.product = product_coefficients(product_);
        job_.arithmetic = engine_type(compute_type(convolution.weight_type));
    }

    TensorPerSlot run() {
        const Slots wanted = convolution_.results();
        check_fits_in_memory(wanted);
        if (graph_.size(Axis::edge) == 0 || std::ranges::count(job_.product.width, 0) > 0) {
            TensorPerSlot zeros;
            for (int slot = 0; slot < tensor_product::slot_count; ++slot) {
                zeros.at(slot) =
                    wanted[slot] ? allocate(static_cast<Slot>(slot)).zero_() : at::Tensor();
            }
            return zeros;
        }
        if (wanted[Slot::source]) {
            job_.by_source = neighbours(Axis::src);
        }
        if (Slots(wanted).reset(Slot::source).any()) {
            job_.by_destination = neighbours(Axis::dst);
        }
        set_weight_source(wanted[Slot::weight]);
        TensorPerSlot totals;
        for (std::span rest(convolution_.terms); !rest.empty();) {
            const auto terms =
                rest.first(std::min<std::size_t>(rest.size(), tensor_product::max_terms));
            rest = rest.subspan(terms.size());
            const TensorPerSlot results = run_terms(terms);
            for (std::size_t slot = 0; slot < totals.size(); ++slot) {
                // Adding in place keeps the huge pages that the back end asked for.
                if (at::Tensor& total = totals.at(slot); !total.defined()) {
                    total = results.at(slot);
                } else if (results.at(slot).defined()) {
                    total.add_(results.at(slot));
                }
            }
        }
        if (at::Tensor& grad_weights = totals[Slot::weight]; grad_weights.defined()) {
            grad_weights = as_type(sums_types_later() ? sum_by_type(grad_weights) : grad_weights,
                                   convolution_.weight_type);
        }
        return totals;
    }

private:
    bool sums_types_later() const { return convolution_.per_type && !ranks_; }

    /// Requires room for the results, and for a dense copy of each operand that needs one.
    void check_fits_in_memory(Slots wanted) const {
        const auto size = static_cast<double>(c10::elementSize(convolution_.type(Slot::source)));
        const auto edges = static_cast<double>(graph_.size(Axis::edge).expect_int());
        double bytes = 0;
        for (int number = 0; number < tensor_product::slot_count; ++number) {
            const auto slot = static_cast<Slot>(number);
            const auto [rows, columns] = convolution_.shape(slot);
            const auto count = static_cast<double>(rows.expect_int());
            if (wanted[slot]) {
                bytes += (slot == Slot::weight ? std::max(count, edges) : count) *
                         static_cast<double>(columns.expect_int()) * size;
            }
        }
        for (const at::Tensor& operand : convolution_.operands) {
            if (operand.size(1) > 1 && operand.stride(1) != 1) {
                bytes += static_cast<double>(operand.numel()) * size;
            }
        }
        const std::int64_t count = std::max<std::int64_t>(
            1, graph_.size(Axis::edge).expect_int() + graph_.size(Axis::dst).expect_int());
        check_memory(count, {"equivariant.convolve", "the number of edges and destinations"},
                     product_[0], bytes / static_cast<double>(count));
    }

    at::Tensor allocate(Slot slot) const {
        const auto [rows, columns] = convolution_.shape(slot);
        return backend_->allocate({rows.expect_int(), columns.expect_int()},
                                  product_[0].options().dtype(convolution_.type(slot)));
    }

    /// A derivative by the weights that is added to later must not be rounded to 16 bits yet.
    at::Tensor allocate_grad_weights() const {
        if (!convolution_.per_type && convolution_.terms.size() <= tensor_product::max_terms) {
            return allocate(Slot::weight);
        }
        const auto [rows, columns] = convolution_.shape(Slot::weight);
        at::Tensor result =
            backend_->allocate({(sums_types_later() ? graph_.size(Axis::edge) : rows).expect_int(),
                                columns.expect_int()},
                               product_[0].options().dtype(compute_type(convolution_.weight_type)));
        if (ranks_) {
            result.slice(0, ranks_->first_unused_type).zero_();
        }
        return result;
    }

    at::Tensor sum_by_type(const at::Tensor& per_edge) const {
        return segment_reduce(per_edge, group_index(graph_.ids(Axis::type), graph_.size(Axis::type),
                                                    true, "keyreduce.SparseGraph: the stored ids"));
    }

    tensor_product::Neighbours neighbours(Axis end) {
        const bool checks_offsets = backend_->runs_on_host();
        Traversal& traversal = traversals_.emplace_back(graph_, end, 1, *backend_, checks_offsets);
        return {traversal.mapping(), traversal.ids(other_end(end)), traversal.ids(Axis::edge)};
    }

    Input input(const at::Tensor& tensor) { return matrices_.emplace_back(tensor).input(); }

    spmm::RowIds weight_rows(const at::Tensor& ids, std::int64_t rows) {
        weight_rows_ = ids.contiguous();
        return row_ids(weight_rows_, rows);
    }

    void set_weight_source(bool differentiated) {
        WeightSource& weights = job_.weights;
        weights.type = engine_type(convolution_.weight_type);
        if (const std::vector<at::Tensor>& spline = convolution_.spline; !spline.empty()) {
            weights.kind = WeightSource::Kind::spline;
            weights.spline = input(spline[0]);
            weights.rows = weight_rows(
                spline[1],
                std::max<std::int64_t>(spline[0].size(0) + 1 - tensor_product::spline_order, 0));
        } else if (convolution_.per_type) {
            weights.kind = WeightSource::Kind::per_type;
            weights.rows =
                weight_rows(graph_.ids(Axis::type), graph_.size(Axis::type).expect_int());
            if (differentiated && backend_->runs_on_host()) {
                ranks_ = rank_within_types(weight_rows_, weights.rows.rows);
            }
            job_.ranks = ranks_ ? ranks_->ranks.data() : nullptr;
            job_.rank_count = ranks_ ? ranks_->count : 1;
        }
    }

    TensorPerSlot run_terms(std::span<const ConvolutionTerm> terms) {
        for (std::size_t next = operands_.size(); next < convolution_.operands.size(); ++next) {
            operands_.push_back(input(convolution_.operands[next]));
        }
        ConvolutionJob job = job_;
        TensorPerSlot results;
        for (const ConvolutionTerm& term : terms) {
            tensor_product::Term& added = job.terms[job.term_count++];
            for (int slot = 0; slot < tensor_product::slot_count; ++slot) {
                added.operands[slot] =
                    term.reads(slot) ? operands_[term.operands.at(slot)] : Input{};
                added.differentiated[slot] = term.differentiated[slot];
                if (at::Tensor& result = results.at(slot);
                    term.differentiated[slot] && !result.defined()) {
                    result = slot == Slot::weight ? allocate_grad_weights()
                                                  : allocate(static_cast<Slot>(slot));
                    job.results[slot] = result.mutable_data_ptr();
                }
            }
        }
        if (results[Slot::weight].defined()) {
            job.weight_result_type = engine_type(results[Slot::weight].scalar_type());
        }
        backend_->run(job, graph_.device());
        return results;
    }

    const Convolution& convolution_;
    const Graph& graph_;
    OnDevice backend_;
    std::vector<at::Tensor> product_;
    ConvolutionJob job_;
    std::list<Traversal> traversals_;
    std::list<Matrix> matrices_;
    std::vector<Input> operands_;
    at::Tensor weight_rows_;
    std::optional<TypeRanks> ranks_;
};

} // namespace

TensorPerSlot run_convolution(const Convolution& convolution) {
    return ConvolutionRun(convolution).run();
}

} // namespace keyreduce::detail
