// This file is compiled without sanitizers, so that they do not take the scheduler's state for a
// kernel's. If the program has a sanitizer, the scheduler reports fibers and barriers through that
// sanitizer's interface.

#include "tests/emulation/emulator.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <mutex>
#include <span>

#include <ucontext.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** save, const void* stack, std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** stack,
                                                   std::size_t* size);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace emulation {

Dim grid;

namespace {

constexpr unsigned warp_threads = 32;
constexpr unsigned max_threads = 256;
constexpr std::size_t stack_bytes = std::size_t{64} << 10U;

enum class State : std::uint8_t { ready, at_barrier, at_shuffle, done };

struct Context {
    ucontext_t registers;
    const void* stack;
    std::size_t stack_size;
    void* tsan_fiber;
};

struct Fiber {
    Context context;
    State state;
    bool started;
    std::uint64_t offered;
    std::uint64_t received;
    unsigned delta;
    /// The number of barriers that this thread has passed in the current block.
    unsigned barriers;
};

std::array<Fiber, max_threads> fibers;
alignas(64) std::array<std::array<std::byte, stack_bytes>, max_threads> stacks;
Context scheduler;
const keyreduce::detail::FunctionRef<void()>* running_kernel;
unsigned running_block;
unsigned running_thread;
const char* failure;
std::array<char, 400> message;

/// Addresses that stand for events in ThreadSanitizer's happens-before order. Successive barriers
/// take turns, since a fast thread arrives at the next before a slow one has left the last.
struct {
    std::int64_t block_starts;
    std::int64_t block_ends;
    std::array<std::int64_t, 2> barrier;
} events;

void release(std::int64_t& event) {
    if (__tsan_release != nullptr) {
        __tsan_release(&event);
    }
}

void acquire(std::int64_t& event) {
    if (__tsan_acquire != nullptr) {
        __tsan_acquire(&event);
    }
}

void arrive_from_scheduler() {
    if (__sanitizer_finish_switch_fiber != nullptr) {
        __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_size);
    }
}

void switch_context(Context& from, const Context& to) {
    if (__sanitizer_start_switch_fiber != nullptr) {
        void* unused = nullptr;
        __sanitizer_start_switch_fiber(&unused, to.stack, to.stack_size);
    }
    if (__tsan_switch_to_fiber != nullptr) {
        constexpr unsigned without_ordering = 1;
        __tsan_switch_to_fiber(to.tsan_fiber, without_ordering);
    }
    // This avoids swapcontext, because AddressSanitizer intercepts that call and forgets all that
    // it knew about the stack.
    volatile bool resumed = false;
    getcontext(&from.registers);
    if (!resumed) {
        resumed = true;
        setcontext(&to.registers);
    }
    if (&from != &scheduler) {
        arrive_from_scheduler();
    } else if (__sanitizer_finish_switch_fiber != nullptr) {
        __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
    }
}

void wait_as(State state) {
    Fiber& fiber = fibers[running_thread];
    fiber.state = state;
    // A failure can end the block at any wait.
    release(events.block_ends);
    switch_context(fiber.context, scheduler);
}

void fiber_main() {
    arrive_from_scheduler();
    for (;;) {
        acquire(events.block_starts);
        (*running_kernel)();
        wait_as(State::done);
    }
}

void start(unsigned thread) {
    Context& context = fibers[thread].context;
    getcontext(&context.registers);
    context.registers.uc_stack.ss_sp = stacks[thread].data();
    context.registers.uc_stack.ss_size = stack_bytes;
    makecontext(&context.registers, fiber_main, 0);
    context.stack = stacks[thread].data();
    context.stack_size = stack_bytes;
    context.tsan_fiber = __tsan_create_fiber != nullptr ? __tsan_create_fiber(0) : nullptr;
    fibers[thread].started = true;
}

/// Wakes the threads if all of them are in `state`, and returns whether it did.
bool wake(std::span<Fiber> threads, State state) {
    if (!std::ranges::all_of(threads, [&](const Fiber& fiber) { return fiber.state == state; })) {
        return false;
    }
    for (std::size_t i = 0; i < threads.size(); ++i) {
        const std::size_t source = i + threads[i].delta;
        threads[i].received = threads[source < threads.size() ? source : i].offered;
        threads[i].state = State::ready;
    }
    return true;
}

void run_block(std::span<Fiber> block) {
    for (unsigned thread = 0; thread < block.size(); ++thread) {
        // A fiber that a failure left in the middle of a kernel starts afresh.
        if (!block[thread].started || block[thread].state != State::done) {
            start(thread);
        }
        block[thread].state = State::ready;
        block[thread].barriers = 0;
    }
    release(events.block_starts);
    for (bool woken = true; woken && failure == nullptr;) {
        for (running_thread = 0; running_thread < block.size() && failure == nullptr;
             ++running_thread) {
            if (block[running_thread].state == State::ready) {
                switch_context(scheduler, block[running_thread].context);
            }
        }
        woken = wake(block, State::at_barrier);
        for (std::size_t first = 0; first < block.size(); first += warp_threads) {
            woken = wake(block.subspan(first, warp_threads), State::at_shuffle) || woken;
        }
    }
    acquire(events.block_ends);
    const auto is_done = [](const Fiber& fiber) { return fiber.state == State::done; };
    if (failure == nullptr && !std::ranges::all_of(block, is_done)) {
        failure = "some threads never reach a barrier or shuffle at which others wait";
    }
}

} // namespace

Position position() { return {Dim(running_thread), Dim(running_block)}; }

const char* launch(unsigned blocks, unsigned threads,
                   keyreduce::detail::FunctionRef<void()> kernel) {
    if (blocks == 0 || threads == 0 || threads > max_threads || threads % warp_threads != 0) {
        return "invalid configuration argument";
    }
    static std::mutex device;
    const std::scoped_lock lock(device);
    scheduler.tsan_fiber =
        __tsan_get_current_fiber != nullptr ? __tsan_get_current_fiber() : nullptr;
    running_kernel = &kernel;
    grid = Dim(blocks);
    failure = nullptr;
    for (running_block = 0; running_block < blocks && failure == nullptr; ++running_block) {
        run_block(std::span(fibers).first(threads));
    }
    running_kernel = nullptr;
    return failure;
}

void sync_block() {
    std::int64_t& event = events.barrier[fibers[running_thread].barriers++ % 2];
    release(event);
    wait_as(State::at_barrier);
    acquire(event);
}

std::uint64_t shuffle_down(unsigned mask, std::uint64_t bits, int delta) {
    if (mask != ~0U) {
        trap("only shuffles of a whole warp are emulated");
    }
    Fiber& fiber = fibers[running_thread];
    fiber.offered = bits;
    fiber.delta = static_cast<unsigned>(delta);
    wait_as(State::at_shuffle);
    return fiber.received;
}

void trap(const char* condition) {
    std::snprintf(message.data(), message.size(), "device-side assert triggered: %s", condition);
    failure = message.data();
    wait_as(State::ready);
}

} // namespace emulation
