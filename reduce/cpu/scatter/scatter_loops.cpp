// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "reduce/cpu/scatter/scatter_loops.hpp"

#include <cstring>
#include <type_traits>

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include "reduce/cpu/isa.hpp"
#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/scatter/scatter_rules.hpp"
#include "reduce/cpu/validation.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

/// A stride or width of 1, for which a loop is compiled without the multiplication.
using One = std::integral_constant<int, 1>;

template <class Id>
void read_ids(const Id* ids, std::int64_t stride, std::int64_t count, std::int64_t bound,
              std::int64_t* out) {
    const auto last = static_cast<std::uint64_t>(bound - 1);
    const auto read = [&](auto step) {
        std::uint64_t found = 0;
        KEYREDUCE_VECTORISE(reduction(| : found))
        for (std::int64_t i = 0; i < count; ++i) {
            const std::int64_t id = ids[i * step];
            out[i] = id;
            found |= static_cast<std::uint64_t>(id) | (last - static_cast<std::uint64_t>(id));
        }
        return found;
    };
    // The next stage's ids arrive while the rows of this one are added.
    constexpr std::int64_t per_line = 64 / sizeof(Id);
    for (std::int64_t i = 0; stride == 1 && count == tuning::scatter_stage_rows && i < count;
         i += per_line) {
        prefetch_line(ids + count + i);
    }
    // The top bit is set by an id that is negative or too large.
    const std::uint64_t flags = stride == 1 ? read(One()) : read(stride);
    for (std::int64_t i = 0; (flags >> 63U) != 0 && i < count; ++i) {
        checked(out[i], bound);
    }
}

/// Writes the checked group of each of the task's rows to `groups_of_rows`.
KEYREDUCE_LOOP void read_groups(const ScatterIndex& index, const ScatterTask& task,
                                std::int64_t groups, std::int64_t* groups_of_rows) {
    const std::int64_t first =
        (task.batch * index.batch_stride) + (task.rows.begin * index.row_stride);
    const std::int64_t count = task.rows.size();
    const std::int64_t period = index.period;
    const std::int64_t bound = period == 1 ? groups : groups / period;
    if (index.type == Type::int32) {
        read_ids(static_cast<const std::int32_t*>(index.data) + first, index.row_stride, count,
                 bound, groups_of_rows);
    } else {
        read_ids(static_cast<const std::int64_t*>(index.data) + first, index.row_stride, count,
                 bound, groups_of_rows);
    }
    if (period > 1) {
        std::int64_t column = task.rows.begin % period;
        for (std::int64_t i = 0; i < count; ++i) {
            groups_of_rows[i] = (groups_of_rows[i] * period) + column;
            column = column + 1 == period ? 0 : column + 1;
        }
    }
}

/// Keeps the rows of a stage that belong to `groups`, and returns their number. It moves their
/// groups to the front of `slots`, counted from `groups.begin`, and lists the rows in `rows`.
std::int64_t keep_groups(Range groups, Range stage, std::int64_t* slots, std::int64_t* rows) {
    std::int64_t kept = 0;
    std::int64_t i = 0;
#ifdef __AVX512F__
    using Lanes = Pack<std::int64_t, 8>;
    for (; i + 8 <= stage.size(); i += 8) {
        const auto slot = __builtin_bit_cast(__m512i, Lanes::load(slots, i).vector - groups.begin);
        const auto row = __builtin_bit_cast(
            __m512i, Vector<std::int64_t, 8>{0, 1, 2, 3, 4, 5, 6, 7} + (stage.begin + i));
        const __mmask8 inside = _mm512_cmplt_epu64_mask(slot, _mm512_set1_epi64(groups.size()));
        _mm512_storeu_si512(slots + kept, _mm512_maskz_compress_epi64(inside, slot));
        _mm512_storeu_si512(rows + kept, _mm512_maskz_compress_epi64(inside, row));
        kept += __builtin_popcount(inside);
    }
#endif
    for (; i < stage.size(); ++i) {
        const std::int64_t slot = slots[i] - groups.begin;
        slots[kept] = slot;
        rows[kept] = stage.begin + i;
        kept += static_cast<std::uint64_t>(slot) < static_cast<std::uint64_t>(groups.size());
    }
    return kept;
}

