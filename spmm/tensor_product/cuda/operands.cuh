#pragma once

// How the kernels of the convolution read their operands, for a batch of edges at a time. The
// threads of a warp are neighbouring channels. Ids are read unchecked, behind the assertions that a
// job enqueues first.

#include <cstdint>

#include "reduce/cuda/batch.cuh"
#include "reduce/cuda/pack.cuh"
#include "spmm/operands.hpp"
#include "spmm/tensor_product/arithmetic.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::tensor_product {

/// The edges whose loads are in flight together. More would spill registers.
template <class T> inline constexpr int edge_batch = 16 / sizeof(T);

template <int size>
__device__ cuda::Positions<size> ids_at(const spmm::RowIds& ids, const cuda::Positions<size>& at) {
    using Kind = spmm::RowIds::Kind;
    return cuda::ids_at(ids.kind == Kind::entry ? nullptr : ids.data, ids.kind == Kind::int32, at);
}

template <class T> __device__ const T* row_of(const Input& matrix, std::int64_t row) {
    return static_cast<const T*>(matrix.data) + (row * matrix.stride);
}

/// A valid product has no column beyond `max_width`, so kernels hold columns in 32 bits.
using Column = std::uint32_t;

/// The columns of one channel of a block.
struct ChannelColumns {
    Column first;
    Column step;

    __device__ ChannelColumns(const Coefficients& product, const FeatureBlock& block, int channel)
        : first(static_cast<Column>(product.column(block, channel, 0))),
          step(product.mul_ir ? 1 : static_cast<Column>(block.channels)) {}

    __device__ Column operator[](std::int64_t component) const {
        return first + (static_cast<Column>(component) * step);
    }
};

/// Returns one weight of each of the edges `ids`. `is_spline` must agree with the kind of
/// `weights`.
template <class T, bool is_spline, int size>
__device__ cuda::Pack<T, size> weights_at(const WeightSource& weights, const Input& operand,
                                          const cuda::Positions<size>& ids, Column column) {
    using P = cuda::Pack<T, 1>;
    const auto rows =
        weights.kind == WeightSource::Kind::per_edge ? ids : ids_at(weights.rows, ids);
    if constexpr (is_spline) {
        return cuda::Pack<T, size>::from([&](int e) {
            const T* const first = row_of<T>(weights.spline, rows[e]) + column;
            const auto row = [&](int m) { return P::load(first, m * weights.spline.stride); };
            return spline_value<P>(row_of<T>(operand, ids[e]), row).lane[0];
        });
    } else {
        const spmm::Inputs<T> matrix{operand.data, operand.stride, weights.type};
        return matrix.with_row(0, column, [&](const auto* start) {
            return cuda::Pack<T, size>::from(
                [&](int e) { return P::load(start, rows[e] * operand.stride).lane[0]; });
        });
    }
}

} // namespace keyreduce::detail::tensor_product
