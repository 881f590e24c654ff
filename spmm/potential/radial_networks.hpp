#pragma once

// The radial networks of a model as its file describes them, in float64. They are evaluated only to
// fit their splines. Lengths are in units of the pair's cutoff, and x is the length of an edge.

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "reduce/function_ref.hpp"
#include "spmm/potential/file.hpp"
#include "spmm/potential/loops.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"

namespace keyreduce::detail::potential {

/// Returns the envelope `1 − (p + 1)(p + 2)/2 · x^p + p (p + 2) · x^(p+1) − p (p + 1)/2 · x^(p+2)`.
double polynomial_envelope(double x, double p);

/// All that the radial networks know about a pair of elements. Equal pairs share a table.
struct PairKind {
    /// This is the length by which the distance is transformed, or 0.
    double radius = 0;
    /// These are 0 unless a network has inputs for the two elements.
    std::int64_t centre = 0;
    std::int64_t neighbour = 0;

    auto operator<=>(const PairKind&) const = default;
};

/// The input of all networks: basis functions of a transformed distance, and an envelope.
class RadialEmbedding {
public:
    RadialEmbedding(const Field& description, std::int64_t elements);

    std::int64_t width() const { return std::ssize(parameters_); }
    double radius_of(std::int64_t centre, std::int64_t neighbour) const;
    std::span<const double> breaks() const { return breaks_; }

    /// Writes the input of the networks, and returns the factor on their results. The envelope is
    /// part of one or of the other.
    double evaluate(double x, double radius, double* values) const;

private:
    enum class Transform : std::uint8_t { none, agnesi, soft };

    double transformed(double x, double radius) const;
    double envelope(double x) const;

    bool is_gaussian_;
    /// These are the frequencies of Bessel functions, or the centres of Gaussians.
    std::vector<double> parameters_;
    double factor_;
    Transform transform_ = Transform::none;
    std::vector<double> radii_;
    std::vector<double> transform_parameters_;
    /// XPLOR's envelope starts at the only break. Without a break, the envelope is the polynomial.
    std::vector<double> breaks_;
    double power_ = 0;
    bool is_envelope_last_;
};

/// A perceptron whose last layer is linear. A spline is linear in its values, so only the few
/// *hidden* values before that layer are fitted. The last of them is a constant, for the bias.
class RadialNetwork {
public:
    /// The network must have `results` results. `columns` lists those to compute, in whole cache
    /// lines, with -1 for a zero.
    RadialNetwork(const Field& description, std::int64_t inputs, std::int64_t elements,
                  std::int64_t results, std::span<const std::int64_t> columns,
                  const Loops<double>& loops);

    std::int64_t hidden_width() const { return last_.inputs(); }
    std::int64_t columns() const { return last_.padded(); }
    bool reads_elements() const { return centre_rows_ != nullptr; }

    /// Writes the hidden values for each row of `inputs`, times that row's factor.
    void evaluate(Strided<const double> inputs, const PairKind& pair,
                  std::span<const double> factors, Strided<double> hidden) const;
    /// Returns the columns that follow from some `rows` of hidden values.
    std::vector<double> results_of(Strided<const double> hidden, std::int64_t rows) const {
        return last_.times(hidden, rows);
    }
    /// Returns the Euclidean norm of those columns for each row.
    std::vector<double> norms_of(Strided<const double> hidden, std::int64_t rows) const;

private:
    /// The rows of a matrix are filled up with zeros to whole cache lines.
    class Matrix {
    public:
        Matrix() = default;
        Matrix(std::int64_t rows, std::int64_t columns,
               FunctionRef<double(std::int64_t, std::int64_t)> entry, const Loops<double>& loops);

        std::int64_t inputs() const { return product_.depth; }
        std::int64_t padded() const { return product_.out_channels; }
        /// Returns the product of `count` rows with this matrix.
        std::vector<double> times(Strided<const double> rows, std::int64_t count) const;

    private:
        const Loops<double>* loops_ = nullptr;
        BlockProduct product_{};
        tensor_product::Buffer<double> packed_;
    };

    /// `factor · activation(normalised(values · weights + bias))`
    struct Dense {
        Matrix weights;
        std::vector<double> bias;
        /// Layer normalisation has a gain and a shift for each value. Both are empty without it.
        std::vector<double> gains;
        std::vector<double> shifts;
        double epsilon = 0;
        /// Whether the argument of the activation is squared.
        bool is_squared = false;
        Activation activation = Activation::identity;
        double factor = 1;

        Dense(const Field& description, std::int64_t inputs, const Loops<double>& loops);
        void normalise(std::span<double> values) const;
    };

    const Loops<double>& loops_;
    std::vector<Dense> layers_;
    /// These add a row for each of the two elements to the first layer's bias.
    const Tensor* centre_rows_ = nullptr;
    const Tensor* neighbour_rows_ = nullptr;
    Matrix last_;
    /// This is the last matrix times its transpose.
    Matrix gram_;
};

} // namespace keyreduce::detail::potential
