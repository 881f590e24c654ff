#pragma once

// The edge job, which computes every graph operator, its derivatives, and weighted gradient blocks.
//
// The edges are the entries of a compact `Mapping`, and its groups are the nodes or types that
// receive the results. For each edge the job reads one row of each operand, and computes a
// *message* from those rows. It then aggregates the messages of each group. For example, relational
// SpMM is
//
//   out[v] = Σ relation[type[e]] * x[source[e]] * weight[e]   over the edges e into node v.

#include <cstdint>

#include "reduce/mapping.hpp"
#include "reduce/rows.hpp"
#include "reduce/types.hpp"
#include "spmm/formulas.hpp"
#include "spmm/schedule.hpp"

namespace keyreduce::detail::spmm {

/// Says which row of a matrix each entry reads or writes.
struct RowIds {
    /// The row's number is that of the entry, that of the entry's group, or an id from `data`.
    enum class Kind : std::uint8_t { entry, group, int32, int64 };

    Kind kind = Kind::entry;
    /// For the kinds int32 and int64, this holds one id per entry. The kernels check each id
    /// against `rows`.
    const void* data = nullptr;
    std::int64_t rows = 0;
    /// The id that stands for row 0 of the matrix. Only the CPU supports a value other than 0,
    /// which it uses for the copy of one partition's rows.
    std::int64_t first = 0;

    bool operator==(const RowIds&) const = default;
};

/// Returns whether the rows are named by an array of ids.
inline bool is_listed(const RowIds& ids) {
    return ids.kind == RowIds::Kind::int32 || ids.kind == RowIds::Kind::int64;
}

/// A floating-point array of shape `[ids.rows, heads, width]`, whose columns are contiguous. The
/// strides count elements.
struct Operand {
    const void* data = nullptr;
    std::int64_t row_stride = 0;
    /// This is 0 if all heads share the same columns.
    std::int64_t head_stride = 0;
    Type type = Type::float32;
    /// Whether each head holds one number, which is broadcast over the columns. Such an operand
    /// must have the job's `arithmetic` type.
    bool scalar = false;
    RowIds ids;

    bool operator==(const Operand&) const = default;
};

/// The value that is computed for each edge: `formula(operands...) * scale`.
struct Message {
    Formula formula = Formula::mul;
    /// The number of operands in use.
    int count = 0;
    Operand operands[4];
    /// A scalar operand, such as the edge weights. If `scaled` is false, the scale is 1 and is not
    /// read.
    Operand scale;
    bool scaled = false;
};

/// How the messages of the edges become the rows of the result.
enum class Aggregation : std::uint8_t {
    // These four reduce the messages of each group to one output row.
    sum,
    mean,
    min,
    max,
    /// Each message is stored as the output row of its entry. The mapping may then be a single
    /// group without offsets.
    none,
    /// The columns of each head of a message are summed. The sums are stored in the output row that
    /// `out_ids` names for the entry.
    dot,
};

/// A dot per edge that is computed during a sum, which is a fused SDDMM. The backward pass of
/// `out[v] = Σ w[e] x[u]` needs both `dx[u] = Σ w[e] g[v]` and `dw[e] = dot(g[v], x[u])`. Fusing
/// the two reads each `g[v]` only once.
struct FusedDot {
    /// Each edge's message, without its scale, is multiplied with a row of this operand.
    Operand dot_operand;
    /// The dots, as `[entries, heads]` of the job's `arithmetic` type. The job's `out_ids` name
    /// their rows. Null means that the job computes no fused dot.
    void* out = nullptr;
    /// Whether the dots are added to what `out` holds. Only the CPU supports this.
    bool accumulate = false;
};

/// One traversal of the edges, with the types erased.
struct EdgeJob {
    Mapping mapping;
    /// The heads and the columns per head of one message.
    Shape shape{1, 0};
    /// The type in which the job computes. With float64, every array must be float64. With float32,
    /// each array may be float32, float16 or bfloat16.
    Type arithmetic = Type::float32;
    Aggregation aggregation = Aggregation::sum;
    Message message;

    /// Whether a message counts only in the columns where `forward_message` equals `extremum`, and
    /// is 0 in the others. The derivatives of min and max need this mask. No argmax is stored, so
    /// they compute the forward message again to find the edges that attained the result.
    bool masked = false;
    Message forward_message;
    Operand extremum;

    void* out = nullptr;
    std::int64_t out_stride = 0;
    Type out_type = Type::float32;
    RowIds out_ids;
    /// The value that fills the output row of a group without entries.
    double empty = 0;

    /// A fused dot requires a sum whose message is a product of at most two operands.
    FusedDot fused_dot;

    /// Only the CPU follows a schedule. spmm/schedule.hpp says what one requires of `out` and
    /// `mapping`.
    Schedule schedule;
    /// If the schedule has partitions, these are the ids whose range the partitions divide.
    RowIds partitioned;
    /// Whether `out` already holds the result of other entries or columns, with which this job's
    /// result must be combined. Only the CPU supports this.
    bool accumulate = false;
};

// Each operand that a job can have has a number, its *slot*. Slots 0 to 3 are the operands of the
// message, and slot 4 is its scale. Slots 5 to 9 are the same for the forward message.
inline constexpr int scale_slot = 4;
inline constexpr int forward_slot = 5;
inline constexpr int extremum_slot = 10;
inline constexpr int operand_slots = 11;
/// `AnyMessage` computes no fused dot, so this slot lies beyond `operand_slots`.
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

/// Returns a job that computes only the fused dot of `job`, for a back end that cannot fuse it.
inline EdgeJob unfused_dot(EdgeJob job) {
    job.aggregation = Aggregation::dot;
    job.message.operands[job.message.count++] = job.fused_dot.dot_operand;
    job.message.scaled = false;
    job.out = job.fused_dot.out;
    job.out_stride = job.shape.heads;
    job.out_type = job.arithmetic;
    job.accumulate = job.fused_dot.accumulate;
    job.fused_dot = {};
    return job;
}

} // namespace keyreduce::detail::spmm
