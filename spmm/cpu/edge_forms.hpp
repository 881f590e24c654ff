#pragma once

// Which forms of edge_loop.hpp are compiled, and which of them compute a job. Each form lengthens
// every install, so the rarer messages and types have fewer tiles or none. The choice depends on
// the job's sizes and types alone. Include this header only in files that are compiled once per
// instruction set.

#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "reduce/cpu/schedule.hpp"
#include "spmm/cpu/edge_loop.hpp"
#include "spmm/jobs.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// A row that ends with at most this many columns gets a short last vector, in the loops that read
/// their ids themselves.
inline constexpr int short_lanes = 4;

/// The loops of one form, for each size of tile.
template <class Value> struct EdgeLoops {
    using Loop = std::int64_t (*)(const EdgeTile<Value>&);

    Form form;
    Type type;
    /// The greatest number of vectors in a tile.
    int packs;
    /// `wide[i]` takes `i + 1` whole vectors.
    Loop wide[tuning::max_edge_packs];
    /// `short_ended[i]` takes `i + 1` whole vectors, and up to `short_lanes` columns more. It may
    /// be null.
    Loop short_ended[tuning::max_edge_packs - 1];
    /// `narrow[i]` takes `i + 1` columns, which are less than a whole vector. It may be null.
    Loop narrow[full_lanes<Value>];

    Loop for_columns(std::int64_t columns) const {
        constexpr int lanes = full_lanes<Value>;
        if (columns < lanes) {
            return narrow[columns - 1];
        }
        const std::int64_t before_last = (columns - 1) / lanes;
        const bool ends_short = columns - (before_last * lanes) <= short_lanes;
        return ends_short && short_ended[0] != nullptr ? short_ended[before_last - 1]
                                                       : wide[before_last];
    }
};

/// Returns the loop for fewer columns than a whole vector has. It uses one or two shorter vectors.
template <class T, Form form, unsigned columns> constexpr auto narrow_loop() {
    return &EdgeLoop < T, form, std::bit_floor(columns),
           std::has_single_bit(columns) ? 1 : 2 > ::run;
}

template <class T, Form form> constexpr EdgeLoops<Arithmetic<T>> compile_loops() {
    constexpr int lanes = full_lanes<Arithmetic<T>>;
    constexpr bool usual =
        std::is_same_v<T, float> && form.forward_factors == 0 && !form.zero_weight_masks;
    // The rows of a gradient block are wide, and its tiles should span several cache lines.
    constexpr int packs = usual || form.zero_weight_masks ? tuning::max_edge_packs : max_packs;
    constexpr int narrow = usual && !form.spans_heads ? lanes - 1 : 0;
    constexpr int short_ended = form.id_bytes > 0 && lanes > short_lanes ? packs - 1 : 0;
    return []<int... pack, int... whole, int... column>(std::integer_sequence<int, pack...>,
                                                        std::integer_sequence<int, whole...>,
                                                        std::integer_sequence<int, column...>) {
        return EdgeLoops<Arithmetic<T>>{form,
                                        type_of<T>,
                                        sizeof...(pack),
                                        {&EdgeLoop<T, form, lanes, pack + 1>::run...},
                                        {&EdgeLoop<T, form, lanes, whole + 2, short_lanes>::run...},
                                        {narrow_loop<T, form, column + 1>()...}};
    }(std::make_integer_sequence<int, packs>(), std::make_integer_sequence<int, short_ended>(),
           std::make_integer_sequence<int, narrow>());
}

/// Returns the form of a sum or max of the product of `factors` rows.
constexpr Form sum_form(int factors) { return {.combiner = Form::sum, .factors = factors}; }
constexpr Form max_form(int factors) { return {.combiner = Form::max, .factors = factors}; }

/// Returns the form that gives each edge the dot of one more row with the product of `factors`
/// rows.
constexpr Form dot_form(int factors) { return {.factors = factors, .dots = true}; }

/// Returns `form` with the dots of its product too, from the same reading of the rows. That gives
/// the gradients of a factor and of the scale together.
constexpr Form with_dots(Form form) {
    form.dots = true;
    return form;
}

/// Returns `form` for only those columns in which a forward message of `factors` rows attained the
/// min or max.
constexpr Form masked_by(int factors, Form form) {
    form.forward_factors = factors;
    return form;
}

/// Returns `form` for tiles that hold several narrow heads, as in attention.
constexpr Form across_heads(Form form) {
    form.spans_heads = true;
    return form;
}