KEYREDUCE_LOOP std::int64_t read_stage(const ScatterJob& job, const ScatterTask& task, Range stage,
                                       std::int64_t* slots, std::int64_t* rows) {
    read_groups(job.index, {task.batch, stage, {}}, job.sizes.groups, slots);
    return task.groups.size() == job.sizes.groups ? stage.size()
                                                  : keep_groups(task.groups, stage, slots, rows);
}

/// Calls `visit(count, slots, row_of)` for the task's rows, one stage at a time. Row `row_of(i)`
/// belongs to the group `task.groups.begin + slots[i]`.
template <class Visit>
void each_stage(const ScatterJob& job, const ScatterTask& task, ReadStage read, Visit visit) {
    alignas(64) std::int64_t slots[tuning::scatter_stage_rows];
    alignas(64) std::int64_t rows[tuning::scatter_stage_rows];
    for (std::int64_t begin = task.rows.begin; begin < task.rows.end;
         begin += tuning::scatter_stage_rows) {
        const Range stage{begin, lesser(begin + tuning::scatter_stage_rows, task.rows.end)};
        const std::int64_t kept = read(job, task, stage, slots, rows);
        if (task.groups.size() == job.sizes.groups) {
            visit(kept, slots, [begin](std::int64_t i) { return begin + i; });
        } else {
            // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): `read` lists the rows
            visit(kept, slots, [&rows](std::int64_t i) { return rows[i]; });
        }
    }
}

/// Returns whether a stage seems to consist of runs of one group, as a sorted index does. Only the
/// speed depends on the answer.
bool has_runs(const std::int64_t* slots, std::int64_t count) {
    return count >= 32 && (slots[0] == slots[7]) + (slots[8] == slots[15]) +
                                  (slots[16] == slots[19]) + (slots[20] == slots[23]) +
                                  (slots[24] == slots[25]) + (slots[28] == slots[29]) >=
                              5;
}

template <class T> Arithmetic<T> element(const T* values, std::int64_t position) {
    return Pack<Arithmetic<T>, 1>::load(values, position).vector;
}

/// Adds the task's rows to the states of their groups, in the order of the rows.
template <class T, class Rule>
void add_rows(const ScatterJob& job, const ScatterTask& task, ReadStage read, Rule rule,
              Accumulators into) {
    using State = Rule::State;
    const T* const values =
        static_cast<const T*>(job.values.data) + (task.batch * job.batch_stride);
    auto* const states = static_cast<State*>(into.states);
    std::int64_t* const counts = into.counts;
    const std::int64_t width = job.sizes.width;
    const std::int64_t stride = job.values.stride;
    each_stage(job, task, read, [&](std::int64_t count, const std::int64_t* slots, auto row_of) {
        if (!few_loops && width == 1 && has_runs(slots, count)) {
            // The state stays in a register, so no addition waits for the store before it.
            for (std::int64_t i = 0; i < count;) {
                const std::int64_t first = i;
                const std::int64_t slot = slots[i];
                State state = states[slot];
                do {
                    rule.add(state, element(values, row_of(i) * stride), row_of(i));
                    ++i;
                } while (i < count && slots[i] == slot);
                states[slot] = state;
                if (counts != nullptr) {
                    counts[slot] += i - first;
                }
            }
            return;
        }
        if (!few_loops && width == 1) {
            KEYREDUCE_PRAGMA(GCC unroll 4)
            for (std::int64_t i = 0; i < count; ++i) {
                rule.add(states[slots[i]], element(values, row_of(i) * stride), row_of(i));
            }
        } else {
            for (std::int64_t i = 0; i < count; ++i) {
                const std::int64_t row = row_of(i);
                const T* const from = values + (row * stride);
                State* const to = states + (slots[i] * width);
                std::int64_t column = 0;
                if constexpr (std::is_same_v<Rule, Float64Accumulator<float, false>>) {
                    using Lanes = Pack<double, register_bytes / sizeof(double)>;
                    constexpr std::int64_t lanes = sizeof(Lanes) / sizeof(double);
                    for (; column + lanes <= width; column += lanes) {
                        (Lanes::load(to, column) + Lanes::load(from, column)).store(to, column);
                    }
                }
                for (; column < width; ++column) {
                    rule.add(to[column], element(from, column), row);
                }
            }
        }
        for (std::int64_t i = 0; counts != nullptr && i < count; ++i) {
            ++counts[slots[i]];
        }
    });
}

