#pragma once

// The jobs that an engine runs as folds, which fold.hpp describes. As in reduce/jobs.hpp, element
// types are erased and all outputs are contiguous.

#include <cstdint>
#include <variant>

#include "reduce/jobs.hpp"
#include "reduce/mapping.hpp"
#include "reduce/portability.hpp"
#include "reduce/types.hpp"

namespace keyreduce::detail {

/// A matrix whose rows are divided into groups.
struct GroupedRows {
    /// The sizes and the offsets. Its `order` and `inverse` are null, since the next two fields
    /// stand in for them. Those are null too if the mapping is compact.
    Mapping mapping;
    IdArray order;
    IdArray inverse;
    std::int64_t width = 0;
    Type type = Type::float32;
    Input values;
};

/// The *statistics* are the ops of `Op`. The arrays of the next two jobs are indexed by that type.
inline constexpr int statistic_count = static_cast<int>(Op::max) + 1;

/// Computes several statistics of floating-point rows at once. Those with a null `out` are skipped.
struct StatisticsJob {
    GroupedRows rows;
    void* out[statistic_count] = {};
    /// The value that fills the output row of a group without rows.
    double empty = 0;
};

/// Computes the gradient of a `StatisticsJob` by its rows, from the gradients of its results. These
/// have the type of the rows, and are null for the statistics that have none.
struct StatisticsGradientJob {
    GroupedRows rows;
    Input grads[statistic_count] = {};
    void* out = nullptr;
    /// This is the type of the rows, or float32 for rows of 16 bits.
    Type out_type = rows.type;
};

/// Computes var or std for each group, or the gradient of var, std, min or max for each row. The
/// CPU runs this in place of either job above, where that asks for only one statistic.
struct SingleStatisticJob {
    GroupedRows rows;
    Op op = Op::var;
    void* out = nullptr;
    Type out_type = Type::float32;
    /// The gradient of the statistic, in the type of the rows. If it is null, `out` receives the
    /// statistic itself.
    Input grad{};
    /// The result of a group without rows.
    double empty = 0;
};

/// Computes one of three results from `s = Σ exp(x)`, which is summed over each group.
struct SoftmaxJob {
    enum class Result : std::uint8_t {
        /// `exp(x) / s` for each row, or 0 if all of its group is minus infinity.
        softmax,
        /// `x - log(s)` for each row, or minus infinity if all of its group is.
        log_softmax,
        /// `log(s)` for each group.
        logsumexp,
    };

    GroupedRows rows;
    Result result = Result::softmax;
    void* out = nullptr;
    Type out_type = Type::float32;
    /// The logsumexp of a group without rows.
    double empty = 0;
    /// If this is not null, a softmax other than 0 is multiplied by its group's row of this matrix,
    /// which has the type of the rows. That gives the gradient of a logsumexp.
    Input grad{};
};

/// Computes the gradient of a softmax y by its input, from y and the gradient g of y. `rows` are y.
///
///   softmax       y (g - Σ y g)
///   log softmax   g - exp(y) Σ g
struct SoftmaxGradientJob {
    GroupedRows rows;
    Input grad;
    bool log = false;
    void* out = nullptr;
};

/// Multiplies the rows of each group. The product of floats has their type. That of integers is an
/// int64 that wraps around on overflow.
struct ProductJob {
    GroupedRows rows;
    void* out = nullptr;
    Number empty;
};

/// Computes the row weights of a product: for each row, the product of the other rows of its group.
struct ProductWeightsJob {
    GroupedRows rows;
    void* out = nullptr;
    Type out_type = Type::float32;
    /// If this is not null, each weight is multiplied by its group's row of this matrix, which has
    /// the type of the rows. That gives the gradient of the product.
    Input grad{};
};

/// Finds the first row of each group that attains its min or max, or the first that holds NaN. A
/// group without rows gets -1.
struct PositionJob {
    GroupedRows rows;
    bool of_min = false;
    std::int64_t* out = nullptr;
};

using FoldJob = std::variant<StatisticsJob, StatisticsGradientJob, SoftmaxJob, SoftmaxGradientJob,
                             ProductJob, ProductWeightsJob, PositionJob>;

} // namespace keyreduce::detail
