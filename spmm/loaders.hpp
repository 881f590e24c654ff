#pragma once

// Messages as loaders for the engine: see reduce/loaders.hpp. `AnyMessage` computes them all, and
// `Product` the common ones faster. The two give the same bits, or a derivative would miss winners.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "reduce/arithmetic.hpp"
#include "reduce/loaders.hpp"
#include "reduce/rows.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::spmm {

/// The matrices that go with arithmetic in `Value`.
template <class Value>
using Outputs = std::conditional_t<std::is_same_v<Value, float>, AnyRows<float, Float16, BFloat16>,
                                   AnyRows<double>>;
template <class Value>
using Inputs =
    std::conditional_t<std::is_same_v<Value, float>,
                       AnyRows<const float, const Float16, const BFloat16>, AnyRows<const double>>;

/// The cursor of a GPU, which looks up each row when it needs it.
struct Place {
    std::int64_t entry;
    std::int64_t group;
};

template <class Guard>
KEYREDUCE_INLINE std::int64_t row_at(const RowIds& ids, std::int64_t entry, std::int64_t group) {
    if (ids.kind == RowIds::Kind::int64) {
        return Guard::checked(static_cast<const std::int64_t*>(ids.data)[entry], ids.rows);
    }
    if (ids.kind == RowIds::Kind::int32) {
        return Guard::checked(static_cast<const std::int32_t*>(ids.data)[entry], ids.rows);
    }
    return ids.kind == RowIds::Kind::entry ? entry : group;
}

/// Where a head of `operand` starts, which is of the type `T` and has this `slot` when staged.
template <class T, class Guard, class Cursor>
KEYREDUCE_INLINE const T* start_at(const Operand& operand, int slot, Cursor cursor,
                                   std::int64_t head) {
    if constexpr (std::is_same_v<Cursor, Staged>) {
        return static_cast<const T*>(cursor[slot]) + (head * operand.head_stride);
    } else {
        return static_cast<const T*>(operand.data) + (head * operand.head_stride) +
               (row_at<Guard>(operand.ids, cursor.entry, cursor.group) * operand.row_stride);
    }
}

/// Fills `slot` with the row of `operand` for each of `entries`.
template <class Guard>
KEYREDUCE_LOOP void stage_rows(const Operand& operand, const Mapping& mapping, Range entries,
                               StagedSlot& slot) {
    const auto* const data = static_cast<const std::byte*>(operand.data);
    const std::int64_t stride = operand.row_stride * element_bytes(operand.type);
    const RowIds ids = operand.ids;
    const auto fill = [&](auto row_of) {
        for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
            slot[entry - entries.begin] = data + (row_of(entry) * stride);
        }
    };
    const auto fill_from = [&](const auto* list) {
        fill([&](std::int64_t entry) { return Guard::checked(list[entry], ids.rows); });
        // Scattered scalars are read here, many at a time, so that the vector loop finds them
        // cached. So many prefetches in a row would mostly be dropped.
        for (std::int64_t i = 0; operand.scalar && i < entries.size(); ++i) {
            static_cast<void>(*static_cast<const volatile char*>(slot[i]));
        }
    };
    if (ids.kind == RowIds::Kind::int64) {
        fill_from(static_cast<const std::int64_t*>(ids.data));
    } else if (ids.kind == RowIds::Kind::int32) {
        fill_from(static_cast<const std::int32_t*>(ids.data));
    } else if (ids.kind == RowIds::Kind::entry) {
        fill([](std::int64_t entry) { return entry; });
    } else {
        std::int64_t group = mapping.group_of_entry(entries.begin);
        fill([&](std::int64_t entry) { return group = mapping.group_from(group, entry); });
    }
}

/// Whether the rows of `operand` are likely to be outside the caches until they are fetched.
KEYREDUCE_INLINE bool is_far(const Operand& operand) {
    constexpr std::int64_t cached_elements = 1 << 16;
    return operand.ids.kind != RowIds::Kind::group && !operand.scalar &&
           operand.ids.rows * operand.row_stride > cached_elements;
}

template <class Value> bool is_aligned(const EdgeJob& job, int lanes) {
    bool aligned = true;
    each_operand(job, [&](const Operand& operand, int /*slot*/) {
        const Inputs<Value> matrix{operand.data, operand.row_stride, operand.type};
        aligned = aligned &&
                  (operand.scalar || (matrix.aligned(lanes) && operand.head_stride % lanes == 0));
    });
    return aligned;
}

/// What a `Product` does beyond multiplying its factors.
enum class Extra : std::uint8_t {
    nothing,
    /// It multiplies by the sign, and by the scale if there is one.
    scale,
    /// It gives 0 where its last factor is 0.
    gate,
};

