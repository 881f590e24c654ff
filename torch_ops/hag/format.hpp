#pragma once

// A HAG (spmm/hag/hag.hpp) as a list of tensors. Version 1 has these positions:
//
//   0          the marker of common/stored_format.hpp
//   1 to 4     empty tensors `[n, 0]`, where n is the `additions`, `original_additions`,
//              `used_additions` and `pays` of `spmm::Hag`
//   5          the int64 offsets of all forward levels, where each level starts again at 0
//   6          the int32 ids of all forward levels
//   7 to 15    an empty tensor `[0, rows, ids]` with the sizes of each forward level. Unused levels
//              come first and have no rows, so position 15 always describes the result
//   16 to 26   the same eleven tensors for the backward levels
//   27 on      the original graph, as in graph/graph.hpp

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "spmm/hag/hag.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

/// The levels of one direction of a HAG, forward or backward.
struct StoredLevels {
    at::Tensor offsets;
    at::Tensor ids;
    std::vector<at::Tensor> sizes;
};

/// A stored HAG whose tensors have types, ranks and devices that fit together. The kernel checks
/// the sizes of the levels and their contents.
struct StoredHag {
    Graph graph;
    c10::SymInt additions;
    c10::SymInt original_additions;
    c10::SymInt used_additions;
    c10::SymInt pays;
    StoredLevels forward;
    StoredLevels backward;

    /// Returns whether rows of this many columns go through the levels, and not the original graph.
    bool is_used(const c10::SymInt& columns) const {
        return pays != static_cast<std::int64_t>(spmm::Pays::never) &&
               (pays != static_cast<std::int64_t>(spmm::Pays::for_wide_rows) ||
                columns >= spmm::wide_hag_columns);
    }
};

/// Returns the list of tensors for `hag`, on the device of its original `graph`.
std::vector<at::Tensor> store_hag(const spmm::Hag& hag, const Graph& graph);

/// Reads a stored HAG, and checks its version and metadata.
StoredHag load_hag(at::TensorList tensors);

} // namespace keyreduce::detail
