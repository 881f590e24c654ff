#pragma once

// Runs a CUDA grid on the CPU: one block after the other, each of its threads as a fiber.
//
// Under ThreadSanitizer only block barriers order the threads of a block, so a missing one is a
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

/// The size of the running grid.
extern Dim grid;

/// Returns the position of the running thread in the grid.
Position position();

/// Runs `kernel` in every thread. Returns null, or what went wrong: a bad configuration, a failed
/// assertion, or a barrier or shuffle that some of its threads never reach.
const char* launch(unsigned blocks, unsigned threads,
                   keyreduce::detail::FunctionRef<void()> kernel);

void sync_block();

/// Returns the `bits` of the thread `delta` lanes further on in the warp. If that lane is past the
/// end of the warp, the caller gets its own `bits` back.
std::uint64_t shuffle_down(unsigned mask, std::uint64_t bits, int delta);

/// Ends the launch with a device-side assertion.
void trap(const char* condition);

} // namespace emulation