template <class T, class Rule>
KEYREDUCE_LOOP void accumulate(const ScatterJob& job, const ScatterTask& task, ReadStage read,
                               Accumulators into) {
    const Rule rule(job);
    auto* const states = static_cast<Rule::State*>(into.states);
    const std::int64_t size = task.groups.size() * job.sizes.width;
    KEYREDUCE_VECTORISE()
    for (std::int64_t i = 0; i < size; ++i) {
        states[i] = rule.start();
    }
    if (into.counts != nullptr) {
        std::memset(into.counts, 0, task.groups.size() * sizeof(std::int64_t));
    }
    add_rows<T>(job, task, read, rule, into);
}

template <class Rule>
KEYREDUCE_LOOP void merge(const ScatterJob& job, std::int64_t groups, Accumulators from,
                          Accumulators into) {
    const Rule rule(job);
    const auto* const later = static_cast<const Rule::State*>(from.states);
    auto* const states = static_cast<Rule::State*>(into.states);
    const std::int64_t size = groups * job.sizes.width;
    KEYREDUCE_VECTORISE()
    for (std::int64_t i = 0; i < size; ++i) {
        rule.merge(states[i], later[i]);
    }
    const std::int64_t counted = into.counts != nullptr ? groups : 0;
    KEYREDUCE_VECTORISE()
    for (std::int64_t group = 0; group < counted; ++group) {
        into.counts[group] += from.counts[group];
    }
}

template <class Result, class Rule>
KEYREDUCE_LOOP void finish(const ScatterJob& shared, std::int64_t groups, Accumulators from,
                           void* out) {
    // With a copy of the job, the compiler knows that the stores cannot change it.
    const ScatterJob job = shared;
    const Rule rule(job);
    const auto* const states = static_cast<const Rule::State*>(from.states);
    using Value = decltype(rule.result(*states, job));
    const auto store = [results = static_cast<Result*>(out)](std::int64_t i, Value value) {
        Pack<Value, 1>{value}.store(results, i);
    };
    const std::int64_t width = job.sizes.width;
    if (from.counts == nullptr) {
        KEYREDUCE_VECTORISE()
        for (std::int64_t i = 0; i < groups * width; ++i) {
            store(i, rule.result(states[i], job));
        }
        return;
    }
    const Value empty = std::is_integral_v<Value> ? static_cast<Value>(job.empty.integer)
                                                  : static_cast<Value>(job.empty.real);
    for (std::int64_t group = 0; group < groups; ++group) {
        const std::int64_t count = from.counts[group];
        for (std::int64_t i = group * width; i < (group + 1) * width; ++i) {
            Value value = rule.result(states[i], job);
            if (job.op == ScatterOp::mean) {
                value /= static_cast<Value>(greater<std::int64_t>(count, 1));
            }
            // Indexing avoids a branch, which many empty groups would make unpredictable.
            const Value choices[] = {value, empty};
            store(i, choices[count == 0]);
        }
    }
}

