#pragma once

// Checks that a stored order is a permutation. Users can edit a plan or graph, and files can be
// damaged. With an order that names one row twice, a sum would count that row twice, and a kernel
// that writes through the order would leave another row of its result uninitialised.

#include <cstdint>

#include "reduce/cpu/kernels.hpp"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cpu {

/// Throws `std::out_of_range` unless `order` names each of its `rows` rows once. A null order,
/// which is that of a compact mapping, passes.
///
/// It compares Σ h(order[e]) with Σ h(e), where the hash h is a bijection of 32 bits. That reads
/// the order once in sequence, which costs far less than following it. One overwritten entry always
/// changes the sum, and other damage goes unnoticed with a probability of 2⁻³². Only the low 32
/// bits are hashed, so a kernel must still check the range of each entry that it follows.
void check_order(IdArray order, std::int64_t rows, const Kernels& kernels, int threads);

/// Returns Σ (h(order[e]) - h(e)) over these entries, modulo 2³².
KEYREDUCE_DECLARE_PER_ISA(std::uint32_t order_checksum(IdArray order, Range entries))

} // namespace keyreduce::detail::cpu
