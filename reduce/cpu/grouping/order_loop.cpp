// This file is compiled once per instruction set, and the macro KEYREDUCE_ISA names that set.

#include "reduce/cpu/grouping/order.hpp"
#include "reduce/cpu/pack.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {
namespace {

/// Hashes an id. Both kinds of step can be undone, because the factors are odd.
KEYREDUCE_INLINE std::uint32_t hash_of_id(std::uint32_t id) {
    id *= 0x9E3779B1U;
    id = (id ^ (id >> 15U)) * 0x85EBCA77U;
    return id ^ (id >> 13U);
}

} // namespace

KEYREDUCE_LOOP std::uint32_t order_checksum(IdArray order, Range entries) {
    return order.with_pointer([entries](const auto* ids) {
        std::uint32_t sum = 0;
        auto position = static_cast<std::uint32_t>(entries.begin);
        KEYREDUCE_VECTORISE(reduction(+ : sum) linear(position))
        for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
            sum += hash_of_id(static_cast<std::uint32_t>(ids[entry])) - hash_of_id(position++);
        }
        return sum;
    });
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
