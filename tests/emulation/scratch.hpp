#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

namespace keyreduce::detail::testing {

/// Scratch memory that is exactly as large as requested and is filled with huge numbers, which
/// exposes overruns and reads before writes.
class Scratch {
public:
    void* operator()(std::int64_t bytes) const {
        return blocks_.emplace_back(bytes, std::byte{0x7F}).data();
    }

private:
    mutable std::list<std::vector<std::byte>> blocks_;
};

} // namespace keyreduce::detail::testing
