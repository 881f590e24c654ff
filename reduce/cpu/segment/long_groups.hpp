#pragma once

// Sums over a single column whose groups are long runs of consecutive numbers. The lanes of a
// vector hold consecutive rows here, where the engine gives them the columns of one row.

#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/jobs.hpp"

namespace keyreduce::detail::cpu {

/// Returns whether the job is a sum, mean, var or std of a contiguous float32 or float64 vector,
/// over a compact mapping with long groups. For var and std, this is four to ten times as fast as a
/// fold.
bool suits_long_groups(const ReduceJob& job);

/// Runs a job that `suits_long_groups`. The result does not depend on `threads`.
void run_long_groups(const ReduceJob& job, const Kernels& kernels, int threads);

/// What each number x adds to a sum.
struct Term {
    enum class Kind : std::uint8_t {
        /// x, added in blocks of its own type.
        value,
        /// `x - shift`, in float64.
        shifted,
        /// `((x - shift) - centre)²`, in float64.
        squared,
    };

    Kind kind = Kind::value;
    double shift = 0;
    double centre = 0;
};

/// Returns the sum of `term` over these `rows` of the job's values.
KEYREDUCE_DECLARE_PER_ISA(double sum_of_run(const ReduceJob& job, Range rows, const Term& term))

} // namespace keyreduce::detail::cpu