/// Every type has the sum, the max and the dot of SpMM (one factor) and of relational SpMM (two).
#define KEYREDUCE_LOOPS_OF_EVERY_TYPE(T)                                                           \
    compile_loops<T, sum_form(1)>(), compile_loops<T, sum_form(2)>(),                              \
        compile_loops<T, max_form(1)>(), compile_loops<T, max_form(2)>(),                          \
        compile_loops<T, dot_form(1)>(), compile_loops<T, dot_form(2)>()

inline constexpr Form weighted_block{
    .combiner = Form::sum, .factors = 2, .zero_weight_masks = true};

inline constexpr EdgeLoops<double> double_loops[]{KEYREDUCE_LOOPS_OF_EVERY_TYPE(double),
                                                  compile_loops<double, weighted_block>()};

inline constexpr EdgeLoops<float> float_loops[]{
    compile_loops<float, Form{.combiner = Form::sum, .id_bytes = 4}>(),
    compile_loops<float, Form{.combiner = Form::sum, .id_bytes = 8}>(),
    KEYREDUCE_LOOPS_OF_EVERY_TYPE(float), compile_loops<float, with_dots(sum_form(1))>(),
    compile_loops<float, with_dots(sum_form(2))>(),
    compile_loops<float, across_heads(sum_form(1))>(),
    compile_loops<float, across_heads(with_dots(sum_form(1)))>(),
    compile_loops<float, across_heads(dot_form(1))>(),
    // The backward pass of a min or max is always in float32. It first counts the ties, as the
    // masked sum of the empty product. In a factor's gradient, the incoming gradient then takes the
    // place of that factor.
    compile_loops<float, masked_by(1, sum_form(0))>(),
    compile_loops<float, masked_by(2, sum_form(0))>(),
    compile_loops<float, masked_by(1, sum_form(1))>(),
    compile_loops<float, masked_by(2, sum_form(2))>(),
    compile_loops<float, masked_by(1, with_dots(sum_form(1)))>(),
    compile_loops<float, masked_by(2, with_dots(sum_form(2)))>(),
    compile_loops<float, weighted_block>(), KEYREDUCE_LOOPS_OF_EVERY_TYPE(Float16),
    KEYREDUCE_LOOPS_OF_EVERY_TYPE(BFloat16)};

#undef KEYREDUCE_LOOPS_OF_EVERY_TYPE

/// Returns whether tiles should span heads. The heads of a row must together fill a vector.
template <class Value> constexpr bool has_narrow_heads(Shape shape) {
    return shape.heads > 1 && shape.width > 1 &&
           shape.width <
               lesser(tuning::wide_head_columns, tuning::max_edge_packs * full_lanes<Value>) &&
           shape.size() >= full_lanes<Value>;
}

/// Returns how many narrow heads a tile can span. Their scales must fit in one vector.
template <class Value> constexpr std::int64_t heads_per_tile(std::int64_t width) {
    return lesser<std::int64_t>(full_lanes<Value>,
                                tuning::max_edge_packs * full_lanes<Value> / width);
}

/// Returns how often a loop can add the neighbouring terms of a head without mixing two heads.
constexpr int halvings_of(std::int64_t width) {
    return lesser(std::countr_zero(static_cast<std::uint64_t>(width)), max_halvings);
}

/// Returns whether a job repays waking other threads.
template <class Value>
constexpr bool is_worth_threads(std::int64_t edges, std::int64_t groups, Shape shape) {
    const std::int64_t vectors = ceil_div<std::int64_t>(shape.size(), full_lanes<Value>);
    return tuning::is_worth_threads(greater(edges, groups), vectors);
}

/// The loops that compute a job. If both are there, they take turns on each run of staged edges,
/// and the second finds the rows in the cache.
template <class Value> struct ChosenLoops {
    const EdgeLoops<Value>* groups = nullptr;
    const EdgeLoops<Value>* dots = nullptr;

    bool found() const { return groups != nullptr || dots != nullptr; }
    const EdgeLoops<Value>& first() const { return groups != nullptr ? *groups : *dots; }
};

