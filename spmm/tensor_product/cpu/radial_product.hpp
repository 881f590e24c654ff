#pragma once

// A tensor product together with the spline of its weights, prepared for radial_loops.hpp.

#include <cstdint>
#include <vector>

#include "reduce/cpu/kernels.hpp"
#include "reduce/function_ref.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"
#include "spmm/tensor_product/cpu/prepared_product.hpp"
#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::tensor_product {

/// It never changes, so any number of threads may use it, each with its own `scratch`.
template <class T> class RadialProduct {
public:
    /// Fills one row of the spline: `fill(row, weights)` writes all weights of `product`.
    using FillRow = FunctionRef<void(std::int64_t, T*)>;

    /// The blocks of `product` must be `[component][channel]`, with channels in whole cache lines.
    /// Source and edge blocks must have 1, 3, 5, 7 or 9 components, all of which a path must use,
    /// as Clebsch-Gordan coefficients do. Otherwise this throws `std::invalid_argument`.
    RadialProduct(const Coefficients& product, std::int64_t spline_rows, FillRow fill,
                  const cpu::Kernels& kernels);

    /// Adds the messages of the edges to the row of each node of `range`.
    void sum(const RadialRange<T>& range, Strided<T> messages, Buffer<T>& scratch) const;

    /// Adds the derivatives by the features and by the edges. An edge's row holds the
    /// `gradient_size` numbers of each edge block in turn.
    void differentiate(const RadialRange<T>& range, const RadialGradients<T>& gradients,
                       Buffer<T>& scratch) const;

private:
    /// Neighbouring paths that the reverse loop takes in one call.
    struct Group {
        List<RadialPath<T>> paths;
        std::int64_t gradient_start;
    };

    const RadialLoops<T>& loops_;
    PreparedProduct<T> product_;
    Buffer<T> table_;
    std::vector<RadialPath<T>> paths_;
    std::vector<Group> groups_;
    std::int64_t matrices_size_ = 0;
};

} // namespace keyreduce::detail::tensor_product
