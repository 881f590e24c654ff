#pragma once

// Messages as loaders for the engine: see reduce/loaders.hpp. `AnyMessage` computes them all, and
// `Product` the common ones faster. The two give the same bits, or a derivative would miss winners.

#include <cstdint>
#include <type_traits>

#include "reduce/arithmetic.hpp"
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

struct Place {
    std::int64_t entry;
    std::int64_t group;
    std::int64_t head;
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

/// Where the head of `operand` starts that belongs to `place`, in elements.
template <class Guard>
KEYREDUCE_INLINE std::int64_t offset_at(const Operand& operand, Place place) {
    return (row_at<Guard>(operand.ids, place.entry, place.group) * operand.row_stride) +
           (place.head * operand.head_stride);
}

template <class T, class Guard>
KEYREDUCE_INLINE const T* start_at(const Operand& operand, Place place) {
    return static_cast<const T*>(operand.data) + offset_at<Guard>(operand, place);
}

/// Whether the rows of `operand` are likely to be outside the caches until they are fetched.
KEYREDUCE_INLINE bool is_far(const Operand& operand) {
    constexpr std::int64_t cached_elements = 1 << 16;
    const RowIds::Kind kind = operand.ids.kind;
    return kind != RowIds::Kind::group && !(operand.scalar && kind == RowIds::Kind::entry) &&
           operand.ids.rows * operand.row_stride > cached_elements;
}

template <class Value> bool is_aligned(const EdgeJob& job, int lanes) {
    bool aligned = true;
    each_operand(job, [&](const Operand& operand) {
        const Inputs<Value> matrix{operand.data, operand.row_stride, operand.type};
        aligned = aligned &&
                  (operand.scalar || (matrix.aligned(lanes) && operand.head_stride % lanes == 0));
    });
    return aligned;
}

/// The product of `factors` operands of type `T` that are not scalar, times `sign` and the scale.
template <class T, int factors, class Guard, bool with_scale = true> struct Product {
    using Value = Arithmetic<T>;
    using Element = T;
    static constexpr bool branches = false;
    static constexpr int least_width = std::is_same_v<T, float> ? 1 : 16;

    struct Cursor {
        const T* starts[factors];
        Value scale;
    };

    Product(const EdgeJob& job, Value sign)
        : scale_(job.message.scale), sign_(sign), scaled_(job.message.scaled),
          far_scale_(scaled_ && is_far(scale_)),
          aligned_(is_aligned<Value>(job, 16 / sizeof(Element))) {
        for (int i = 0; i < factors; ++i) {
            operands_[i] = job.message.operands[i];
            far_[i] = is_far(operands_[i]);
        }
    }

    KEYREDUCE_INLINE bool aligned(int /*lanes*/) const { return aligned_; }

    KEYREDUCE_INLINE Cursor at(std::int64_t entry, std::int64_t group, std::int64_t head) const {
        const Place place{entry, group, head};
        Cursor cursor;
        each_factor([&](int i) { cursor.starts[i] = start_at<T, Guard>(operands_[i], place); });
        cursor.scale =
            with_scale && scaled_ ? *start_at<Value, Guard>(scale_, place) * sign_ : sign_;
        return cursor;
    }

    template <class Pack, class At>
    KEYREDUCE_INLINE Pack load(const Cursor& cursor, const At& at) const {
        Pack product;
        each_factor([&](int i) {
            const Pack factor = Pack::load(cursor.starts[i], at);
            product = i == 0 ? factor : product * factor;
        });
        return with_scale ? product * Pack::all(cursor.scale) : product;
    }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(std::int64_t entry, std::int64_t head, Fetch fetch) const {
        const Place place{entry, 0, head};
        each_factor([&](int i) {
            if (far_[i]) {
                fetch.row(start_at<T, Guard>(operands_[i], place));
            }
        });
        if (with_scale && far_scale_) {
            fetch.element(start_at<Value, Guard>(scale_, place));
        }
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
    bool far_scale_;
    bool aligned_;
    bool far_[factors];
};

/// Any message, of operands of any types that go with `Lane`, times `sign`.
template <class Lane, class Guard> struct AnyMessage {
    using Value = Lane;
    using Element = Lane;
    using Cursor = Place;
    static constexpr bool branches = true;
    static constexpr int least_width = 1;

    AnyMessage(const EdgeJob& job, Value sign) : job_(job), sign_(sign) {
        each_operand(job, [&](const Operand& operand) {
            bool known = false;
            for (int i = 0; i < far_count_; ++i) {
                known = known || far_[i].data == operand.data;
            }
            if (!known && is_far(operand) && far_count_ < max_far) {
                far_[far_count_++] = operand;
            }
        });
    }

    bool aligned(int lanes) const { return is_aligned<Value>(job_, lanes); }

    KEYREDUCE_INLINE Cursor at(std::int64_t entry, std::int64_t group, std::int64_t head) const {
        return {entry, group, head};
    }

    template <class Pack, class At> KEYREDUCE_INLINE Pack load(Place place, const At& at) const {
        const Pack value = evaluate<Pack>(job_.message, sign_, place, at);
        if (!job_.contested) {
            return value;
        }
        return if_winner(evaluate<Pack>(job_.entrant, 1, place, at),
                         read<Pack>(job_.best, place, at), value);
    }

    template <class Fetch>
    KEYREDUCE_INLINE void prefetch(std::int64_t entry, std::int64_t head, Fetch fetch) const {
        for (int i = 0; i < far_count_; ++i) {
            const Operand& operand = far_[i];
            Inputs<Value>{operand.data, 0, operand.type}.with_row(
                0, offset_at<Guard>(operand, {entry, 0, head}), [&](const auto* start) {
                    if (operand.scalar) {
                        fetch.element(start);
                    } else {
                        fetch.row(start);
                    }
                });
        }
    }

private:
    template <class Pack, class At>
    KEYREDUCE_INLINE static Pack read(const Operand& operand, Place place, const At& at) {
        const std::int64_t offset = offset_at<Guard>(operand, place);
        if (operand.scalar) {
            return Pack::all(static_cast<const Value*>(operand.data)[offset]);
        }
        return load_pack<Pack>(Inputs<Value>{operand.data, 0, operand.type}, 0, offset, at);
    }

    template <class Pack, class At>
    KEYREDUCE_INLINE static Pack evaluate(const Message& message, Value sign, Place place,
                                          const At& at) {
        Pack value = message.count > 0 ? read<Pack>(message.operands[0], place, at) : Pack::all(1);
        if (message.count > 1) {
            const Pack b = read<Pack>(message.operands[1], place, at);
            switch (message.formula) {
            case Formula::add:
                value = value + b;
                break;
            case Formula::sub:
                value = value - b;
                break;
            case Formula::div:
                value = value / b;
                break;
            case Formula::gate:
                value = unless_zero(b, value * b);
                break;
            default:
                value = value * b;
            }
        }
        if (message.count > 2) {
            const Pack c = read<Pack>(message.operands[2], place, at);
            value = message.count == 3 ? value * c
                                       : value + (c * read<Pack>(message.operands[3], place, at));
        }
        return value * Pack::all(message.scaled
                                     ? *start_at<Value, Guard>(message.scale, place) * sign
                                     : sign);
    }

    static constexpr int max_far = 6;

    EdgeJob job_;
    Value sign_;
    Operand far_[max_far];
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
