#pragma once

// The one job behind every graph operator and its derivatives, and behind weighted gradient blocks.
//
// It sweeps the edges of a graph as the entries of a compact mapping. At each entry it computes a
// *message* of `shape` from one row of each of a few operands.

#include <cstdint>

#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"
#include "reduce/types.hpp"
#include "spmm/formulas.hpp"
#include "spmm/schedule.hpp"

namespace keyreduce::detail::spmm {

/// Which row of a matrix belongs to each entry.
struct RowIds {
    enum class Kind : std::uint8_t { entry, group, int32, int64 };

    Kind kind = Kind::entry;
    /// For int32 and int64: an id per entry. The kernels check it against `rows`.
    const void* data = nullptr;
    std::int64_t rows = 0;
    /// The id of row 0. Only the CPU takes another than 0.
    std::int64_t first = 0;

    bool operator==(const RowIds&) const = default;
};

/// An array `[ids.rows, heads, width]` of floats, with dense columns.
struct Operand {
    const void* data = nullptr;
    std::int64_t row_stride = 0;
    /// 0 if all heads are the same.
    std::int64_t head_stride = 0;
    Type type = Type::float32;
    /// Whether a head is one number for all columns. Its type is then the job's `arithmetic`.
    bool scalar = false;
    RowIds ids;

    bool operator==(const Operand&) const = default;
};

/// `formula(operands) * scale`.
struct Message {
    Formula formula = Formula::mul;
    int count = 0;
    Operand operands[4];
    /// Scalar. It is absent, and counts as 1, if `scaled` is false.
    Operand scale;
    bool scaled = false;
};

/// What becomes of the messages.
enum class Aggregation : std::uint8_t {
    // One output row per group.
    sum,
    mean,
    min,
    max,
    /// One output row per entry. The mapping may then be one group without offsets.
    none,
    /// One output row per entry, placed by `out_ids`, with the sum of each head's columns.
    dot,
};

/// A second result of a sum: the dot of each entry's message, without its scale, with a row of
/// `dot_operand`. That makes the gradients of a factor and of the scale from one sweep.
struct FusedDot {
    Operand dot_operand;
    /// `[entries, heads]` of the job's `arithmetic`, placed by `out_ids`. Null for no tap.
    void* out = nullptr;
};

struct EdgeJob {
    Mapping mapping;
    Shape shape{1, 0};
    /// float64 if all arrays are; else float32, and each array has that or a 16-bit type.
    Type arithmetic = Type::float32;
    Aggregation aggregation = Aggregation::sum;
    Message message;

    /// With this, a message counts only in the columns in which `forward_message` equals
    /// `extremum`. That is how derivatives find the winners of a min or max again, without an array
    /// of them.
    bool masked = false;
    Message forward_message;
    Operand extremum;

    void* out = nullptr;
    std::int64_t out_stride = 0;
    Type out_type = Type::float32;
    RowIds out_ids;
    /// The result of a group without entries.
    double empty = 0;

    /// Needs a sum of the product of at most two operands.
    FusedDot fused_dot;

    /// Only for the CPU. Its rules for `out` and `mapping` are in spmm/schedule.hpp.
    Schedule schedule;
    /// With partitions: the ids that they divide.
    RowIds partitioned;
    /// Only the CPU reads it: whether `out` already holds the result of other entries or columns.
    bool accumulate = false;
};

// A number for each operand that a job can have. Those of a message come first.
inline constexpr int scale_slot = 4;
inline constexpr int forward_slot = 5;
inline constexpr int extremum_slot = 10;
inline constexpr int operand_slots = 11;
/// No loader of a general message reads this one.
inline constexpr int dot_operand_slot = 11;

/// Calls `visit(operand, slot)` for each operand that `job` reads.
template <class Job, class Visit> void each_operand(Job& job, Visit visit) {
    for (int first = 0; first <= (job.masked ? forward_slot : 0); first += forward_slot) {
        auto& message = first == 0 ? job.message : job.forward_message;
        for (int i = 0; i < message.count; ++i) {
            visit(message.operands[i], first + i);
        }
        if (message.scaled) {
            visit(message.scale, first + scale_slot);
        }
    }
    if (job.masked) {
        visit(job.extremum, extremum_slot);
    }
    if (job.fused_dot.out != nullptr) {
        visit(job.fused_dot.dot_operand, dot_operand_slot);
    }
}

/// The job that computes the tap of `job` by itself.
inline EdgeJob unfused_dot(EdgeJob job) {
    job.aggregation = Aggregation::dot;
    job.message.operands[job.message.count++] = job.fused_dot.dot_operand;
    job.message.scaled = false;
    job.out = job.fused_dot.out;
    job.out_stride = job.shape.heads;
    job.out_type = job.arithmetic;
    job.fused_dot = {};
    return job;
}

} // namespace keyreduce::detail::spmm
