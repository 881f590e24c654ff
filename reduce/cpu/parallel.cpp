#include "reduce/cpu/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#ifndef _OPENMP
#error "keyreduce needs OpenMP: without it every kernel would silently run on one thread"
#endif

namespace keyreduce::detail::cpu {

void parallel_tasks(std::int64_t tasks, int threads, FunctionRef<void(std::int64_t)> body) {
    if (tasks <= 1 || threads <= 1) {
        for (std::int64_t task = 0; task < tasks; ++task) {
            body(task);
        }
        return;
    }
    // Each thread starts on a range of its own, and then helps with the others. That keeps threads
    // far apart, which matters when two that first touch one huge page would both clear it.
    struct alignas(64) Share {
        std::atomic<std::int64_t> taken = 0;
    };
    std::vector<Share> shares(threads);
    std::atomic_flag failed;
    std::exception_ptr error;
    // The team keeps its size even for few tasks: libgomp ends the threads that a team leaves out.
#pragma omp parallel for schedule(static, 1) num_threads(threads)
    for (int thread = 0; thread < threads; ++thread) {
        try {
            for (int turn = 0; turn < threads; ++turn) {
                const int share = (thread + turn) % threads;
                const std::int64_t begin = tasks * share / threads;
                const std::int64_t size = (tasks * (share + 1) / threads) - begin;
                std::atomic<std::int64_t>& taken = shares[share].taken;
                while (taken < size) {
                    if (const std::int64_t next = taken++; next < size) {
                        body(begin + next);
                    }
                }
            }
        } catch (...) {
            if (!failed.test_and_set()) {
                error = std::current_exception();
            }
        }
    }
    if (error) {
        std::rethrow_exception(error);
    }
}

namespace {

std::int64_t chunk_length(std::int64_t size, int threads, std::int64_t grain) {
    const auto chunks = std::clamp<std::int64_t>(size / grain, 1, std::max(threads, 1));
    const auto blocks = ceil_div(ceil_div(size, chunks), Chunks::alignment);
    return std::max<std::int64_t>(blocks, 1) * Chunks::alignment;
}

} // namespace

Chunks::Chunks(std::int64_t size, int threads, std::int64_t grain)
    : size_(size), length_(chunk_length(size, threads, grain)), count_(ceil_div(size, length_)),
      threads_(threads) {}

void Chunks::each(FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> body) const {
    parallel_tasks(count_, threads_, [&](std::int64_t chunk) {
        body(chunk, chunk * length_, std::min(size_, (chunk + 1) * length_));
    });
}

} // namespace keyreduce::detail::cpu
