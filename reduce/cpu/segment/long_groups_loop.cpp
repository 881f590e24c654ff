// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "reduce/combiners.hpp"
#include "reduce/cpu/pack.hpp"
#include "reduce/cpu/segment/long_groups.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

/// Returns the sum of `term(x)` over `count` numbers, where `term` takes a pack of `Lane`.
template <class Lane, class T, class Function>
double sum_of_terms(const T* numbers, std::int64_t count, Function term) {
    constexpr std::int64_t lanes = register_bytes / sizeof(Lane);
    using Lanes = Pack<Lane, lanes>;
    // Several accumulators take turns, since a single one would wait for each addition to finish.
    constexpr std::int64_t turns = 4;
    // Each takes only half of the rows that it may, which leaves room for the sum across them.
    constexpr std::int64_t block = max_block_rows / 2 * turns * lanes;
    double total = 0;
    std::int64_t i = 0;
    while (i + lanes <= count) {
        const std::int64_t end = lesser(i + block, count);
        Lanes sums[turns] = {};
        for (; i + (turns * lanes) <= end; i += turns * lanes) {
            unrolled<turns>([&](auto turn) {
                sums[turn] = sums[turn] + term(Lanes::load(numbers, i + (turn * lanes)));
            });
        }
        for (; i + lanes <= end; i += lanes) {
            sums[0] = sums[0] + term(Lanes::load(numbers, i));
        }
        total += ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_add();
    }
    for (; i < count; ++i) {
        total += term(Pack<Lane, 1>::load(numbers, i)).vector;
    }
    return total;
}

template <class T> double sum_of(const T* numbers, std::int64_t count, Term term) {
    const auto shifted = [&]<class Lanes>(Lanes x) { return x - Lanes::all(term.shift); };
    switch (term.kind) {
    case Term::Kind::value:
        return sum_of_terms<T>(numbers, count, [](auto x) { return x; });
    case Term::Kind::shifted:
        return sum_of_terms<double>(numbers, count, shifted);
    default:
        return sum_of_terms<double>(numbers, count, [&]<class Lanes>(Lanes x) {
            Lanes deviation = shifted(x) - Lanes::all(term.centre);
            return deviation * deviation;
        });
    }
}

} // namespace

KEYREDUCE_LOOP double sum_of_run(const ReduceJob& job, Range rows, const Term& term) {
    const void* const data = job.values.data;
    return job.type == Type::float64
               ? sum_of(static_cast<const double*>(data) + rows.begin, rows.size(), term)
               : sum_of(static_cast<const float*>(data) + rows.begin, rows.size(), term);
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
