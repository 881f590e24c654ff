#pragma once

// The loops of a `Selection` that gain from vector or bit instructions, and so are compiled once
// per instruction set.

#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/mapping.hpp"
#include "spmm/views/columns.hpp"

namespace keyreduce::detail::cpu {

/// Says which of 32 consecutive edges are selected.
struct RankedWord {
    static constexpr int edges = 32;

    std::uint32_t bits;
    /// The number of selected edges in all earlier words.
    std::uint32_t rank;
};

/// Copies the selected ones of these `edges` to their `ranks` in the column, in the type that it
/// has. The edges must start at a word, and `ranks` must be theirs.
KEYREDUCE_DECLARE_PER_ISA(void copy_selected(const RankedWord* words, Range edges, Range ranks,
                                             const IdColumn& column))

/// Replaces each edge in this `part` of the column by its rank. The column may be copied onto
/// itself. The ranks are int64 if `widens` is set, and otherwise keep the type of the edges.
KEYREDUCE_DECLARE_PER_ISA(void write_ranks(const RankedWord* words, Range part,
                                           const IdColumn& column, bool widens))

} // namespace keyreduce::detail::cpu