/// The product of `factors` operands of type `T` that are not scalar.
template <class T, int factors, class Guard, Extra extra> struct Product {
    static constexpr bool with_scale = extra == Extra::scale;
    using Value = Arithmetic<T>;
    using Element = T;
    static constexpr bool branches = false;
    static constexpr int least_width = std::is_same_v<T, float> && extra != Extra::gate ? 1 : 16;
    static constexpr int slots = factors + (with_scale ? 1 : 0);

    Product(const EdgeJob& job, Value sign)
        : scale_(job.message.scaled ? job.message.scale : Operand{}), sign_(sign),
          scaled_(with_scale && job.message.scaled),
          aligned_(is_aligned<Value>(job, 16 / sizeof(Element))) {
        for (int i = 0; i < factors; ++i) {
            operands_[i] = job.message.operands[i];
            far_[i] = is_far(operands_[i]);
        }
    }

    KEYREDUCE_INLINE bool aligned(int /*lanes*/) const { return aligned_; }

    KEYREDUCE_INLINE Place at(std::int64_t entry, std::int64_t group) const {
        return {entry, group};
    }

    void stage(const Mapping& mapping, Range entries, StagedSlot* table) const {
        for (int i = 0; i < factors; ++i) {
            stage_rows<Guard>(operands_[i], mapping, entries, table[i]);
        }
        if constexpr (with_scale) {
            // A row of ones spares the loop a branch.
            static constexpr Value one = 1;
            const Operand ones{&one, 0, 0, type_of<Value>, true, {}};
            stage_rows<Guard>(scaled_ ? scale_ : ones, mapping, entries, table[factors]);
        }
    }

    template <class Pack, class Cursor, class At>
    KEYREDUCE_INLINE Pack load(Cursor cursor, std::int64_t head, const At& at) const {
        Pack product;
        each_factor([&](int i) {
            Pack factor = Pack::load(start_at<T, Guard>(operands_[i], i, cursor, head), at);
            product = i == 0 ? factor : product * factor;
            if (extra == Extra::gate && i == factors - 1) {
                product = unless_zero(factor, product);
            }
        });
        if constexpr (with_scale) {
            const bool reads = scaled_ || std::is_same_v<Cursor, Staged>;
            const Value scale = reads ? *start_at<Value, Guard>(scale_, factors, cursor, head) : 1;
            product = product * Pack::all(scale * sign_);
        }
        return product;
    }

    template <class Fetch> void prefetch(Staged cursor, std::int64_t head, Fetch fetch) const {
        each_factor([&](int i) {
            if (far_[i] && (head == 0 || operands_[i].head_stride != 0)) {
                fetch(start_at<T, Guard>(operands_[i], i, cursor, head));
            }
        });
    }

private:
    template <class Visit> KEYREDUCE_INLINE static void each_factor(Visit visit) {
        static_assert(factors >= 1 && factors <= 3);
        visit(0);
        if constexpr (factors > 1) {
            visit(1);
        }
        if constexpr (factors > 2) {
            visit(2);
        }
    }

    Operand operands_[factors];
    Operand scale_;
    Value sign_;
    bool scaled_;
    bool aligned_;
    bool far_[factors];
};

/// Any message, of operands of any types that go with `Lane`, times `sign`.
template <class Lane, class Guard> struct AnyMessage {
    using Value = Lane;
    using Element = Lane;
    static constexpr bool branches = true;
    static constexpr int least_width = 1;
    static constexpr int slots = operand_slots;

    AnyMessage(const EdgeJob& job, Value sign) : job_(job), sign_(sign) {
        each_operand(job, [&](const Operand& operand, int slot) {
            bool known = false;
            for (int i = 0; i < far_count_; ++i) {
                known = known || far_[i].operand.data == operand.data;
            }
            if (!known && is_far(operand) && far_count_ < max_far) {
                far_[far_count_++] = {operand, slot};
            }
        });
    }

    bool aligned(int lanes) const { return is_aligned<Value>(job_, lanes); }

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
        Pack value =
            evaluate<Pack>(job_.message, 0, read) * Pack::all(scale_of(job_.message, 0) * sign_);
        if (!job_.contested) {
            return value;
        }
        Pack entrant = evaluate<Pack>(job_.entrant, entrant_slot, read) *
                       Pack::all(scale_of(job_.entrant, entrant_slot));
        return if_winner(entrant, read(job_.best, best_slot), value);
    }

    template <class Fetch> void prefetch(Staged cursor, std::int64_t head, Fetch fetch) const {
        for (int i = 0; i < far_count_; ++i) {
            with_start(far_[i].operand, far_[i].slot, cursor, head, fetch);
        }
    }

private:
    template <class Cursor, class Function>
    KEYREDUCE_INLINE static auto with_start(const Operand& operand, int slot, Cursor cursor,
                                            std::int64_t head, Function function) {
        return Inputs<Value>{nullptr, 0, operand.type}.with_row(0, 0, [&]<class T>(const T*) {
            return function(start_at<T, Guard>(operand, slot, cursor, head));
        });
    }

    /// The formula of `message`, whose operands have the slots from `first` on.
    template <class Pack, class Read>
    KEYREDUCE_INLINE static Pack evaluate(const Message& message, int first, const Read& read) {
        const auto operand = [&](int i) { return read(message.operands[i], first + i); };
        Pack value = message.count > 0 ? operand(0) : Pack::all(1);
        if (message.count > 1) {
            Pack b = operand(1);
            if (message.formula == Formula::mul || message.formula == Formula::mul_add) {
                value = value * b;
            } else if (message.formula == Formula::gate) {
                value = unless_zero(b, value * b);
            } else if (message.formula == Formula::div) {
                value = value / b;
            } else {
                value = message.formula == Formula::add ? value + b : value - b;
            }
        }
        if (message.count > 2) {
            Pack c = operand(2);
            value = message.count == 3 ? value * c : value + (c * operand(3));
        }
        return value;
    }

    struct Far {
        Operand operand;
        int slot;
    };
    static constexpr int max_far = 6;

    EdgeJob job_;
    Value sign_;
    Far far_[max_far]{};
    int far_count_ = 0;
};

/// Stores the sums of a dot, in the row of each entry.
template <class Value, class Guard> struct DotSink {
    Outputs<Value> matrix;
    RowIds ids;

    template <class Lane>
    KEYREDUCE_INLINE void store(std::int64_t entry, std::int64_t head, const Lane& sum) const {
        store_pack(matrix, row_at<Guard>(ids, entry, 0), 0, head, sum);
    }
};

} // namespace keyreduce::detail::spmm
