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
constexpr unsigned max_block_threads = 128;
constexpr unsigned max_threads = resident_blocks * max_block_threads;
constexpr std::size_t stack_bytes = std::size_t{64} << 10U;

enum class State : std::uint8_t { ready, at_shuffle, at_barrier, at_grid_barrier, done };

struct Context {
    ucontext_t registers;
    /// Where a context that has run before goes on, for `__builtin_longjmp`.
    std::array<void*, 5> resumption;
    bool has_resumption;
    const void* stack;
    std::size_t stack_size;
    void* tsan_fiber;
};

constexpr unsigned votes = warp_threads;

struct Fiber {
    Context context;
    State state;
    bool started;
    std::uint64_t offered;
    std::uint64_t received;
    /// The lane whose bits this thread wants, or `votes` for the lowest bit of every lane.
    unsigned source;
    /// The barriers of the block and of the warp that this thread has passed in the current block.
    unsigned barriers;
    unsigned warp_barriers;
};

std::array<Fiber, max_threads> fibers;
alignas(64) std::array<std::array<std::byte, stack_bytes>, max_threads> stacks;
Context scheduler;
const keyreduce::detail::FunctionRef<void()>* running_kernel;
unsigned running_block;
unsigned running_thread;
Fiber* running;
bool is_cooperative;
Counts totals;
const char* failure;
std::array<char, 400> message;

