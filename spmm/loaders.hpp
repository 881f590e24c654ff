#pragma once

// The loaders that compute messages for an engine. reduce/loaders.hpp describes their interface.
//
// `AnyMessage` computes every message. A GPU computes the common ones faster with `Product`, and
// the CPU with spmm/cpu/edge_loop.hpp. All three must give a message the same bits, because the
// derivative of min or max compares a message from one of them with a result from another.

#include <cstdint>
#include <type_traits>

#include "reduce/arithmetic.hpp"
#include "reduce/loaders.hpp"
#include "reduce/rows.hpp"
#include "spmm/jobs.hpp"
#include "spmm/operands.hpp"

namespace keyreduce::detail::spmm {

/// Loads the product of `factors` operands, which all have the element type `T` and are not scalar.
/// `Guard` checks their ids. With `zero_weight_masks`, the formula is `masked_mul`: the
/// result is 0 wherever the last factor is 0.
template <class T, int factors, class Guard, bool zero_weight_masks = false> struct Product {
    using Value = Arithmetic<T>;
    using Element = T;
    static constexpr bool branches = false;
    static constexpr int least_width = std::is_same_v<T, float> && !zero_weight_masks ? 1 : 16;
    static constexpr int slots = factors;

    /// Returns whether this loader can compute the formula of `message`.
    static bool fits(const Message& message) {
        bool result = message.count == factors &&
                      message.formula == (zero_weight_masks ? Formula::masked_mul : Formula::mul);
        for (int i = 0; result && i < factors; ++i) {
            result = !message.operands[i].scalar && message.operands[i].type == type_of<T>;
        }
        return result;
    }

    Product(const EdgeJob& job, const Operand* operands)
        : aligned_(is_aligned<Value, Guard>(job, 16 / sizeof(Element))) {
        for (int i = 0; i < factors; ++i) {
            operands_[i] = operands[i];
        }
    }

    KEYREDUCE_INLINE bool aligned(int /*lanes*/) const { return aligned_; }

    KEYREDUCE_INLINE Place32 at(std::int64_t entry, std::int64_t group) const {
        return {static_cast<std::uint32_t>(entry), static_cast<std::uint32_t>(group)};
    }

    template <class Pack, class Cursor, class At>
    KEYREDUCE_INLINE Pack load(Cursor cursor, std::int64_t head, const At& at) const {
        Pack product = Pack::all(1);
        unrolled<factors>([&](auto i) {
            Pack factor = Pack::load(start_at<T, Guard>(operands_[i], i, cursor, head), at);
            product = i == 0 ? factor : product * factor;
            if (zero_weight_masks && i == factors - 1) {
                product = unless_zero(factor, product);
            }
        });
        return product;
    }

private:
    Operand operands_[factors];
    bool aligned_;
};

/// Loads the product `Factors`, times the scale of the message if it has one. With `signs`, the
/// scale is also multiplied by a sign. A sign of -1 lets a min run as a max: min(x) = -max(-x).
template <class Factors, class Guard, bool signs = false> struct Scaled : Factors {
    using Value = typename Factors::Value;

    Scaled(const EdgeJob& job, const Message& message, Value sign = 1)
        : Factors(job, message.operands), scale_(message.scaled ? message.scale : Operand{}),
          sign_(sign), scaled_(message.scaled) {}

    template <class Cursor> KEYREDUCE_INLINE Value scale(Cursor cursor, std::int64_t head) const {
        // A GPU finds the address in any case, so that it needs no branch around the load.
        const Value* const start = start_at<Value, Guard>(scale_, scale_slot, cursor, head);
        const Value value = scaled_ ? *start : 1;
        return signs ? value * sign_ : value;
    }

    template <class Pack, class Cursor, class At>
    KEYREDUCE_INLINE Pack load(Cursor cursor, std::int64_t head, const At& at) const {
        return Factors::template load<Pack>(cursor, head, at) * Pack::all(scale(cursor, head));
    }

private:
    Operand scale_;
    Value sign_;
    bool scaled_;
};

/// Loads any message, multiplied by `sign` and masked if the job says so. It computes in `Lane`,
/// and branches at run time on the formula and on the type of each operand.
template <class Lane, class Guard> struct AnyMessage {
    using Value = Lane;
    using Element = Lane;
    static constexpr bool branches = true;
    static constexpr int least_width = 1;
    static constexpr int slots = operand_slots;

    AnyMessage(const EdgeJob& job, Value sign) : job_(job), sign_(sign) {
        // An array that stands in several slots is prefetched only once.
        each_operand(job, [&](const Operand& operand, int slot) {
            bool known = false;
            for (int i = 0; i < prefetched_count_; ++i) {
                known = known || prefetched_[i].operand.data == operand.data;
            }
            if (!known && should_prefetch(operand) && prefetched_count_ < max_prefetched) {
                prefetched_[prefetched_count_++] = {operand, slot};
            }
        });
    }

    bool aligned(int lanes) const { return is_aligned<Value, Guard>(job_, lanes); }

    KEYREDUCE_INLINE Place at(std::int64_t entry, std::int64_t group) const {
        return {entry, group};
    }

    void stage(const Mapping& mapping, Range entries, StagedSlot* table) const {
        each_operand(job_, [&](const Operand& operand, int slot) {
            stage_rows<Guard>(operand, mapping, entries, table[slot]);
        });
    }

    template <class Pack, class Cursor, class At>
    KEYREDUCE_INLINE Pack load(Cursor cursor, std::int64_t head, const At& at) const {
        const auto read = [&](const Operand& operand, int slot) {
            if (operand.scalar) {
                return Pack::all(*start_at<Value, Guard>(operand, slot, cursor, head));
            }
            return with_start(operand, slot, cursor, head,
                              [&](const auto* start) { return Pack::load(start, at); });
        };
        const auto scale_of = [&](const Message& message, int first) {
            return message.scaled
                       ? *start_at<Value, Guard>(message.scale, first + scale_slot, cursor, head)
                       : Value{1};
        };
        const auto formula_of = [&](const Message& message, int first) {
            return evaluate<Pack>(message.formula, message.count,
                                  [&](int i) { return read(message.operands[i], first + i); });
        };
        Pack value = formula_of(job_.message, 0) * Pack::all(scale_of(job_.message, 0) * sign_);
        if (!job_.masked) {
            return value;
        }
        Pack forward_message = formula_of(job_.forward_message, forward_slot) *
                               Pack::all(scale_of(job_.forward_message, forward_slot));
        return if_winner(forward_message, read(job_.extremum, extremum_slot), value);
    }

    template <class Fetch> void prefetch(Staged cursor, std::int64_t head, Fetch fetch) const {
        for (int i = 0; i < prefetched_count_; ++i) {
            with_start(prefetched_[i].operand, prefetched_[i].slot, cursor, head, fetch);
        }
    }

private:
    /// Calls `function` with a pointer to the start of a head, typed as the operand's elements.
    template <class Cursor, class Function>
    KEYREDUCE_INLINE static auto with_start(const Operand& operand, int slot, Cursor cursor,
                                            std::int64_t head, Function function) {
        return Inputs<Value>{nullptr, 0, operand.type}.with_row(0, 0, [&]<class T>(const T*) {
            return function(start_at<T, Guard>(operand, slot, cursor, head));
        });
    }

    struct Prefetched {
        Operand operand;
        int slot;
    };
    static constexpr int max_prefetched = 6;

    EdgeJob job_;
    Value sign_;
    Prefetched prefetched_[max_prefetched]{};
    int prefetched_count_ = 0;
};

/// Receives the dots from the engine's `sum_rows`, and stores each in the output row of its entry.
template <class Value, class Guard> struct DotSink {
    Outputs<Value> matrix;
    RowIds ids;
    /// Whether the dots are added to what the matrix holds. The matrix must then have the type
    /// `Value`, and one row per entry in the order of the entries.
    bool adds;

    template <class Lane>
    KEYREDUCE_INLINE void store(std::int64_t entry, std::int64_t head, const Lane& sum) const {
        store_pack(matrix, row_at<Guard>(ids, entry, 0), 0, head, sum);
    }

    /// Stores the dots of several entries at once, which is how the CPU calls. `Lane` is the CPU's
    /// pack of one lane.
    template <class Lane> void store(Range entries, std::int64_t head, const Lane* sums) const {
        const std::int64_t stride = matrix.stride;
        const auto each = [&](auto put) {
            for (std::int64_t i = 0; i < entries.size(); ++i) {
                put(entries.begin + i, sums[i]);
            }
        };
        if (matrix.type != type_of<Value> || ids.kind != RowIds::Kind::entry) {
            each([copy = *this, head](std::int64_t entry, Lane sum) {
                copy.store(entry, head, sum);
            });
        } else if (Value* const out = static_cast<Value*>(matrix.data) + head; adds) {
            each([&](std::int64_t entry, Lane sum) { out[entry * stride] += sum.reduce_add(); });
        } else {
            each([&](std::int64_t entry, Lane sum) { out[entry * stride] = sum.reduce_add(); });
        }
    }
};

} // namespace keyreduce::detail::spmm
