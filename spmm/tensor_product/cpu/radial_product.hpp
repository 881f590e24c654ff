#pragma once

// A tensor product whose weights are a spline, prepared for radial_loops.hpp.

#include <cstdint>
#include <vector>

#include "reduce/cpu/kernels.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"
#include "spmm/tensor_product/cpu/prepared_product.hpp"
#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::tensor_product {

/// It never changes, so any number of threads may use it, each with its own `scratch`.
template <class T> class RadialProduct {
public:
    /// The blocks of `product` must be `[component][channel]`, with channels in whole cache lines.
    /// Edge blocks must have 1, 3, 5, 7 or 9 components, all of which a path must use,
    /// as Clebsch-Gordan coefficients do. Otherwise this throws `std::invalid_argument`.
    RadialProduct(const Coefficients& product, std::int64_t first_line,
                  const cpu::Kernels& kernels);

    /// The loops read the lines of the tables from `first_line` on. This returns the first weight
    /// of `product` that each of those lines must hold.
    const std::vector<std::int64_t>& weight_of_line() const { return weight_of_line_; }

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
    std::vector<std::int64_t> weight_of_line_;
    std::vector<RadialPath<T>> paths_;
    std::vector<Group> groups_;
    std::int64_t matrices_size_ = 0;
};

} // namespace keyreduce::detail::tensor_product
