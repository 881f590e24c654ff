#pragma once

// The loops of a `Polynomial`. One vector of channels goes through all atoms before the next, so
// that its coefficients stay in the cache. Include this header only in files that are compiled once
// per instruction set.

#include <cstdint>

#include "spmm/potential/loops.hpp"
#include "spmm/tensor_product/cpu/apply_coefficients.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA::polynomial {

using namespace potential;

/// One vector for each monomial.
template <class T> struct Vectors {
    T* data;

    KEYREDUCE_INLINE Register<T> operator[](std::int64_t at) const {
        return Register<T>::load(data, at * lanes_of<T>);
    }
    KEYREDUCE_INLINE void set(std::int64_t at, Register<T> value) const {
        value.store(data, at * lanes_of<T>);
    }
    KEYREDUCE_INLINE void add(std::int64_t at, Register<T> left, Register<T> right) const {
        set(at, left.fma(right, (*this)[at]));
    }
};

template <class T>
KEYREDUCE_INLINE void fill_monomials(const Polynomial& form, const T* in, Vectors<T> monomials) {
    monomials.set(0, Register<T>::all(1));
    for (std::int64_t m = 0; m < form.components; ++m) {
        monomials.set(1 + m, Register<T>::load(in, m * form.channels));
    }
    for (std::int64_t at = 0; at < form.products.size; ++at) {
        const auto [left, right] = form.products[at];
        monomials.set(1 + form.components + at, monomials[left] * monomials[right]);
    }
}

/// Returns the sum over the terms of a group, and moves `terms` and `coefficients` past them. It
/// calls `visit(monomial, coefficient)` for each. Two partial sums hide each other's latency.
template <class T, class Visit>
KEYREDUCE_INLINE Register<T> sum_terms(std::int64_t count, const std::int32_t*& terms,
                                       const T*& coefficients, Vectors<T> monomials, Visit visit) {
    using P = Register<T>;
    P sums[2] = {P::all(0), P::all(0)};
    for (const std::int32_t* const end = terms + count; terms != end; terms += 2) {
        unrolled<2>([&](auto at) {
            const std::int64_t monomial = terms[at];
            P coefficient = P::load(coefficients, at * lanes_of<T>);
            sums[at] = coefficient.fma(monomials[monomial], sums[at]);
            visit(monomial, coefficient);
        });
        coefficients += 2 * lanes_of<T>;
    }
    return sums[0] + sums[1];
}

template <class T>
KEYREDUCE_LOOP void evaluate(const Polynomial& given, const PolynomialRows<T>& rows,
                             Strided<T> out) {
    using P = Register<T>;
    const Polynomial form = given;
    const Vectors<T> monomials{rows.scratch};
    for (std::int64_t u = 0; u < form.channels; u += lanes_of<T>) {
        for (std::int64_t atom = 0; atom < rows.atoms; ++atom) {
            fill_monomials(form, rows.in[atom] + u, monomials);
            const std::int32_t* terms = form.terms.data;
            const T* coefficients = rows.coefficients + (u * form.terms.size);
            for (std::int64_t index = 0; index < form.groups.size; ++index) {
                const Polynomial::Group group = form.groups[index];
                T* const to = out[atom] + u + (group.out * form.channels);
                P sum = sum_terms(group.terms, terms, coefficients, monomials, [](auto, auto) {});
                sum.fma(monomials[group.factor], P::load(to)).store(to);
            }
        }
    }
}

template <class T>
KEYREDUCE_LOOP void differentiate(const Polynomial& given, const PolynomialRows<T>& rows,
                                  Strided<const T> grad_out, Strided<T> grad_in) {
    using P = Register<T>;
    const Polynomial form = given;
    const std::int64_t count = 1 + form.components + form.products.size;
    const Vectors<T> monomials{rows.scratch};
    const Vectors<T> gradients{rows.scratch + (count * lanes_of<T>)};
    for (std::int64_t u = 0; u < form.channels; u += lanes_of<T>) {
        for (std::int64_t atom = 0; atom < rows.atoms; ++atom) {
            fill_monomials(form, rows.in[atom] + u, monomials);
            for (std::int64_t at = 0; at < count; ++at) {
                gradients.set(at, P::all(0));
            }
            const std::int32_t* terms = form.terms.data;
            const T* coefficients = rows.coefficients + (u * form.terms.size);
            for (std::int64_t index = 0; index < form.groups.size; ++index) {
                const Polynomial::Group group = form.groups[index];
                P grad = P::load(grad_out[atom] + u, group.out * form.channels);
                P grad_sum = grad * monomials[group.factor];
                P sum = sum_terms(group.terms, terms, coefficients, monomials,
                                  [&](std::int64_t monomial, P coefficient) {
                                      gradients.add(monomial, coefficient, grad_sum);
                                  });
                gradients.add(group.factor, grad, sum);
            }
            for (std::int64_t at = form.products.size - 1; at >= 0; --at) {
                const auto [left, right] = form.products[at];
                P grad = gradients[1 + form.components + at];
                gradients.add(left, grad, monomials[right]);
                gradients.add(right, grad, monomials[left]);
            }
            for (std::int64_t m = 0; m < form.components; ++m) {
                T* const to = grad_in[atom] + u + (m * form.channels);
                (gradients[1 + m] + P::load(to)).store(to);
            }
        }
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA::polynomial
