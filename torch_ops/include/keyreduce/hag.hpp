#pragma once

/// \file
/// Aggregation that combines shared neighbours once, through extra nodes.

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/export.hpp"
#include "keyreduce/sparse_graph.hpp"

namespace keyreduce::hag {

/// A hierarchically aggregated computation graph, with the graph that it came from.
class KEYREDUCE_API Hag {
public:
    /// Restores a HAG from the result of `tensors()`, in this release or an earlier one.
    static Hag from_tensors(at::TensorList tensors);

    /// Returns the HAG as a list of tensors, for saving. Their layout is private and has a version.
    const std::vector<at::Tensor>& tensors() const { return tensors_; }

    /// Returns the same HAG on `device`. `non_blocking` is as for a tensor.
    Hag to(at::Device device, bool non_blocking = false) const;

    /// `additions` counts the additions per column of a sum through all the extra nodes that the
    /// search found. `plain_additions` counts those of a sum on the original graph.
    c10::SymInt additions() const;
    c10::SymInt plain_additions() const;

    /// Returns the additions per column that `aggregate` does, which uses only the extra nodes that
    /// save time. If that saving is modest, rows of under 64 columns use the original graph
    /// instead.
    c10::SymInt used_additions() const;

    /// Returns the original graph, prepared as by `SparseGraph::prepare`.
    SparseGraph graph() const;

private:
    explicit Hag(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {}

    std::vector<at::Tensor> tensors_;
};

/// Searches for at most `capacity` extra nodes. The HAG uses those that are expected to save time,
/// or all of them if `always` is true. The search runs on the CPU, is deterministic and cannot be
/// traced.
KEYREDUCE_API Hag build(const SparseGraph& graph, std::optional<std::int64_t> capacity = {},
                        bool always = false);

/// Computes `gspmm(graph, "copy_lhs", op, input, {})`, up to the rounding of sums.
KEYREDUCE_API at::Tensor aggregate(const Hag& hag, const at::Tensor& input,
                                   std::string_view op = "sum");

} // namespace keyreduce::hag
