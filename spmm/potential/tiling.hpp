#pragma once

// Cuts the atoms into *tiles*, and runs a task for each. The cut depends only on the atoms, never
// on the number of threads.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include "reduce/function_ref.hpp"
#include "reduce/mapping.hpp"
#include "spmm/potential/include/keyreduce/potential.hpp"

namespace keyreduce::detail::potential {

/// Gives each atom a row, such that the local atoms of a tile lie close together and have
/// neighbouring rows. They then share most of their neighbours. A ghost's row is its own index.
class Tiling {
public:
    /// `elements` has a number for each atom, by which those of one tile are sorted.
    void arrange(std::span<const Potential::Vector> positions,
                 std::span<const std::int32_t> elements, std::int64_t local_atoms);

    std::int64_t local_atoms() const { return local_atoms_; }
    std::int64_t all_atoms() const { return std::ssize(atom_of_row); }
    /// The tiles of ghosts follow those of local atoms.
    std::int64_t local_tiles() const { return local_tiles_; }
    std::int64_t all_tiles() const;
    Range rows(std::int64_t tile) const;

    std::vector<std::int32_t> atom_of_row;
    std::vector<std::int32_t> row_of_atom;
    std::vector<std::int32_t> element_of_row;

private:
    void split(std::span<const Potential::Vector> positions, Range tiles);

    std::int64_t local_atoms_ = 0;
    std::int64_t local_tiles_ = 0;
};

/// One of the atoms that a tile adds something to. These are its own atoms, and their neighbours.
struct Neighbour {
    std::int32_t row;
    /// This many earlier tiles add to the same row.
    std::int32_t turn;
    bool is_last;
};

/// The threads of one call.
///
/// In the reverse pass, a tile sums what it owes its neighbours in private rows, and then adds each
/// row to the shared one. The tiles take turns at a row in the order of their numbers, so the sum
/// has the same bits on any number of threads. Tiles start in that order too, so a turn is seldom
/// awaited, and the earliest running tile never waits.
class Team {
public:
    /// Prepares a call on the calling thread. `poll` must outlive the call.
    void start(int threads, std::int64_t atoms, const Potential::Poll& poll);

    /// Runs `body(tile, worker)` for each tile. Calls with the same `worker`, which is below the
    /// number of threads, never overlap. If one throws, the others stop early.
    void each_tile(std::int64_t tiles, FunctionRef<void(std::int64_t, int)> body);

    /// Calls `add(index, neighbour)` for each of a tile's neighbours, once that row's turn has
    /// come.
    template <class Add> void add_in_turn(std::span<const Neighbour> neighbours, Add add) {
        for (std::int64_t index = 0; index < std::ssize(neighbours); ++index) {
            const Neighbour& neighbour = neighbours[index];
            std::atomic<std::int32_t>& turn = turns_[neighbour.row];
            while (turn.load(std::memory_order_acquire) != neighbour.turn) {
                if (has_failed_) {
                    return;
                }
                std::this_thread::yield();
            }
            add(index, neighbour);
            turn.store(neighbour.is_last ? 0 : neighbour.turn + 1, std::memory_order_release);
        }
    }

private:
    void poll_if_due();

    int threads_ = 1;
    const Potential::Poll* poll_ = nullptr;
    std::thread::id caller_;
    std::chrono::steady_clock::time_point next_poll_;
    std::atomic<bool> has_failed_ = false;
    std::vector<std::atomic<std::int32_t>> turns_;
};

} // namespace keyreduce::detail::potential
