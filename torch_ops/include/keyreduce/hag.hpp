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
    /// Takes back what `tensors()` gave, in this release or an earlier one.
    static Hag from_tensors(at::TensorList tensors);

    /// The stored form. Its layout is private, and versioned.
    const std::vector<at::Tensor>& tensors() const { return tensors_; }

    /// The same HAG on `device`. `non_blocking` is as for a tensor.
    Hag to(at::Device device, bool non_blocking = false) const;

    /// The additions per column that a sum takes through all extra nodes found, and through none.
    c10::SymInt additions() const;
    c10::SymInt plain_additions() const;

    /// Those that `aggregate` does, with only the extra nodes that save time. Where that saving is
    /// modest, rows of under 64 columns take the plain graph.
    c10::SymInt used_additions() const;

    /// The graph that it came from, prepared.
    SparseGraph graph() const;

private:
    explicit Hag(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {}

    std::vector<at::Tensor> tensors_;
};

/// Searches for extra nodes, at most `capacity` of them. Those that are expected to save time are
/// used, or with `always` all. The search runs on the CPU, is deterministic and cannot be traced.
KEYREDUCE_API Hag build(const SparseGraph& graph, std::optional<std::int64_t> capacity = {},
                        bool always = false);

/// `gspmm(graph, "copy_lhs", op, input, {})`, up to the rounding of sums.
KEYREDUCE_API at::Tensor aggregate(const Hag& hag, const at::Tensor& input,
                                   std::string_view op = "sum");

} // namespace keyreduce::hag
