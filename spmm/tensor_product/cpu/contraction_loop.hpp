#pragma once

// The vector loop of the contraction. Only for files that are compiled once per instruction set.

#include <cstdint>

#include "reduce/cpu/pack.hpp"
#include "spmm/tensor_product/contraction.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

/// The `count` channels from `first` on, which fit in one vector.
template <class T, int lanes> struct ChannelLanes {
    using P = Pack<T, lanes>;
    using Array = tensor_product::ChannelArray;

    T* scratch;
    std::int64_t first;
    int count;

    P get(std::int64_t index) const { return P::load(scratch, index * lanes); }
    void set(std::int64_t index, const P& pack) const { pack.store(scratch, index * lanes); }

    P load(const Array& array, std::int64_t row, std::int64_t component) const {
        const T* const start = array.at<T>(row, first, component);
        if (array.channel_stride == 1) {
            return count == lanes ? P::load(start) : P::load_first(start, count);
        }
        T values[lanes] = {};
        for (int lane = 0; lane < count; ++lane) {
            values[lane] = start[lane * array.channel_stride];
        }
        return P::load(values);
    }

    void store(const Array& array, std::int64_t row, std::int64_t component, const P& pack) const {
        T* const start = array.at<T>(row, first, component);
        if (array.channel_stride == 1) {
            return count == lanes ? pack.store(start) : pack.store_first(start, count);
        }
        T values[lanes];
        pack.store(values);
        for (int lane = 0; lane < count; ++lane) {
            start[lane * array.channel_stride] = values[lane];
        }
    }
};

/// Runs `job` for all channels of one node. `scratch` has room for its `ContractionScratch`.
template <class T>
KEYREDUCE_LOOP void contract_node(const tensor_product::ContractionJob& given, std::int64_t node,
                                  std::int64_t species, T* scratch) {
    constexpr int lanes = register_bytes / sizeof(T);
    // With a copy, the compiler knows that the stores leave the job alone.
    const tensor_product::ContractionJob job = given;
    for (std::int64_t first = 0; first < job.channels; first += lanes) {
        const auto count = static_cast<int>(lesser<std::int64_t>(job.channels - first, lanes));
        tensor_product::contract_channels<Pack<T, lanes>>(
            job, ChannelLanes<T, lanes>{scratch, first, count}, node, species);
    }
}

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
