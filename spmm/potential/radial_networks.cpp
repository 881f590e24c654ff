#include "spmm/potential/radial_networks.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "spmm/potential/activation.hpp"

namespace keyreduce::detail::potential {
namespace {

/// A layer has at most this many values. The time of a fit grows with their square.
constexpr std::int64_t most_values = 1024;

} // namespace

double polynomial_envelope(double x, double p) {
    const double rest = 1 - x;
    return 1 - (std::pow(x, p) * (1 + (p * rest) + (p * (p + 1) / 2 * rest * rest)));
}

RadialEmbedding::RadialEmbedding(const Field& description, std::int64_t elements)
    : is_gaussian_(description["basis"].has("centres")),
      parameters_(
          description["basis"][is_gaussian_ ? "centres" : "frequencies"].tensor({-1}).as<double>()),
      factor_(description["basis"]["factor"].number()),
      is_envelope_last_(description["envelope"]["is_last"].flag()) {
    description["basis"].require(width() <= most_values, "have at most 1024 functions");
    if (const Field envelope = description["envelope"]; envelope.has("start")) {
        breaks_.push_back(envelope["start"].number());
        envelope["start"].require(breaks_[0] >= 1e-3 && breaks_[0] <= 0.999, "lie between 0 and 1");
    } else {
        power_ = envelope["power"].number();
    }
    if (description.has("transform")) {
        const Field transform = description["transform"];
        const std::string& kind = transform["kind"].text();
        transform["kind"].require(kind == "agnesi" || kind == "soft", "be agnesi or soft");
        transform_ = kind == "agnesi" ? Transform::agnesi : Transform::soft;
        radii_ = transform["radii"].tensor({elements}).as<double>();
        transform["radii"].require(std::ranges::min(radii_) > 0, "be positive");
        transform_parameters_ =
            transform["parameters"].tensor({kind == "agnesi" ? 4 : 1}).as<double>();
    }
}

double RadialEmbedding::radius_of(std::int64_t centre, std::int64_t neighbour) const {
    return radii_.empty() ? 0 : radii_[centre] + radii_[neighbour];
}

double RadialEmbedding::transformed(double x, double radius) const {
    const std::vector<double>& given = transform_parameters_;
    if (transform_ == Transform::agnesi) {
        // With the parameters (c, a, p, q), this is c / (1 + a s^q / (1 + s^(q − p))).
        const double s = 2 * x / radius;
        const double rising = std::pow(s, given[3]) / (1 + std::pow(s, given[3] - given[2]));
        return given[0] / (1 + (given[1] * rising));
    }
    if (transform_ == Transform::soft) {
        const double low = radius * 3 / 4;
        const double high = radius * 4 / 3;
        const double step = std::tanh(given[0] * (x - std::midpoint(low, high)) / (high - low));
        return low + ((x - low) * (1 + step) / 2);
    }
    return x;
}

double RadialEmbedding::envelope(double x) const {
    if (breaks_.empty()) {
        return polynomial_envelope(x, power_);
    }
    const double start = breaks_[0] * breaks_[0];
    const double rest = std::min((1 - (x * x)) / (1 - start), 1.0);
    return rest * rest * (3 - (2 * rest));
}

double RadialEmbedding::evaluate(double x, double radius, double* values) const {
    const double y = transformed(x, radius);
    for (const double parameter : parameters_) {
        const double bessel = y == 0 ? parameter : std::sin(parameter * y) / y;
        const double value =
            is_gaussian_ ? std::exp(factor_ * (y - parameter) * (y - parameter)) : factor_ * bessel;
        *values++ = is_envelope_last_ ? value : value * envelope(x);
    }
    return is_envelope_last_ ? envelope(x) : 1;
}

RadialNetwork::Matrix::Matrix(std::int64_t rows, std::int64_t columns,
                              FunctionRef<double(std::int64_t, std::int64_t)> entry,
                              const Loops<double>& loops)
    : loops_(&loops),
      product_{1, 0, rows, rows, 0, ceil_div(columns, line_size<double>) * line_size<double>} {
    pack_panels(
        loops, product_,
        [&](std::int64_t row, std::int64_t column) {
            return column < columns ? entry(row, column) : 0;
        },
        packed_.reserve(rows * padded()));
}

std::vector<double> RadialNetwork::Matrix::times(Strided<const double> rows,
                                                 std::int64_t count) const {
    std::vector<double> result(count * padded());
    for (std::int64_t row = 0; row < count; row += max_tile_atoms) {
        loops_->multiply(product_, packed_.data(), std::min(max_tile_atoms, count - row),
                         {rows[row], rows.stride}, {&result[row * padded()], padded()});
    }
    return result;
}

RadialNetwork::Dense::Dense(const Field& description, std::int64_t inputs,
                            const Loops<double>& loops)
    : bias(description["bias"].tensor({-1}).as<double>()),
      is_squared(description["is_squared"].flag()),
      activation(activation_of(description["activation"])), factor(description["factor"].number()) {
    const std::int64_t outputs = std::ssize(bias);
    description["bias"].require(outputs <= most_values, "have at most 1024 values");
    const Tensor& stored = description["weights"].tensor({inputs, outputs});
    const auto entry = [&](std::int64_t row, std::int64_t column) {
        return stored[(row * outputs) + column];
    };
    weights = Matrix(inputs, outputs, entry, loops);
    if (description.has("norm")) {
        gains = description["norm"]["gains"].tensor({outputs}).as<double>();
        shifts = description["norm"]["shifts"].tensor({outputs}).as<double>();
        epsilon = description["norm"]["epsilon"].number();
    }
}

void RadialNetwork::Dense::normalise(std::span<double> values) const {
    const auto count = static_cast<double>(values.size());
    const double mean = std::reduce(values.begin(), values.end()) / count;
    double variance = 0;
    for (double& value : values) {
        value -= mean;
        variance += value * value / count;
    }
    const double scale = 1 / std::sqrt(variance + epsilon);
    for (std::size_t at = 0; at < values.size(); ++at) {
        values[at] = (values[at] * scale * gains[at]) + shifts[at];
    }
}

RadialNetwork::RadialNetwork(const Field& description, std::int64_t inputs, std::int64_t elements,
                             std::int64_t results, std::span<const std::int64_t> columns,
                             const Loops<double>& loops)
    : loops_(loops) {
    const bool reads_elements = description.has("centre_rows");
    for (const Field& layer : description["layers"].items(reads_elements ? 1 : 0, 16)) {
        inputs = std::ssize(layers_.emplace_back(layer, inputs, loops).bias);
    }
    if (reads_elements) {
        const std::vector shape{elements, std::int64_t{std::ssize(layers_[0].bias)}};
        centre_rows_ = &description["centre_rows"].tensor(shape);
        neighbour_rows_ = &description["neighbour_rows"].tensor(shape);
    }
    const std::int64_t hidden = inputs + 1;
    const Tensor& stored = description["matrix"].tensor({hidden, results});
    const std::int64_t width = std::ssize(columns);
    tensor_product::require_memory(16.0 * static_cast<double>(hidden * width), "a radial network");
    std::vector<double> rows;
    for (std::int64_t row = 0; row < hidden; ++row) {
        for (const std::int64_t column : columns) {
            rows.push_back(column < 0 ? 0 : stored[(row * results) + column]);
        }
    }
    const auto entry = [&](std::int64_t row, std::int64_t column) {
        return rows[(row * width) + column];
    };
    const auto product = [&](std::int64_t row, std::int64_t other) {
        return loops.dot(width, rows.data() + (row * width), rows.data() + (other * width));
    };
    last_ = Matrix(hidden, width, entry, loops);
    gram_ = Matrix(hidden, hidden, product, loops);
}

void RadialNetwork::evaluate(Strided<const double> inputs, const PairKind& pair,
                             std::span<const double> factors, Strided<double> hidden) const {
    const std::int64_t rows = std::ssize(factors);
    std::vector<double> values;
    for (const Dense& layer : layers_) {
        const std::int64_t width = std::ssize(layer.bias);
        std::vector<double> bias = layer.bias;
        for (std::int64_t at = 0; reads_elements() && &layer == layers_.data() && at < width;
             ++at) {
            bias[at] += (*centre_rows_)[(pair.centre * width) + at] +
                        (*neighbour_rows_)[(pair.neighbour * width) + at];
        }
        std::vector<double> sums = layer.weights.times(inputs, rows);
        for (std::int64_t row = 0; row < rows; ++row) {
            const auto own = std::span(sums).subspan(row * layer.weights.padded(), width);
            std::ranges::transform(own, bias, own.begin(), std::plus());
            if (!layer.gains.empty()) {
                layer.normalise(own);
            }
            if (layer.is_squared) {
                std::ranges::transform(own, own, own.begin(), std::multiplies());
            }
        }
        values.assign(sums.size(), 0);
        if (layer.activation == Activation::tanh) {
            // The vector loop loses the digits of a tiny result, and a fit would see that noise.
            std::ranges::transform(sums, values.begin(),
                                   [&](double sum) { return layer.factor * std::tanh(sum); });
        } else {
            loops_.gate({layer.activation, layer.factor, std::ssize(sums), 1, 0, -1, 0},
                        sums.data(), values.data());
        }
        inputs = {values.data(), layer.weights.padded()};
    }
    for (std::int64_t row = 0; row < rows; ++row) {
        for (std::int64_t at = 0; at < hidden_width(); ++at) {
            hidden[row][at] = factors[row] * (at + 1 < hidden_width() ? inputs[row][at] : 1);
        }
    }
}

std::vector<double> RadialNetwork::norms_of(Strided<const double> hidden, std::int64_t rows) const {
    const std::vector<double> products = gram_.times(hidden, rows);
    std::vector<double> norms(rows);
    for (std::int64_t row = 0; row < rows; ++row) {
        norms[row] = std::sqrt(std::abs(std::transform_reduce(
            hidden[row], hidden[row] + hidden_width(), &products[row * gram_.padded()], 0.0)));
    }
    return norms;
}

} // namespace keyreduce::detail::potential
