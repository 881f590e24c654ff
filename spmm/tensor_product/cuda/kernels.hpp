#pragma once

// The jobs of this folder on a GPU. As for the jobs of reduce/, offsets must be valid, and a bad id
// or a damaged product raises an assertion.

#include "reduce/cuda/kernels.hpp"
#include "spmm/tensor_product/contraction.hpp"
#include "spmm/tensor_product/jobs.hpp"

namespace keyreduce::detail::cuda {

void run(const tensor_product::ConvolutionJob& job, Stream stream, AllocateScratch allocate);
void run(const tensor_product::ContractionJob& job, Stream stream, AllocateScratch allocate);

} // namespace keyreduce::detail::cuda
