#pragma once

// Runs a CUDA grid on the CPU: one block after the other, each of its threads as a fiber. In a
// cooperative kernel, each block runs up to the next barrier of the grid before the next block
// does.
//
// Under ThreadSanitizer only barriers order the threads of a block, so a missing one is a
// reported race, every time. This shows nothing about streams, races between blocks or speed.

#include <cstdint>

#include "reduce/function_ref.hpp"

namespace emulation {

struct Dim {
    unsigned x = 1;

    Dim() = default;
    explicit Dim(unsigned size) : x(size) {}
};

struct Position {
    Dim thread;
    Dim block;
};

/// The device has one multiprocessor, which holds this many blocks of a cooperative kernel.
inline constexpr unsigned resident_blocks = 3;

/// What has run since the program started.
struct Counts {
    std::int64_t launches;
    std::int64_t grid_barriers;
};

Counts counts();

/// The size of the running grid.
extern Dim grid;

/// Returns the position of the running thread in the grid.
Position position();

/// Runs `kernel` in every thread. Returns null, or what went wrong: a bad configuration, a failed
/// assertion, or a barrier or shuffle that some of its threads never reach.
const char* launch(unsigned blocks, unsigned threads, bool cooperative,
                   keyreduce::detail::FunctionRef<void()> kernel);

void sync_warp();
void sync_block();
void sync_grid();

/// Returns the `bits` of the thread `lane` of the warp.
std::uint64_t shuffle(unsigned mask, std::uint64_t bits, unsigned lane);

/// Returns a bit for each thread of the warp, which is its `vote`.
unsigned ballot(unsigned mask, bool vote);

/// Ends the launch with a device-side assertion.
void trap(const char* condition);

} // namespace emulation
