#include "spmm/potential/tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "reduce/cpu/parallel.hpp"
#include "spmm/potential/loops.hpp"

namespace keyreduce::detail::potential {
namespace {

/// A larger tile reuses the weights and the spline more often, but its messages and the rows of its
/// neighbours must stay in the second-level cache.
constexpr std::int64_t tile_atoms = 16;
static_assert(tile_atoms <= max_tile_atoms);

constexpr std::chrono::milliseconds between_polls{50};

/// A small system gets about √atoms tiles, so that it too can use several threads. A count with
/// many factors of 2 shares out evenly.
std::int64_t tiles_for(std::int64_t atoms) {
    const auto root = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(atoms)));
    const auto unit =
        static_cast<std::int64_t>(std::bit_floor(std::clamp<std::uint64_t>(root, 1, 8)));
    return ceil_div(atoms, tile_atoms * unit) * unit;
}

} // namespace

void Tiling::arrange(std::span<const Potential::Vector> positions,
                     std::span<const std::int32_t> elements, std::int64_t local_atoms) {
    local_atoms_ = local_atoms;
    local_tiles_ = tiles_for(local_atoms);
    atom_of_row.resize(positions.size());
    std::iota(atom_of_row.begin(), atom_of_row.end(), 0);
    split(positions, {0, local_tiles_});
    for (std::int64_t tile = 0; tile < local_tiles_; ++tile) {
        std::ranges::sort(std::span(atom_of_row).subspan(rows(tile).begin, rows(tile).size()), {},
                          [&](std::int32_t atom) { return std::pair(elements[atom], atom); });
    }
    row_of_atom.resize(positions.size());
    element_of_row.resize(positions.size());
    for (std::int64_t row = 0; row < all_atoms(); ++row) {
        row_of_atom[atom_of_row[row]] = static_cast<std::int32_t>(row);
        element_of_row[row] = elements[atom_of_row[row]];
    }
}

std::int64_t Tiling::all_tiles() const {
    return local_tiles_ + ceil_div(all_atoms() - local_atoms_, tile_atoms);
}

Range Tiling::rows(std::int64_t tile) const {
    if (tile < local_tiles_) {
        return {tile * local_atoms_ / local_tiles_, (tile + 1) * local_atoms_ / local_tiles_};
    }
    const std::int64_t first = local_atoms_ + ((tile - local_tiles_) * tile_atoms);
    return {first, std::min(first + tile_atoms, all_atoms())};
}

/// Halves the atoms of `tiles` along their longest extent, as a k-d tree does.
void Tiling::split(std::span<const Potential::Vector> positions, Range tiles) {
    if (tiles.size() <= 1) {
        return;
    }
    const auto first = atom_of_row.begin() + rows(tiles.begin).begin;
    const auto end = atom_of_row.begin() + rows(tiles.end - 1).end;
    Potential::Vector least = positions[*first];
    Potential::Vector most = least;
    std::for_each(first, end, [&](std::int32_t atom) {
        for (int axis = 0; axis < 3; ++axis) {
            least[axis] = std::min(least[axis], positions[atom][axis]);
            most[axis] = std::max(most[axis], positions[atom][axis]);
        }
    });
    const int axis = std::ranges::max({0, 1, 2}, {}, [&](int at) { return most[at] - least[at]; });
    const std::int64_t middle = std::midpoint(tiles.begin, tiles.end);
    std::ranges::nth_element(
        first, atom_of_row.begin() + rows(middle).begin, end, {},
        [&](std::int32_t atom) { return std::pair(positions[atom][axis], atom); });
    split(positions, {tiles.begin, middle});
    split(positions, {middle, tiles.end});
}

void Team::start(int threads, std::int64_t atoms, const Potential::Poll& poll) {
    threads_ = threads;
    poll_ = &poll;
    caller_ = std::this_thread::get_id();
    next_poll_ = std::chrono::steady_clock::now() + between_polls;
    has_failed_ = false;
    turns_ = std::vector<std::atomic<std::int32_t>>(atoms);
}

void Team::each_tile(std::int64_t tiles, FunctionRef<void(std::int64_t, int)> body) {
    std::atomic<std::int64_t> next = 0;
    cpu::parallel_tasks(
        std::min<std::int64_t>(threads_, tiles), threads_, [&](std::int64_t worker) {
            try {
                for (std::int64_t tile = next++; tile < tiles && !has_failed_; tile = next++) {
                    body(tile, static_cast<int>(worker));
                    poll_if_due();
                }
            } catch (...) {
                has_failed_ = true;
                throw;
            }
        });
}

void Team::poll_if_due() {
    if (*poll_ && std::this_thread::get_id() == caller_ &&
        std::chrono::steady_clock::now() >= next_poll_) {
        (*poll_)();
        next_poll_ = std::chrono::steady_clock::now() + between_polls;
    }
}

} // namespace keyreduce::detail::potential