/// Addresses that stand for events in ThreadSanitizer's happens-before order. Successive barriers
/// take turns, since a fast thread arrives at the next before a slow one has left the last.
struct {
    std::int64_t block_starts;
    std::int64_t block_ends;
    std::array<std::int64_t, 2> barrier;
    std::array<std::array<std::int64_t, 2>, max_block_threads / warp_threads> warp_barrier;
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

// Neither form uses swapcontext or longjmp, because AddressSanitizer intercepts those calls and
// forgets all that it knew about the stack.
#ifdef __x86_64__
[[gnu::noinline]] void resume(Context& to) {
    if (to.has_resumption) {
        __builtin_longjmp(to.resumption.data(), 1);
    }
    setcontext(&to.registers);
}

/// The built-ins make no system call, and so are many times as fast as the portable form.
[[gnu::noinline]] void jump(Context& from, Context& to) {
    from.has_resumption = true;
    if (__builtin_setjmp(from.resumption.data()) == 0) {
        resume(to);
    }
}
#else
void jump(Context& from, Context& to) {
    volatile bool resumed = false;
    getcontext(&from.registers);
    if (!resumed) {
        resumed = true;
        setcontext(&to.registers);
    }
}
#endif

void switch_context(Context& from, Context& to) {
    if (__sanitizer_start_switch_fiber != nullptr) {
        void* unused = nullptr;
        __sanitizer_start_switch_fiber(&unused, to.stack, to.stack_size);
    }
    if (__tsan_switch_to_fiber != nullptr) {
        constexpr unsigned without_ordering = 1;
        __tsan_switch_to_fiber(to.tsan_fiber, without_ordering);
    }
    jump(from, to);
    if (&from != &scheduler) {
        arrive_from_scheduler();
    } else if (__sanitizer_finish_switch_fiber != nullptr) {
        __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
    }
}

void wait_as(State state) {
    Fiber& fiber = *running;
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

void start(Fiber& fiber) {
    Context& context = fiber.context;
    std::byte* const stack = stacks[&fiber - fibers.data()].data();
    getcontext(&context.registers);
    context.registers.uc_stack.ss_sp = stack;
    context.registers.uc_stack.ss_size = stack_bytes;
    makecontext(&context.registers, fiber_main, 0);
    context.has_resumption = false;
    context.stack = stack;
    context.stack_size = stack_bytes;
    context.tsan_fiber = __tsan_create_fiber != nullptr ? __tsan_create_fiber(0) : nullptr;
    fiber.started = true;
}

bool all_are(std::span<const Fiber> threads, State state) {
    return std::ranges::all_of(threads, [&](const Fiber& fiber) { return fiber.state == state; });
}

/// Wakes the threads if all of them are in `state`, and returns whether it did.
bool wake(std::span<Fiber> threads, State state) {
    const bool all = all_are(threads, state);
    for (Fiber& fiber : all ? threads : std::span<Fiber>()) {
        fiber.state = State::ready;
    }
    return all;
}

bool exchange(std::span<Fiber> warp) {
    if (!wake(warp, State::at_shuffle)) {
        return false;
    }
    std::uint64_t lowest_bits = 0;
    for (unsigned lane = 0; lane < warp_threads; ++lane) {
        lowest_bits |= (warp[lane].offered & 1U) << lane;
    }
    for (Fiber& fiber : warp) {
        fiber.received = fiber.source == votes ? lowest_bits : warp[fiber.source].offered;
    }
    return true;
}

void reset(std::span<Fiber> threads) {
    for (Fiber& fiber : threads) {
        // A fiber that a failure left in the middle of a kernel starts afresh.
        if (!fiber.started || fiber.state != State::done) {
            start(fiber);
        }
        fiber.state = State::ready;
        fiber.barriers = 0;
        fiber.warp_barriers = 0;
    }
}

/// Runs a block until none of its threads can go on.
void advance(std::span<Fiber> block) {
    release(events.block_starts);
    for (bool woken = true; woken && failure == nullptr;) {
        for (running_thread = 0; running_thread < block.size() && failure == nullptr;
             ++running_thread) {
            running = &block[running_thread];
            if (running->state == State::ready) {
                switch_context(scheduler, running->context);
            }
        }
        woken = wake(block, State::at_barrier);
        for (std::size_t first = 0; first < block.size(); first += warp_threads) {
            woken = exchange(block.subspan(first, warp_threads)) || woken;
        }
    }
    acquire(events.block_ends);
}

/// Runs `blocks` blocks that are resident together, from the block `first` on.
void run_blocks(unsigned first, unsigned blocks, std::size_t threads) {
    const std::span<Fiber> all = std::span(fibers).first(blocks * threads);
    reset(all);
    for (bool woken = true; woken; totals.grid_barriers += woken ? 1 : 0) {
        // The last block runs first, so that a block finds nothing that an earlier one has to write
        // before a missing barrier.
        for (unsigned block = blocks; block-- > 0;) {
            running_block = first + block;
            advance(all.subspan(block * threads, threads));
        }
        woken = failure == nullptr && wake(all, State::at_grid_barrier);
    }
    if (failure == nullptr && !all_are(all, State::done)) {
        failure = "some threads never reach a barrier or shuffle at which others wait";
    }
}

std::uint64_t offer(unsigned mask, std::uint64_t bits, unsigned source) {
    if (mask != ~0U) {
        trap("only shuffles of a whole warp are emulated");
    }
    Fiber& fiber = *running;
    fiber.offered = bits;
    fiber.source = source;
    wait_as(State::at_shuffle);
    return fiber.received;
}

std::mutex device;

} // namespace

Counts counts() {
    const std::scoped_lock lock(device);
    return totals;
}

Position position() { return {Dim(running_thread), Dim(running_block)}; }

const char* launch(unsigned blocks, unsigned threads, bool cooperative,
                   keyreduce::detail::FunctionRef<void()> kernel) {
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > max_block_threads ||
        threads % warp_threads != 0) {
        return "invalid configuration argument";
    }
    if (cooperative && blocks > resident_blocks) {
        return "too many blocks in cooperative launch";
    }
    const std::scoped_lock lock(device);
    ++totals.launches;
    scheduler.tsan_fiber =
        __tsan_get_current_fiber != nullptr ? __tsan_get_current_fiber() : nullptr;
    running_kernel = &kernel;
    is_cooperative = cooperative;
    grid = Dim(blocks);
    failure = nullptr;
    const unsigned together = cooperative ? blocks : 1;
    for (unsigned first = 0; first < blocks && failure == nullptr; first += together) {
        run_blocks(first, together, threads);
    }
    running_kernel = nullptr;
    return failure;
}

void sync_warp() {
    std::int64_t& event =
        events.warp_barrier[running_thread / warp_threads][running->warp_barriers++ % 2];
    release(event);
    offer(~0U, 0, votes);
    acquire(event);
}

void sync_block() {
    std::int64_t& event = events.barrier[running->barriers++ % 2];
    release(event);
    wait_as(State::at_barrier);
    acquire(event);
}

void sync_grid() {
    if (!is_cooperative) {
        trap("only a cooperative launch has a barrier for the grid");
    }
    wait_as(State::at_grid_barrier);
    acquire(events.block_starts);
}

std::uint64_t shuffle(unsigned mask, std::uint64_t bits, unsigned lane) {
    return offer(mask, bits, lane % warp_threads);
}

unsigned ballot(unsigned mask, bool vote) {
    return static_cast<unsigned>(offer(mask, vote ? 1 : 0, votes));
}

void trap(const char* condition) {
    std::snprintf(message.data(), message.size(), "device-side assert triggered: %s", condition);
    failure = message.data();
    wait_as(State::ready);
}

} // namespace emulation
