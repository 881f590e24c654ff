#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "reduce/cpu/memory.hpp"

namespace keyreduce::detail::tensor_product {

/// Scratch memory that starts on a cache line, and is not initialised.
template <class T> class Buffer {
public:
    explicit Buffer(std::int64_t size = 0)
        : memory_(std::make_unique_for_overwrite<T[]>(size + line)) {
        void* start = memory_.get();
        std::size_t bytes = (size + line) * sizeof(T);
        data_ = static_cast<T*>(std::align(line * sizeof(T), size * sizeof(T), start, bytes));
        cpu::advise_huge_pages(data_, bytes);
    }

    T* data() const { return data_; }

private:
    static constexpr std::size_t line = 64 / sizeof(T);

    std::unique_ptr<T[]> memory_;
    T* data_;
};

} // namespace keyreduce::detail::tensor_product
