#pragma once

// The jobs of this folder on the CPU, with the instruction set of `kernels`. No result depends on
// `threads`. Offsets must be valid. An id that is out of range throws `std::out_of_range`, and a
// damaged product or scratch beyond the memory throws `std::invalid_argument`.

#include "reduce/cpu/kernels.hpp"
#include "spmm/tensor_product/contraction.hpp"
#include "spmm/tensor_product/jobs.hpp"
#include "spmm/tensor_product/spline_basis.hpp"

namespace keyreduce::detail::cpu {

void run(const tensor_product::ConvolutionJob& job, const Kernels& kernels, int threads);
void run(const tensor_product::ContractionJob& job, const Kernels& kernels, int threads);
void run(const tensor_product::SplineBasisJob& job, int threads);

} // namespace keyreduce::detail::cpu