/// Calls `keep(i, error)` for each addition `before[i] + added[i]` whose rounding error could
/// matter.
///
/// An addition errs by at most u |sum|, where u is the unit roundoff. As long as |sum| <= 128 |x|,
/// all such errors together stay below 128 u Σ|x|, which is the bound of the engine's blocks. When
/// the sum is larger than that, `x - (sum - before)` is the exact error.
template <class T, class Keep>
void find_errors(const T* before, const T* added, std::int64_t count, Keep keep) {
    constexpr int lanes = register_bytes / sizeof(T);
    using Lanes = Pack<T, lanes>;
    const auto magnitude = [](auto x) { return x < 0 ? -x : x; };
    for (std::int64_t first = 0; first < count; first += lanes) {
        const auto start = Lanes::load(before, first).vector;
        const auto x = Lanes::load(added, first).vector;
        const auto sum = start + x;
        const auto error = x - (sum - start);
        const Lanes large{magnitude(sum) > T{max_block_rows} * magnitude(x) ? magnitude(error)
                                                                            : T{}};
        if (large.reduce_add() != 0) [[unlikely]] {
            for (int lane = 0; lane < lanes && first + lane < count; ++lane) {
                if (large.vector[lane] != 0) {
                    keep(first + lane, error[lane]);
                }
            }
        }
    }
}

template <class T>
void add_in_place_to(T* sums, const ScatterJob& job, const ScatterTask& task,
                     const KeepError& keep_error) {
    const T* const values =
        static_cast<const T*>(job.values.data) + (task.batch * job.batch_stride);
    const std::int64_t width = job.sizes.width;
    const std::int64_t stride = job.values.stride;
    // The loop that waits for memory only notes its operands. Vectors then check them.
    alignas(64) T before[tuning::scatter_stage_rows]{};
    alignas(64) T added[tuning::scatter_stage_rows]{};
    each_stage(job, task, read_stage,
               [&](std::int64_t count, const std::int64_t* slots, auto row_of) {
                   const auto add_column = [&](std::int64_t column, auto columns, auto step) {
                       KEYREDUCE_PRAGMA(GCC unroll 4)
                       for (std::int64_t i = 0; i < count; ++i) {
                           T& sum = sums[(slots[i] * columns) + column];
                           const T start = sum;
                           const T x = values[(row_of(i) * step) + column];
                           sum = start + x;
                           before[i] = start;
                           added[i] = x;
                       }
                       find_errors(before, added, count, [&](std::int64_t i, T error) {
                           keep_error((slots[i] * columns) + column, error);
                       });
                   };
                   if (width == 1 && stride == 1) {
                       add_column(0, One(), One());
                       return;
                   }
                   for (std::int64_t column = 0; column < width; ++column) {
                       add_column(column, width, stride);
                   }
               });
}

template <class T, class Result, class Rule> ScatterLoops loops_of() {
    return {sizeof(typename Rule::State), read_stage, accumulate<T, Rule>, merge<Rule>,
            finish<Result, Rule>};
}

template <class T> ScatterLoops sum_loops(Type result) {
    using Rule = Float64Accumulator<Arithmetic<T>, /*multiplies=*/false>;
    if constexpr (std::is_same_v<T, double>) {
        return loops_of<T, T, CompensatedRule>();
    } else if constexpr (std::is_integral_v<T>) {
        return loops_of<T, std::int64_t, Rule>();
    } else {
        return result == Type::float64 ? loops_of<T, double, Rule>() : loops_of<T, T, Rule>();
    }
}

template <class T> ScatterLoops loops_of_type(const ScatterJob& job) {
    using Value = Arithmetic<T>;
    if (job.op == ScatterOp::sum || job.op == ScatterOp::mean) {
        return sum_loops<T>(job.result);
    }
    if (job.op == ScatterOp::prod) {
        using Result = std::conditional_t<std::is_integral_v<T>, std::int64_t, T>;
        return loops_of<T, Result, Float64Accumulator<Value, /*multiplies=*/true>>();
    }
    if (job.op == ScatterOp::min || job.op == ScatterOp::max) {
        return loops_of<T, T, ExtremeRule<Value>>();
    }
    return loops_of<T, std::int64_t, PositionRule<Value>>();
}

