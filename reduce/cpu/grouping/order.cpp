#include "reduce/cpu/grouping/order.hpp"

#include <atomic>
#include <stdexcept>
#include <string>
#include <vector>

#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/validation.hpp"

namespace keyreduce::detail::cpu {

void check_order(IdArray order, std::int64_t rows, const Kernels& kernels, int threads) {
    if (order.data == nullptr) {
        return;
    }
    std::atomic<std::uint32_t> checksum = 0;
    // Hashing an entry takes a fraction of the time of a usual item, so the chunks are longer.
    const Chunks chunks(rows, threads, 8 * Chunks::default_grain);
    chunks.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        checksum += KEYREDUCE_OF_ISA(kernels, order_checksum)(order, {begin, end});
    });
    if (checksum == 0) {
        return;
    }
    std::vector<bool> seen(rows);
    for (std::int64_t entry = 0; entry < rows; ++entry) {
        const std::int64_t row = checked(order[entry], rows);
        if (seen[row]) {
            throw std::out_of_range("its order names row " + std::to_string(row) + " twice");
        }
        seen[row] = true;
    }
}

} // namespace keyreduce::detail::cpu
