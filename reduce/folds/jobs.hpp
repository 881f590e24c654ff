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

/// An array of int32 or int64, or null. A graph keeps its ids in int32 where they fit.
struct IdArray {
    const void* data = nullptr;
    bool is_int32 = false;

    /// Calls `body` with a typed pointer to the ids.
    template <class Body> KEYREDUCE_INLINE auto with_pointer(Body body) const {
        return is_int32 ? body(static_cast<const std::int32_t*>(data))
                        : body(static_cast<const std::int64_t*>(data));
    }

    KEYREDUCE_INLINE std::int64_t operator[](std::int64_t i) const {
        return is_int32 ? static_cast<const std::int32_t*>(data)[i]
                        : static_cast<const std::int64_t*>(data)[i];
    }
};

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
};

/// Computes var, std, min or max for each group, or its row weights. It is not a `FoldJob`, since
/// only the CPU runs it.
struct SingleStatisticJob {
    GroupedRows rows;
    Op op = Op::var;
    /// Whether `out` receives the row weights of `WeightsJob`, instead of a row for each group.
    bool gives_weights = false;
    void* out = nullptr;
    Type out_type = Type::float32;
    /// If this is not null, each weight is multiplied by its group's row of this matrix, which has
    /// the type of the rows. That gives the gradient of the statistic.
    Input grad{};
    /// The result of a group without rows.
    double empty = 0;
    /// If this is not null, a job for the results also stores a *table* `[2, groups, width]`, from
    /// which the weight of a row x follows. A min or max must have one.
    ///
    ///              type      first half   second half, d   weight, or 0 if d = 0
    ///   var, std   float64   mean         n / 2; n σ       (x - mean) / d
    ///   min, max   float32   extremum     number of ties   [x = extremum] / d
    ///
    /// The rows must be float32. A mean in float64 would be too coarse for float64 rows.
    void* table = nullptr;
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
