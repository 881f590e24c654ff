#pragma once

// The jobs of this folder on a GPU. One kernel makes all checks of a job, so that bad offsets, a
// bad id, a damaged table or a distance out of range raise an assertion.

#include "reduce/cuda/kernels.hpp"
#include "spmm/tensor_product/contraction.hpp"
#include "spmm/tensor_product/jobs.hpp"
#include "spmm/tensor_product/spline_basis.hpp"

namespace keyreduce::detail::cuda {

void run(const tensor_product::ConvolutionJob& job, Stream stream, AllocateScratch allocate);
void run(const tensor_product::ContractionJob& job, Stream stream, AllocateScratch allocate);
void run(const tensor_product::SplineBasisJob& job, Stream stream, AllocateScratch allocate);

} // namespace keyreduce::detail::cuda
