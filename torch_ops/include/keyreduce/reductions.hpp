#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/export.hpp"

namespace keyreduce {

/// What `by_key` returns.
struct KeyedResult {
    /// `[groups, ...]`: one row per distinct key.
    at::Tensor values;
    /// `[groups, kept columns]`, in ascending signed lexicographic order.
    at::Tensor keys;
    /// One reduced gradient block per input block.
    std::vector<at::Tensor> gradients;
    /// The key table of each reduced gradient block, sorted and without duplicates. Column 0 is a
    /// row index into `values`.
    std::vector<at::Tensor> gradient_keys;
};

/// Reduces the rows of `values [rows, ...]` that agree in the given `columns` of the integer table
/// `keys [rows, columns]`, and the stored gradient blocks alongside.
///
/// `gradients[i]` is `[gradient rows, *directions, *values.shape[1:]]`. Column 0 of
/// `gradient_keys[i]` is a row index into `values`, and a missing gradient row means zero.
/// Negative columns count from the end, and no columns at all make one group of every row.
///
/// `op` is "sum", "mean", "var" or "std" (which both divide by N), "min", "max", "logsumexp" or
/// "prod". Gradient blocks are reduced by the op's own derivative, which tied winners of a min or
/// max share equally. `op` can also be "argmin" or "argmax", which take no gradient blocks. They
/// give the int64 row of the first winner or the first NaN, and -1 for a group without rows.
///
/// As in `torch.sum`, the values and gradient blocks are converted to `dtype`, if it is given, and
/// the results have that type. A sum of float32 in float64 makes no copy. A sum of bools counts
/// them.
KEYREDUCE_API KeyedResult by_key(const at::Tensor& values, const at::Tensor& keys,
                                 at::IntArrayRef columns, std::string_view op = "sum",
                                 at::TensorList gradients = {}, at::TensorList gradient_keys = {},
                                 std::optional<at::ScalarType> dtype = {});

/// Reduces row `r` of `values` into row `index[r]` of a result with `num_groups` rows. A group
/// without rows gets `empty`. `dtype` is as for `by_key`.
KEYREDUCE_API at::Tensor by_index(const at::Tensor& values, const at::Tensor& index,
                                  c10::SymInt num_groups, std::string_view op = "sum",
                                  const at::Scalar& empty = 0,
                                  std::optional<at::ScalarType> dtype = {});

/// Reduces rows `offsets[g]` to `offsets[g + 1]` of `values` into row `g`. The offsets start at 0,
/// never decrease and end at the number of rows. A group without rows gets `empty`.
/// `dtype` is as for `by_key`.
KEYREDUCE_API at::Tensor by_offsets(const at::Tensor& values, const at::Tensor& offsets,
                                    std::string_view op = "sum", const at::Scalar& empty = 0,
                                    std::optional<at::ScalarType> dtype = {});

} // namespace keyreduce
