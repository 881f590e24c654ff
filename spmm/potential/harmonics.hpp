#pragma once

// Spherical harmonics as polynomials. The file gives their coefficients, so the model's own order,
// signs and normalisation hold.

#include <array>
#include <cstdint>
#include <vector>

#include "spmm/potential/file.hpp"

namespace keyreduce::detail::potential {

/// The directions and lengths of some edges, with one array per coordinate.
template <class T> struct EdgeVectors {
    std::vector<T> direction[3];
    std::vector<T> length;
};

template <class T> class Harmonics {
public:
    explicit Harmonics(const Field& description);

    /// Returns the number of components of each block, which is 2l + 1.
    const std::vector<std::int64_t>& blocks() const { return blocks_; }
    /// Returns the length of an edge's row of harmonics, and that of its row of derivatives. The
    /// latter is laid out as `tensor_product::gradient_size` says, and starts with a dE/dr.
    std::int64_t width() const { return width_; }
    std::int64_t gradient_width() const { return gradient_width_; }

    /// Writes a row of harmonics for each edge.
    void evaluate(const EdgeVectors<T>& edges, T* rows) const;
    /// Applies the chain rule to a row of derivatives for each edge, and writes dE/d(vector).
    void differentiate(const EdgeVectors<T>& edges, const T* rows, std::array<T, 3>* results) const;

private:
    static constexpr int max_degree = 4;

    /// `coefficient · x^powers[0] · y^powers[1] · z^powers[2]`, as a part of one `column`.
    struct Term {
        std::int64_t column;
        std::array<int, 3> powers;
        T coefficient;
    };
    class Batch;

    /// Whether the polynomials take an edge's direction, rather than its vector.
    bool normalize_;
    std::vector<std::int64_t> blocks_;
    std::int64_t width_ = 0;
    std::int64_t gradient_width_ = 0;
    std::vector<Term> terms_;
    /// The derivatives by x, y and z. Their columns are those of the row of derivatives.
    std::vector<Term> slopes_[3];
    /// The columns that hold a part of dE/dr.
    std::vector<std::int64_t> radial_columns_;
};

} // namespace keyreduce::detail::potential
