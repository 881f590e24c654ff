#pragma once

#include <cstdint>

#include "reduce/cpu/tuning.hpp"
#include "reduce/function_ref.hpp"

namespace keyreduce::detail::cpu {

/// Runs `body(task)` for each task on a team of `threads`, which take further tasks as they become
/// free. A single task runs on the calling thread. If bodies throw, one exception is rethrown.
void parallel_tasks(std::int64_t tasks, int threads, FunctionRef<void(std::int64_t)> body);

/// Cuts the range `[0, size)` into at most one chunk per thread.
///
/// The cuts depend on the thread count. Use this only for work whose result does not depend on the
/// cuts, such as copies and integer arithmetic.
class Chunks {
public:
    /// Every chunk starts at a multiple of this, so chunks share no word of a bit set.
    static constexpr std::int64_t alignment = 64;
    static constexpr std::int64_t default_grain = tuning::min_task_elements;

    Chunks(std::int64_t size, int threads, std::int64_t grain = default_grain);

    std::int64_t count() const { return count_; }

    /// Runs `body(chunk, begin, end)` for every chunk, in parallel.
    void each(FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> body) const;

private:
    std::int64_t size_;
    std::int64_t length_;
    std::int64_t count_;
    int threads_;
};

} // namespace keyreduce::detail::cpu
