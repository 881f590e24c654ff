#pragma once

// The vector loop of the common messages. It keeps one tile of columns in registers, and does
// nothing that is rare: long groups, means, 16-bit results and the checks of ids are left to
// edge_tasks.hpp. The loop is therefore short, and can be compiled for every size of tile. Include
// this header only in files that are compiled once per instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/tiles.hpp"
#include "reduce/cpu/validation.hpp"
#include "reduce/loaders.hpp"
#include "spmm/cpu/shuffles.hpp"
#include "spmm/cpu/tuning.hpp"
#include "spmm/jobs.hpp"

/// Unrolls a loop over the vectors or operands of a tile. That compiles faster than `unrolled`.
#define KEYREDUCE_UNROLL_ALL KEYREDUCE_PRAGMA(GCC unroll 16)

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

template <class Value> inline constexpr int full_lanes = register_bytes / sizeof(Value);

/// Fetches into the first-level cache. On Zen 5, fetching scattered rows into the second is slower
/// than not fetching them at all.
inline void prefetch_for_reading(const void* address) {
    __builtin_prefetch(address);
    // GCC takes a function that only prefetches to have no effect, and drops the calls to it.
    asm volatile("");
}

/// Fetches a line, and takes it away from any other core that holds it.
inline void prefetch_for_writing(const void* address) {
#ifdef __AVX2__
    asm volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
    asm volatile("");
#endif
}

/// What a loop computes from the message `scale * product` of each edge, where `product` is that of
/// `factors` rows.
struct Form {
    /// How the messages of a group are combined. A loop that only computes dots has `none`.
    enum Combiner : std::uint8_t { none, sum, max };

    Combiner combiner = none;
    int factors = 1;
    /// The factors of the forward message, or 0 if there is no mask. With a mask, a column counts
    /// only where the forward message equals the extremum.
    int forward_factors = 0;
    /// Whether the loop multiplies `product` with one more row, for the dot of each edge.
    bool dots = false;
    /// Whether the formula is `masked_mul`, whose result is 0 wherever the last factor is 0.
    bool zero_weight_masks = false;
    /// Whether a tile holds several heads, so that the lanes of a vector have different scales.
    bool spans_heads = false;
    /// If this is 4 or 8, nothing is staged: the loop itself reads and checks the ids of its one
    /// factor, which have that many bytes. That saves a fifth of the time of SpMM on narrow rows.
    /// The other forms have no registers to spare for it.
    int id_bytes = 0;

    bool operator==(const Form&) const = default;
};

// The table of staged rows starts with the factors, which the operand of the dot follows at once.
inline constexpr int first_forward_row = 3;
inline constexpr int extremum_row = 5;
inline constexpr int row_slots = 6;
/// The greatest number of operands that a loop prefetches.
inline constexpr int max_prefetched = 3;

/// The greatest number of times that a loop over several heads adds neighbouring terms of their
/// dots.
inline constexpr int max_halvings = 4;

/// The arguments of a loop: one tile of columns, for a run of groups whose rows have been staged.
template <class Value> struct EdgeTile {
    /// `rows[slot][i]` is where the `i`th staged edge finds the head of each operand.
    const StagedSlot* rows;
    /// For each prefetched operand, this is its slot of `rows`, advanced by the prefetch distance.
    /// The unused places are null.
    const void* const* prefetched[max_prefetched];
    /// Scattered scales are read before a loop, and scattered dots are written after it, when
    /// nothing else would hide the wait. The loop therefore prefetches one address of each of these
    /// lists per edge: a scale of the next run, and the dot of the same edge. Either is null if
    /// it is not needed.
    const void* const* next_scales;
    const void* const* dots;
    /// One scale per staged edge, or `heads` of them if the tile spans heads. For a min, the scales
    /// of the message include `sign`.
    const Value* scales;
    const Value* forward_scales;
    /// A loop that reads ids has these in place of `rows`. It prefetches in the groups that stop by
    /// `prefetch_end`, and finds the scale of an entry at `scales[entry * scale_step]`.
    const spmm::Operand* factor;
    std::int64_t prefetch_end;
    std::int64_t scale_step;
    /// The `groups + 1` offsets of the groups. The entry `first` is the staged edge 0.
    const std::int64_t* offsets;
    std::int64_t groups;
    std::int64_t first;
    Range columns;
    /// The heads in the tile, and the head of each of its columns. Only a tile that spans heads has
    /// them.
    std::int64_t heads;
    const std::int32_t* head_of_column;
    /// How often such a tile adds neighbouring terms, before it stores them.
    int halvings;

    /// The tile's first column in the result of the first group.
    Value* out;
    std::int64_t out_stride;
    Value empty;
    /// This is -1 if a max stands in for a min, since min(x) = -max(-x).
    Value sign;
    /// Whether the results are combined with what `out` holds.
    bool accumulate;
    /// Receives the terms of each edge's dot, one edge after the other. They are one vector, or
    /// what the halvings leave of each head if the tile spans heads.
    Value* terms;
};

