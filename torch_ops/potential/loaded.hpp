#pragma once

#include <memory>

#include <ATen/core/Tensor.h>

#include "spmm/potential/graph_potential.hpp"

namespace keyreduce::detail {

/// Returns the potential whose file the contiguous uint8 tensor `file` holds.
///
/// A saved program can hold a potential only as a tensor, and loading that takes far longer than a
/// step. Loaded potentials are therefore kept, and found again by their description and checksum.
/// One is released at the first call after the memory of its tensor was freed.
std::shared_ptr<const potential::GraphPotential> loaded_potential(const at::Tensor& file);

} // namespace keyreduce::detail
