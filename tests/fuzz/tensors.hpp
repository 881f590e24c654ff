#pragma once

#include <optional>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "tests/fuzz/bytes.hpp"

namespace keyreduce::fuzz {

/// Returns `ids` as an int32 or int64 tensor, which may be strided. `ids` itself is truncated to
/// the chosen type.
inline at::Tensor tensor_of(Integers& ids, Bytes& bytes) {
    const bool narrow = bytes.flag();
    for (std::int64_t& id : ids) {
        id = narrow ? static_cast<std::int32_t>(id) : id;
    }
    const at::Tensor dense = at::tensor(ids).to(narrow ? at::kInt : at::kLong);
    return bytes.flag() ? dense.unsqueeze(1).repeat({1, 2}).select(1, 1) : dense;
}

/// Returns a matrix of small whole numbers, whose sums are exact in any order.
inline at::Tensor numbers(std::int64_t rows, std::int64_t width) {
    return at::arange(rows * width, at::kFloat).remainder(7).view({rows, width});
}

/// Chooses one of several widths that reach different kernels.
inline std::int64_t some_width(Bytes& bytes) {
    return std::array{1, 3, 16, 70, 0}.at(bytes.below(5));
}

inline std::string_view graph_op(Bytes& bytes) {
    return std::array{"sum", "mean", "min", "max"}.at(bytes.below(4));
}

inline at::Tensor scattered(const at::Tensor& rows, const Integers& index, std::int64_t groups) {
    return at::zeros({groups, rows.size(1)}).index_add(0, at::tensor(index), rows);
}

/// Returns the result of `call`, or nothing if it throws one of the errors that bad input may
/// cause.
template <class Call> auto unless_refused(Call call) -> std::optional<decltype(call())> {
    try {
        return call();
    } catch (const c10::ValueError&) {
        return std::nullopt;
    } catch (const c10::IndexError&) {
        return std::nullopt;
    } catch (const c10::TypeError&) {
        return std::nullopt;
    }
}

} // namespace keyreduce::fuzz
