#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/memory_limits.hpp"

namespace keyreduce::detail::tensor_product {

/// Scratch memory that starts on a cache line, and is not initialised.
template <class T> class Buffer {
public:
    Buffer() = default;
    explicit Buffer(std::int64_t size) { reserve(size); }

    /// Makes room for `size` elements, and returns the first. Growing loses the contents.
    T* reserve(std::int64_t size) {
        if (size > capacity_) {
            *this = Buffer();
            memory_ = std::make_unique_for_overwrite<T[]>(size + line);
            void* start = memory_.get();
            std::size_t bytes = (size + line) * sizeof(T);
            data_ = static_cast<T*>(std::align(line * sizeof(T), size * sizeof(T), start, bytes));
            capacity_ = size;
            cpu::advise_huge_pages(data_, bytes);
        }
        return data_;
    }

    T* data() const { return data_; }
    std::int64_t capacity() const { return capacity_; }

private:
    static constexpr std::size_t line = 64 / sizeof(T);

    std::unique_ptr<T[]> memory_;
    T* data_ = nullptr;
    std::int64_t capacity_ = -1;
};

/// Throws `std::invalid_argument` unless this process can still allocate `bytes`. The message
/// starts with `what`. A process that asks for too much may be killed before an allocation fails.
inline void require_memory(double bytes, std::string_view what) {
    // Asking the system takes microseconds, which only a large call can afford.
    constexpr double worth_asking = 1 << 26;
    const double limit = bytes < worth_asking ? bytes : cpu::available_bytes();
    if (!(bytes <= limit)) {
        std::ostringstream message;
        message.precision(3);
        message << what << " must fit in the " << limit / 1e9
                << " GB of memory that this process can use, but needs " << bytes / 1e9 << " GB";
        throw std::invalid_argument(message.str());
    }
}

} // namespace keyreduce::detail::tensor_product