/// Runs a `Form` on `packs` vectors of `lanes` columns, whose operands have the element type `T`.
///
/// The last vector ends at the tile's last column, so it may overlap the one before it. It then
/// computes some columns twice with the same result, and no width needs a scalar remainder. It
/// loads only `last_lanes` columns, since a shorter load is less likely to span two cache lines.
///
/// A relation's row is multiplied at every edge. It could be factored out of a run of edges of one
/// type, as `r * Σ x[u]`, but such runs are too short for the branch predictor. They average 3.6
/// edges on FB15k-237, where factoring is about a tenth slower on Zen 3.
template <class T, Form form, int lanes, int packs, int last_lanes = lanes> class EdgeLoop {
public:
    using Value = Arithmetic<T>;

    /// Returns the number of groups that it has done. That is all of them, except that a loop which
    /// reads ids stops before a group of more than `max_block_rows` edges.
    KEYREDUCE_LOOP static std::int64_t run(const EdgeTile<Value>& tile) {
        return EdgeLoop(tile).each_group();
    }

private:
    using Part = Pack<Value, lanes>;
    using Picks = Pack<std::int32_t, lanes>;
    static constexpr bool masked = form.forward_factors > 0;
    static constexpr bool reads_ids = form.id_bytes > 0;
    using Id = std::conditional_t<form.id_bytes == 4, std::int32_t, std::int64_t>;

    explicit EdgeLoop(const EdgeTile<Value>& tile)
        : tile_(tile), last_(packs > 1 ? tile.columns.size() - last_lanes : 0), terms_(tile.terms) {
        if constexpr (reads_ids) {
            factor_ = *tile.factor;
            scale_ = tile.scales + (tile.offsets[0] * tile.scale_step);
        } else if constexpr (form.spans_heads) {
            KEYREDUCE_UNROLL_ALL
            for (int i = 0; i < packs; ++i) {
                heads_[i] = Picks::load(tile.head_of_column, column(i));
            }
            for (int lane = 0; form.dots && lane < lanes; ++lane) {
                without_overlap_.vector[lane] =
                    static_cast<std::int32_t>(lane + (std::int64_t{packs - 1} * lanes) - last_) %
                    lanes;
            }
        } else if constexpr (form.dots && packs > 1) {
            new_lanes_ =
                Part::load(step<Value>.values, 64 + last_ - (std::int64_t{packs - 1} * lanes));
        }
    }

    /// Returns whether that vector may overlap the one before it.
    static constexpr bool overlaps(int pack) { return pack == greater(packs - 1, 1); }

    std::int64_t column(int pack) const {
        return pack == packs - 1 ? last_ : std::int64_t{pack} * lanes;
    }

    template <class Stored> Part load(const Stored* row, int pack) const {
        return pack == packs - 1 ? resized<lanes>(Pack<Value, last_lanes>::load(row, last_))
                                 : Part::load(row, column(pack));
    }

    std::int64_t each_group() {
        Value* out = tile_.out;
        const std::int64_t first = reads_ids ? 0 : tile_.first;
        std::int64_t edge = tile_.offsets[0] - first;
        const std::int64_t* const last = tile_.offsets + tile_.groups;
        for (const std::int64_t* offset = tile_.offsets; offset != last; out += tile_.out_stride) {
            const std::int64_t end = *++offset - first;
            if (reads_ids && end - edge > max_block_rows) [[unlikely]] {
                return offset - 1 - tile_.offsets;
            }
            Part totals[packs];
            if (edge == end) [[unlikely]] {
                if (form.combiner != Form::none && !tile_.accumulate) {
                    fill(totals, tile_.empty);
                    store(totals, out);
                }
                continue;
            }
            fill(totals, form.combiner == Form::max ? least_value<Value> : 0);
            const auto add_all = [&](bool prefetches) {
                do {
                    if (prefetches) {
                        prefetch(edge);
                    }
                    add(totals, edge);
                    scale_ += reads_ids ? tile_.scale_step : 0;
                } while (++edge != end);
            };
            if (!reads_ids || end <= tile_.prefetch_end) {
                add_all(true);
            } else {
                add_all(false);
            }
            if constexpr (form.combiner != Form::none) {
                finish(totals, out);
                store(totals, out);
            }
        }
        return tile_.groups;
    }

    static void fill(Part* totals, Value value) {
        KEYREDUCE_UNROLL_ALL
        for (int i = 0; i < packs; ++i) {
            totals[i] = Part::all(value);
        }
    }

    void finish(Part* totals, const Value* out) const {
        const Part sign = Part::all(form.combiner == Form::max ? tile_.sign : 1);
        if (tile_.accumulate) [[unlikely]] {
            KEYREDUCE_UNROLL_ALL
            for (int i = 0; i < packs; ++i) {
                Part held = load(out, i);
                totals[i] =
                    form.combiner == Form::max ? maximum(held * sign, totals[i]) : held + totals[i];
            }
        }
        if constexpr (form.combiner == Form::max) {
            KEYREDUCE_UNROLL_ALL
            for (int i = 0; i < packs; ++i) {
                totals[i] = totals[i] * sign;
            }
        }
    }

    void store(const Part* totals, Value* out) const {
        KEYREDUCE_UNROLL_ALL
        for (int i = 0; i < packs - 1; ++i) {
            totals[i].store(out, column(i));
        }
        resized<last_lanes>(totals[packs - 1]).store(out, last_);
    }

    void prefetch(std::int64_t edge) const {
        constexpr int operands =
            lesser(form.factors + (form.dots ? 1 : 0) + (masked ? 2 : 0), max_prefetched);
        constexpr int line = 64 / sizeof(T);
        constexpr int lines = ceil_div(packs * lanes, line);
        if (!reads_ids && form.combiner != Form::none && tile_.next_scales != nullptr) {
            prefetch_for_reading(tile_.next_scales[edge]);
        }
        if ((form.dots || form.spans_heads) && tile_.dots != nullptr) {
            prefetch_for_writing(tile_.dots[edge]);
        }
        KEYREDUCE_UNROLL_ALL
        for (int operand = 0; operand < operands; ++operand) {
            if (!reads_ids && tile_.prefetched[operand] == nullptr) {
                return;
            }
            const T* const row = reads_ids ? row_at(id_of(edge + tuning::edges_ahead))
                                           : start_of(tile_.prefetched[operand][edge]);
            KEYREDUCE_UNROLL_ALL
            for (int i = 0; i < lines; ++i) {
                // The row may start within a line, so its last column stands for its last line.
                prefetch_for_reading(row + (i == greater(lines - 1, 1) ? last_ + last_lanes - 1
                                                                       : std::int64_t{i} * line));
            }
        }
    }

    std::uint64_t id_of(std::int64_t entry) const {
        return static_cast<std::uint64_t>(static_cast<const Id*>(factor_.ids.data)[entry]);
    }

    /// Returns the factor's row of that id. A prefetched id is not checked, so this computes with
    /// integers, and not with a pointer that might leave its array.
    const T* row_at(std::uint64_t id) const {
        const auto stride = static_cast<std::uint64_t>(factor_.row_stride) * sizeof(T);
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return reinterpret_cast<const T*>(reinterpret_cast<std::uintptr_t>(factor_.data) +
                                          (id * stride));
    }

    const T* start_of(const void* head) const {
        return SplitColumn{tile_.columns.begin, 0}.in(static_cast<const T*>(head));
    }

    /// Returns one vector of the product of `count` rows.
    template <int count> Part product_of(const T* const* rows, int pack) const {
        Part product = count > 0 ? load(rows[0], pack) : Part::all(1);
        if constexpr (count > 1) {
            Part factor = load(rows[1], pack);
            product = product * factor;
            product = form.zero_weight_masks ? unless_zero(factor, product) : product;
        }
        return product;
    }

    static constexpr bool reads(int slot) {
        if (slot < first_forward_row) {
            return slot < form.factors + (form.dots ? 1 : 0);
        }
        return slot == extremum_row ? masked : slot - first_forward_row < form.forward_factors;
    }

    void add(Part* totals, std::int64_t edge) {
        const T* rows[row_slots]{};
        KEYREDUCE_UNROLL_ALL
        for (int slot = 0; slot < row_slots; ++slot) {
            if (reads_ids && slot == 0) {
                rows[0] = row_at(checked(static_cast<std::int64_t>(id_of(edge)), factor_.ids.rows));
            } else if (reads(slot)) {
                rows[slot] = start_of(tile_.rows[slot][edge]);
            }
        }
        Part scales{};
        if constexpr (form.combiner != Form::none) {
            scales = form.spans_heads ? Part::load(tile_.scales, edge * tile_.heads)
                                      : Part::all(reads_ids ? *scale_ : tile_.scales[edge]);
        }
        Part forward_scale = Part::all(masked ? tile_.forward_scales[edge] : 1);
        Part dot{};
        Part terms[packs]; // NOLINT(misc-const-correctness): only some forms write it
        KEYREDUCE_UNROLL_ALL
        for (int i = 0; i < packs; ++i) {
            Part product = product_of<form.factors>(rows, i);
            Part scale = scales;
            if constexpr (form.spans_heads) {
                scale = permuted(scales, heads_[i]);
            }
            Part term{};
            if constexpr (form.dots) {
                term = product * load(rows[form.factors], i);
            }
            if constexpr (masked) {
                // An edge that did not attain the extremum must give 0 even if its product is
                // infinite. The mask is therefore applied after the multiplication.
                Part forward =
                    product_of<form.forward_factors>(rows + first_forward_row, i) * forward_scale;
                Part extremum = load(rows[extremum_row], i);
                totals[i] = totals[i] + if_winner(forward, extremum, product * scale);
                term = if_winner(forward, extremum, term);
            } else if constexpr (form.combiner == Form::sum) {
                totals[i] = product.fma(scale, totals[i]);
            } else if constexpr (form.combiner == Form::max) {
                totals[i] = maximum(totals[i], product * scale);
            }
            if constexpr (form.dots && form.spans_heads) {
                terms[i] = overlaps(i) ? permuted(term, without_overlap_) : term;
            } else if constexpr (form.dots) {
                term = overlaps(i) ? unless_zero(new_lanes_, term) : term;
                dot = i == 0 ? term : dot + term;
            }
        }
        if constexpr (form.dots && form.spans_heads) {
            store_halved<packs>(terms);
            terms_ += (last_ + lanes) >> tile_.halvings;
        } else if constexpr (form.dots) {
            dot.store(terms_);
            terms_ += lanes;
        }
    }

    /// Stores `count` vectors of `terms`, whose neighbours have been added `done` times.
    template <int count, int done = 0> void store_halved(Part* terms) const {
        if constexpr (done < max_halvings) {
            if (tile_.halvings > done) {
                constexpr int half = ceil_div(count, 2);
                KEYREDUCE_UNROLL_ALL
                for (int i = 0; i < half; ++i) {
                    terms[i] = sum_neighbours(terms[i + i], terms[lesser((2 * i) + 1, count - 1)]);
                }
                return store_halved<half, done + 1>(terms);
            }
        }
        KEYREDUCE_UNROLL_ALL
        for (int i = 0; i < count; ++i) {
            terms[i].store(terms_, std::int64_t{i} * lanes);
        }
    }

    /// The loop keeps its own copy, so that the compiler knows that no store can change it.
    EdgeTile<Value> tile_;
    /// The first column of the last vector, counted from the tile's first.
    std::int64_t last_;
    Value* terms_;
    spmm::Operand factor_;
    /// The scale of the next edge, in a loop that reads ids.
    const Value* scale_ = nullptr;
    /// This is 1 in the lanes of the last vector that no other vector covers, and 0 in the others.
    Part new_lanes_{};
    /// This moves the lanes of the last vector so that it follows the one before it.
    Picks without_overlap_{};
    Picks heads_[form.spans_heads ? packs : 1]{};
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
