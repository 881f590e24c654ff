// Compiled once per instruction set, with KEYREDUCE_ISA naming it.

#include "spmm/potential/loops.hpp"

#include <cstdint>
#include <numbers>
#include <type_traits>

#include "reduce/cpu/exponential.hpp"
#include "reduce/cpu/isa.hpp"
#include "spmm/potential/polynomial_loops.hpp"
#include "spmm/tensor_product/cpu/apply_coefficients.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

using namespace potential;

/// Six rows of this many vectors fill three quarters of the registers with sums.
constexpr int panel_vectors = register_count / 8;

/// Multiplies `rows` rows by one panel. The sums stay in registers.
template <int rows, int vectors, class T>
KEYREDUCE_LOOP void multiply_panel(const T* const* in, T* const* out, std::int64_t column,
                                   const T* panel, std::int64_t depth) {
    using P = Register<T>;
    constexpr int lanes = lanes_of<T>;
    P sums[rows][vectors];
    const T* from[rows];
    unrolled<rows>([&](auto row) {
        from[row] = in[row];
        unrolled<vectors>([&](auto v) { sums[row][v] = P::load(out[row] + column, v * lanes); });
    });
    for (std::int64_t u = 0; u < depth; ++u, panel += vectors * lanes) {
        P weights[vectors];
        unrolled<vectors>([&](auto v) { weights[v] = P::load(panel, v * lanes); });
        unrolled<rows>([&](auto row) {
            P factor = P::all(from[row][u]);
            unrolled<vectors>([&](auto v) { sums[row][v] = weights[v].fma(factor, sums[row][v]); });
        });
    }
    unrolled<rows>([&](auto row) {
        unrolled<vectors>([&](auto v) { sums[row][v].store(out[row] + column, v * lanes); });
    });
}

/// Each component of each atom is one row of a matrix product.
template <class T>
KEYREDUCE_LOOP void multiply(const BlockProduct& product, const T* packed, std::int64_t atoms,
                             Strided<const T> in, Strided<T> out) {
    constexpr std::int64_t lanes = lanes_of<T>;
    constexpr int most_rows = few_loops ? 1 : 6;
    const T* from[max_tile_atoms * max_components];
    T* to[max_tile_atoms * max_components];
    std::int64_t count = 0;
    for (std::int64_t atom = 0; atom < atoms; ++atom) {
        for (std::int64_t m = 0; m < product.components; ++m, ++count) {
            from[count] = in[atom] + product.in_start + (m * product.in_channels);
            to[count] = out[atom] + product.out_start + (m * product.out_channels);
        }
    }
    // The rows are shared out evenly: the first `longer` passes take one row more than the others.
    const std::int64_t passes = greater<std::int64_t>(ceil_div<std::int64_t>(count, most_rows), 1);
    const std::int64_t shorter = count / passes;
    const std::int64_t longer = count % passes;
    for (std::int64_t column = 0; column < product.out_channels; column += panel_vectors * lanes) {
        const T* const panel = packed + (column * product.depth);
        const std::int64_t vectors =
            lesser<std::int64_t>((product.out_channels - column) / lanes, panel_vectors);
        for (std::int64_t pass = 0, first = 0; pass < passes; ++pass) {
            const std::int64_t rows = shorter + (pass < longer ? 1 : 0);
            unrolled<most_rows * panel_vectors>([&](auto shape) {
                constexpr int own_rows = (shape / panel_vectors) + 1;
                constexpr int own_vectors = (shape % panel_vectors) + 1;
                if (rows == own_rows && vectors == own_vectors) {
                    multiply_panel<own_rows, own_vectors>(from + first, to + first, column, panel,
                                                          product.depth);
                }
            });
            first += rows;
        }
    }
}

template <class T> struct Activated {
    Register<T> value;
    Register<T> slope;
};