/// Calls `body(bytes)`, with a constant for the usual sizes of a narrow row. A copy of a constant
/// size is an instruction or two, where any other is a call.
template <class Body> void with_row_bytes(std::int64_t bytes, Body body) {
    const auto is_one_of = [&]<int... usual>(std::integer_sequence<int, usual...>) {
        return ((bytes == usual && (body(std::integral_constant<int, usual>()), true)) || ...);
    };
    using Usual = std::integer_sequence<int, 1, 2, 4, 8, 12, 16, 20, 24, 28, 32>;
    if (!is_one_of(std::conditional_t<few_loops, std::integer_sequence<int>, Usual>())) {
        body(bytes);
    }
}

} // namespace

KEYREDUCE_LOOP ScatterLoops scatter_loops(const ScatterJob& job) {
    ScatterLoops loops{};
#ifdef __AVX512F__
    // Only a float32 sum adds rows in vectors. The other loops would be the same as with AVX2.
    const bool adds = job.op == ScatterOp::sum || job.op == ScatterOp::mean;
    loops =
        adds && job.type == Type::float32 ? sum_loops<float>(job.result) : avx2::scatter_loops(job);
    loops.read_stage = read_stage;
#else
    with_type(job.type, [&]<class T>() { loops = loops_of_type<T>(job); });
#endif
    return loops;
}

KEYREDUCE_LOOP void add_in_place(const ScatterJob& job, const ScatterTask& task, void* sums,
                                 const KeepError& keep_error) {
    if (job.type == Type::float64) {
        add_in_place_to(static_cast<double*>(sums), job, task, keep_error);
    } else {
        add_in_place_to(static_cast<float*>(sums), job, task, keep_error);
    }
}

KEYREDUCE_LOOP void gather_rows(const GatherJob& job, std::int64_t batch, Range rows) {
    const auto* const reduced =
        static_cast<const std::byte*>(job.reduced.data) + (batch * job.batch_stride);
    const std::int64_t stride = job.reduced.stride;
    const auto copy = [&](auto bytes) {
        alignas(64) std::int64_t slots[tuning::scatter_stage_rows];
        auto* out =
            static_cast<std::byte*>(job.out) + (((batch * job.sizes.rows) + rows.begin) * bytes);
        for (std::int64_t begin = rows.begin; begin < rows.end;
             begin += tuning::scatter_stage_rows) {
            const Range stage{begin, lesser(begin + tuning::scatter_stage_rows, rows.end)};
            read_groups(job.index, {batch, stage, {}}, job.sizes.groups, slots);
            const std::int64_t count = stage.size();
            KEYREDUCE_PRAGMA(GCC unroll 4)
            for (std::int64_t i = 0; i < count; ++i, out += bytes) {
                std::memcpy(out, reduced + (slots[i] * stride), bytes);
            }
        }
    };
    with_row_bytes(job.sizes.width, copy);
}

KEYREDUCE_LOOP void repeat_rows(const BroadcastJob& job, Range rows) {
    const Mapping mapping = job.mapping;
    const auto* const reduced = static_cast<const std::byte*>(job.reduced.data);
    const std::int64_t stride = job.reduced.stride * job.element_bytes;
    auto* const out = static_cast<std::byte*>(job.out);
    with_row_bytes(job.width * job.element_bytes, [&](auto bytes) {
        std::int64_t row = rows.begin;
        for (std::int64_t group = mapping.group_of_entry(row); row < rows.end; ++group) {
            const std::byte* const from = reduced + (group * stride);
            const std::int64_t end = lesser(mapping.offsets[group + 1], rows.end);
            // Rows are written four at a time, which makes the end of a short group predictable.
            // The next group overwrites those that were too many.
            for (; row < end && row + 4 <= rows.end; row += 4) {
                unrolled<4>([&](auto i) { std::memcpy(out + ((row + i) * bytes), from, bytes); });
            }
            for (; row < end; ++row) {
                std::memcpy(out + (row * bytes), from, bytes);
            }
            row = end;
        }
    });
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
