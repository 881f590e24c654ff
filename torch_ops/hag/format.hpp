#pragma once

// A HAG as a list of tensors. Version 1 is
//
//   0                 the marker of stored_format.hpp
//   1 to 4            `[n, 0]`, for the three counts of additions of `spmm::Hag`, and its `pays`
//   each further 11   forward and backward in turn:
//                       the int64 offsets of all levels, each starting at 0
//                       the int32 ids of all levels
//                       nine times `[0, rows, ids]`, for each level. Unused ones come first, empty
//   the rest          its graph, as in graph.hpp

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "spmm/hag.hpp"
#include "torch_ops/graph/graph.hpp"

namespace keyreduce::detail {

/// One direction of a HAG.
struct StoredLevels {
    at::Tensor offsets;
    at::Tensor ids;
    std::vector<at::Tensor> sizes;
};

/// The metadata that a trace can see fit together. The kernel checks the rest.
struct StoredHag {
    Graph graph;
    c10::SymInt additions;
    c10::SymInt original_additions;
    c10::SymInt used_additions;
    c10::SymInt pays;
    StoredLevels forward;
    StoredLevels backward;

    bool is_used(const c10::SymInt& columns) const {
        return pays != static_cast<std::int64_t>(spmm::Pays::never) &&
               (pays != static_cast<std::int64_t>(spmm::Pays::for_wide_rows) ||
                columns >= spmm::wide_hag_columns);
    }
};

std::vector<at::Tensor> store_hag(const spmm::Hag& hag, const Graph& graph);

StoredHag load_hag(at::TensorList tensors);

} // namespace keyreduce::detail