template <class T> KEYREDUCE_INLINE Activated<T> activated(Activation activation, Register<T> x) {
    using P = Register<T>;
    P zero = P::all(0);
    P one = P::all(1);
    const auto by_sign = [&](P negative, P otherwise) {
        return P{x.vector < 0 ? negative.vector : otherwise.vector};
    };
    P size = by_sign(zero - x, x);
    P step{x.vector > 0 ? one.vector : zero.vector};
    // With decay = exp(-|x|), no exponential can overflow. tanh(x) is 2 sigmoid(2x) - 1.
    P decay = exponential(size * P::all(activation == Activation::tanh ? -2 : -1),
                          std::is_same_v<T, double>);
    P inverse = one / (one + decay);
    P sigmoid = by_sign(decay * inverse, inverse);
    P sigmoid_slope = decay * inverse * inverse;
    switch (activation) {
    case Activation::silu:
        return {x * sigmoid, x.fma(sigmoid_slope, sigmoid)};
    case Activation::sigmoid:
        return {sigmoid, sigmoid_slope};
    case Activation::tanh:
        return {by_sign(decay - one, one - decay) * inverse, sigmoid_slope * P::all(4)};
    case Activation::ssp: {
        T logarithms[lanes_of<T>];
        decay.store(logarithms);
        for (T& value : logarithms) {
            value = static_cast<T>(__builtin_log1p(value) - std::numbers::ln2);
        }
        return {by_sign(zero, x) + P::load(logarithms), sigmoid};
    }
    case Activation::abs:
        return {size, by_sign(zero - one, step)};
    case Activation::relu:
        return {by_sign(zero, x), step};
    case Activation::elu:
        return {by_sign(decay - one, x), by_sign(decay, one)};
    case Activation::identity:
        break;
    }
    return {x, one};
}

template <class T> KEYREDUCE_LOOP void gate(const GatePart& given, const T* in, T* out) {
    using P = Register<T>;
    const GatePart part = given;
    for (std::int64_t u = 0; u < part.channels; u += lanes_of<T>) {
        P value = activated<T>(part.activation, P::load(in, part.argument + u)).value *
                  P::all(static_cast<T>(part.factor));
        for (std::int64_t at = u; at < part.components * part.channels; at += part.channels) {
            P gated = part.gated < 0 ? P::all(1) : P::load(in, part.gated + at);
            value.fma(gated, P::load(out, part.out + at)).store(out, part.out + at);
        }
    }
}

template <class T>
KEYREDUCE_LOOP void differentiate_gate(const GatePart& given, const T* in, const T* grad_out,
                                       T* grad_in) {
    using P = Register<T>;
    const GatePart part = given;
    P factor = P::all(static_cast<T>(part.factor));
    const auto add = [&](std::int64_t column, P a, P b) {
        a.fma(b, P::load(grad_in, column)).store(grad_in, column);
    };
    for (std::int64_t u = 0; u < part.channels; u += lanes_of<T>) {
        const Activated<T> gate = activated<T>(part.activation, P::load(in, part.argument + u));
        P grad_value = part.gated < 0 ? P::load(grad_out, part.out + u) : P::all(0);
        for (std::int64_t at = u; part.gated >= 0 && at < part.components * part.channels;
             at += part.channels) {
            P grad = P::load(grad_out, part.out + at);
            grad_value = grad.fma(P::load(in, part.gated + at), grad_value);
            add(part.gated + at, grad, gate.value * factor);
        }
        add(part.argument + u, grad_value, gate.slope * factor);
    }
}

template <class T>
KEYREDUCE_LOOP void add_scaled(std::int64_t size, T factor, const T* from, T* to) {
    using P = Register<T>;
    for (std::int64_t at = 0; at < size; at += lanes_of<T>) {
        P::load(from, at).fma(P::all(factor), P::load(to, at)).store(to, at);
    }
}

template <class T> KEYREDUCE_LOOP T dot(std::int64_t size, const T* left, const T* right) {
    using P = Register<T>;
    P sum = P::all(0);
    for (std::int64_t at = 0; at < size; at += lanes_of<T>) {
        sum = P::load(left, at).fma(P::load(right, at), sum);
    }
    return sum.reduce_add();
}

template <class T>
constexpr Loops<T> layer_loops{lanes_of<T>,
                               panel_vectors * lanes_of<T>,
                               multiply<T>,
                               gate<T>,
                               differentiate_gate<T>,
                               polynomial::evaluate<T>,
                               polynomial::differentiate<T>,
                               add_scaled<T>,
                               dot<T>};

} // namespace

extern const potential::LoopsByType potential_loops;
constinit const potential::LoopsByType potential_loops{layer_loops<float>, layer_loops<double>};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