/// Chooses the loops for `job`. It finds none if the job needs the general engine.
template <class Value> class LoopChoice {
public:
    explicit LoopChoice(const spmm::EdgeJob& job) : job_(job) {
        const spmm::Message& message = job.message;
        const bool is_dot = job.aggregation == spmm::Aggregation::dot;
        const bool is_sum =
            job.aggregation == spmm::Aggregation::sum || job.aggregation == spmm::Aggregation::mean;
        form_ = {.combiner = is_dot ? Form::none : (is_sum ? Form::sum : Form::max),
                 .factors = message.count - (is_dot ? 1 : 0),
                 .forward_factors = job.masked ? job.forward_message.count : 0,
                 .dots = is_dot || job.fused_dot.out != nullptr,
                 .zero_weight_masks = message.formula == spmm::Formula::masked_mul};
        type_ = message.count > 0 ? message.operands[0].type : job.arithmetic;
        // A head wider than `fine_columns` can be cut between two tasks, which would then race to
        // write the same dot.
        fits_ = job.aggregation != spmm::Aggregation::none && !(is_dot && message.scaled) &&
                (message.formula == spmm::Formula::mul || form_.zero_weight_masks) &&
                (!job.masked || (job.forward_message.formula == spmm::Formula::mul &&
                                 job.forward_message.count > 0)) &&
                (job.fused_dot.out == nullptr || job.shape.width <= tuning::fine_columns);
        spmm::each_operand(job, [&](const spmm::Operand& operand, int slot) {
            if (slot != spmm::scale_slot && slot != spmm::forward_slot + spmm::scale_slot) {
                fits_ = fits_ && !operand.scalar && operand.type == type_;
                dense_heads_ = dense_heads_ && operand.head_stride == job.shape.width;
            }
        });
    }

    ChosenLoops<Value> loops() const {
        Form special = form_;
        special.spans_heads = dense_heads_ && has_narrow_heads<Value>(job_.shape);
        special.id_bytes = readable_id_bytes();
        const ChosenLoops<Value> chosen = fits_ ? loops_of(special) : ChosenLoops<Value>{};
        return chosen.found() || !fits_ ? chosen : loops_of(form_);
    }

private:
    /// Returns the size of the ids if a loop could read them itself, and otherwise 0. That takes
    /// rows of one tile, and scales that are in the order of the entries. Wider rows share the cost
    /// of staging among their tiles.
    int readable_id_bytes() const {
        using Kind = spmm::RowIds::Kind;
        const spmm::Message& message = job_.message;
        const spmm::RowIds& ids = message.operands[0].ids;
        const bool readable =
            job_.shape.heads == 1 &&
            job_.shape.width <= std::int64_t{tuning::max_edge_packs} * full_lanes<Value> &&
            ids.first == 0 &&
            (!message.scaled ||
             (message.scale.ids.kind == Kind::entry && message.scale.row_stride == 1));
        return readable && ids.kind == Kind::int32 ? 4
                                                   : (readable && ids.kind == Kind::int64 ? 8 : 0);
    }

    ChosenLoops<Value> loops_of(Form form) const {
        const EdgeLoops<Value>* const whole = find(form);
        if (form.combiner == Form::none) {
            return {nullptr, whole};
        }
        // The fused loop writes the partial dots of a whole run before any is summed. Their buffer
        // holds one vector per edge.
        const auto [heads, width] = job_.shape;
        const bool has_room = !form.spans_heads || lesser(heads, heads_per_tile<Value>(width)) *
                                                           (width >> halvings_of(width)) <=
                                                       full_lanes<Value>;
        if ((whole != nullptr && has_room) || !form.dots) {
            return {whole, nullptr};
        }
        Form dots = form;
        dots.combiner = Form::none;
        form.dots = false;
        const ChosenLoops<Value> both{find(form), find(dots)};
        return both.groups != nullptr && both.dots != nullptr ? both : ChosenLoops<Value>{};
    }

    const EdgeLoops<Value>* find(Form form) const {
        const auto among = [&](const auto& all) -> const EdgeLoops<Value>* {
            for (const EdgeLoops<Value>& loops : all) {
                if (loops.type == type_ && loops.form == form &&
                    (form.spans_heads || job_.shape.width >= full_lanes<Value> ||
                     loops.narrow[0] != nullptr)) {
                    return &loops;
                }
            }
            return nullptr;
        };
        if constexpr (std::is_same_v<Value, float>) {
            return among(float_loops);
        } else {
            return among(double_loops);
        }
    }

    const spmm::EdgeJob& job_;
    Form form_;
    Type type_;
    bool fits_;
    /// Whether the heads of every row follow each other without a gap.
    bool dense_heads_ = true;
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
