#include "spmm/potential/geometry.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "spmm/potential/errors.hpp"

namespace keyreduce::detail::potential {
namespace {

/// Beyond this, a float64 coordinate no longer resolves a bond.
constexpr double farthest = 1e12;
/// Atoms that are closer than this are at one place, up to the rounding of a periodic image.
constexpr double nearest = 1e-6;
/// With this limit, the edges of a tile can be counted in 32 bits.
constexpr std::int64_t most_neighbours = 1 << 24;

bool is_in_range(const Potential::Vector& vector) {
    return std::ranges::all_of(vector, [](double x) { return std::abs(x) <= farthest; });
}

/// Gives `values` a new size. It never has much more room than that, as doubling would leave.
template <class Value> void resize_tightly(std::vector<Value>& values, std::size_t size) {
    if (size > values.capacity() || 2 * size < values.capacity()) {
        values = std::vector<Value>();
        values.reserve(size + (size / 32));
    }
    values.resize(size);
}

} // namespace

void check_atoms(std::span<const std::int32_t> numbers,
                 std::span<const Potential::Vector> positions, const Potential::Matrix& cell) {
    if (numbers.size() != positions.size()) {
        refuse("there are ", numbers.size(), " atomic numbers for ", positions.size(),
               " positions");
    }
    if (positions.size() > std::numeric_limits<std::int32_t>::max()) {
        refuse("there must be fewer than 2**31 atoms, got ", positions.size());
    }
    if (const auto bad = std::ranges::find_if_not(positions, is_in_range); bad != positions.end()) {
        refuse("the position of atom ", bad - positions.begin(), " must be finite and within ",
               farthest, ", got (", (*bad)[0], ", ", (*bad)[1], ", ", (*bad)[2], ")");
    }
    if (!std::ranges::all_of(cell, is_in_range)) {
        refuse("the cell must be finite and within ", farthest);
    }
}

void check_domain(const Potential::Domain& domain) {
    check_atoms(domain.numbers, domain.positions, domain.cell);
    const auto& offsets = domain.offsets;
    const auto is_bad = [](std::int64_t first, std::int64_t end) {
        return end < first || end - first > most_neighbours;
    };
    if (offsets.empty() || offsets.size() > domain.positions.size() + 1 || offsets.front() != 0 ||
        std::ranges::adjacent_find(offsets, is_bad) != offsets.end() ||
        offsets.back() != std::ssize(domain.neighbours)) {
        refuse("the offsets of the neighbour list must ascend from 0 to its length, in one step of "
               "at most 2**24 for each local atom");
    }
    if (!domain.shifts.empty() && domain.shifts.size() != domain.neighbours.size()) {
        refuse("there are ", domain.shifts.size(), " cell shifts for ", domain.neighbours.size(),
               " neighbours");
    }
}

template <class T> double Geometry<T>::growth_for(std::int64_t edges) const {
    for (const OfTile& tile : tiles_) {
        edges -= static_cast<std::int64_t>(tile.edges.edges.capacity());
    }
    const std::int64_t numbers = 4 + model_.harmonics.width() + model_.harmonics.gradient_width();
    return static_cast<double>(std::max<std::int64_t>(edges, 0)) *
           static_cast<double>(sizeof(tensor_product::RadialEdge<T>) + (numbers * sizeof(T)));
}

template <class T>
void Geometry<T>::find_edges(const Potential::Domain& domain,
                             std::span<const Potential::Vector> vectors, const Tiling& tiling,
                             Team& team, int threads) {
    given_vectors_ = vectors;
    tiles_.resize(tiling.local_tiles());
    scratch_.resize(threads);
    // The tables of the last call stay in use until this one has found its own.
    std::vector<decltype(Scratch::held)> earlier_tables;
    for (Scratch& scratch : scratch_) {
        scratch.position_of_row.clear();
        scratch.table_of_pair.clear();
        earlier_tables.push_back(std::exchange(scratch.held, {}));
    }
    team.each_tile(tiling.local_tiles(), [&](std::int64_t tile, int worker) {
        Scratch& scratch = scratch_[worker];
        scratch.position_of_row.resize(tiling.all_atoms(), -1);
        scratch.table_of_pair.resize(model_.elements.count() * model_.elements.count());
        find_pairs(domain, tiling, tiling.rows(tile), tiles_[tile].edges.offsets, scratch.pairs);
        sort_pairs(tiles_[tile].edges.offsets, scratch);
        // Each worker starts with another pair of elements, so that they fit new tables at once.
        const auto count = static_cast<std::int64_t>(scratch.order.size());
        for (std::int64_t e = count * worker / threads; worker > 0 && e < count; ++e) {
            table_of(scratch.pairs[static_cast<std::uint32_t>(scratch.order[e])], scratch);
        }
        fill_tile(tiling.rows(tile), scratch, tiles_[tile]);
    });
    number_turns(tiling.all_atoms());
}

template <class T>
void Geometry<T>::find_pairs(const Potential::Domain& domain, const Tiling& tiling, Range rows,
                             std::vector<std::int32_t>& offsets, std::vector<Pair>& pairs) const {
    offsets.assign(1, 0);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        const std::int32_t centre = tiling.atom_of_row[row];
        const double* const cutoffs = model_.elements.cutoffs(tiling.element_of_row[row]);
        const auto first_pair =
            static_cast<std::int32_t>(tiling.element_of_row[row] * model_.elements.count());
        std::size_t count = offsets.back();
        const std::int64_t first = domain.offsets[centre];
        const std::int64_t end = domain.offsets[centre + 1];
        pairs.resize(std::max(pairs.size(), count + static_cast<std::size_t>(end - first)));
        for (std::int64_t entry = first; entry < end; ++entry) {
            const std::int32_t other = domain.neighbours[entry];
            if (other < 0 || other >= tiling.all_atoms()) {
                refuse("atom ", centre, " has the neighbour ", other, ", but there are only ",
                       tiling.all_atoms(), " atoms");
            }
            Pair pair{{}, 0, 0, tiling.row_of_atom[other], 0, entry};
            const std::array<std::int32_t, 3> shift =
                domain.shifts.empty() ? std::array<std::int32_t, 3>{} : domain.shifts[entry];
            for (int axis = 0; axis < 3; ++axis) {
                pair.vector[axis] =
                    !given_vectors_.empty()
                        ? given_vectors_[entry][axis]
                        : (domain.positions[other][axis] - domain.positions[centre][axis]) +
                              (shift[0] * domain.cell[0][axis] + shift[1] * domain.cell[1][axis] +
                               shift[2] * domain.cell[2][axis]);
                pair.squared_length += pair.vector[axis] * pair.vector[axis];
            }
            if (pair.squared_length < nearest * nearest) {
                refuse("atoms ", std::min(centre, other), " and ", std::max(centre, other),
                       " are at the same place");
            }
            pair.cutoff = cutoffs[tiling.element_of_row[pair.row]];
            pair.elements = first_pair + tiling.element_of_row[pair.row];
            // Which pairs lie within the cutoff is unpredictable, so there is no branch on that.
            pairs[count] = pair;
            count += pair.squared_length < pair.cutoff * pair.cutoff ? 1 : 0;
        }
        offsets.push_back(static_cast<std::int32_t>(count));
    }
}

/// Sorts the edges of each atom by their table and their length. Successive edges then read the
/// same rows of the spline, which are still in the first-level cache.
template <class T>
void Geometry<T>::sort_pairs(const std::vector<std::int32_t>& offsets, Scratch& scratch) const {
    scratch.order.resize(offsets.back());
    for (std::uint64_t index = 0; index < scratch.order.size(); ++index) {
        const Pair& pair = scratch.pairs[index];
        const auto length =
            static_cast<std::uint64_t>(0xFFFF * pair.squared_length / (pair.cutoff * pair.cutoff));
        scratch.order[index] =
            (static_cast<std::uint64_t>(pair.elements) << 48U) | (length << 32U) | index;
    }
    for (std::size_t atom = 0; atom + 1 < offsets.size(); ++atom) {
        std::sort(scratch.order.begin() + offsets[atom], scratch.order.begin() + offsets[atom + 1]);
    }
}

template <class T>
const RadialTable<T>& Geometry<T>::table_of(const Pair& pair, Scratch& scratch) const {
    const RadialTable<T>*& table = scratch.table_of_pair[pair.elements];
    if (table == nullptr) {
        const std::int64_t count = model_.elements.count();
        scratch.held.push_back(model_.tables.of(pair.elements / count, pair.elements % count));
        table = scratch.held.back().get();
    }
    return *table;
}

template <class T> void Geometry<T>::fill_tile(Range rows, Scratch& scratch, OfTile& tile) const {
    auto& [offsets, edges, vectors, harmonics, gradients] = tile.edges;
    const std::size_t count = offsets.back();
    resize_tightly(edges, count);
    for (std::vector<T>& coordinates : vectors.direction) {
        resize_tightly(coordinates, count);
    }
    resize_tightly(vectors.length, count);
    resize_tightly(harmonics, count * model_.harmonics.width());
    resize_tightly(gradients, count * model_.harmonics.gradient_width());
    std::ranges::fill(gradients, T{0});

    tile.neighbours.clear();
    const auto position_of = [&](std::int32_t row) {
        std::int32_t& position = scratch.position_of_row[row];
        if (position < 0) {
            position = static_cast<std::int32_t>(tile.neighbours.size());
            tile.neighbours.push_back({row, 0, false});
        }
        return position;
    };
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        position_of(static_cast<std::int32_t>(row));
    }
    tile.entries.clear();
    for (std::size_t e = 0; e < count; ++e) {
        const Pair& pair = scratch.pairs[static_cast<std::uint32_t>(scratch.order[e])];
        const double length = std::sqrt(pair.squared_length);
        const double inverse = 1 / length;
        for (int axis = 0; axis < 3; ++axis) {
            vectors.direction[axis][e] = static_cast<T>(pair.vector[axis] * inverse);
        }
        vectors.length[e] = static_cast<T>(length);
        table_of(pair, scratch).locate(length, 1 / pair.cutoff, edges[e]);
        edges[e].source = pair.row;
        edges[e].gradient_row = position_of(pair.row);
        if (!given_vectors_.empty()) {
            tile.entries.push_back(pair.entry);
        }
    }
    for (const Neighbour& neighbour : tile.neighbours) {
        scratch.position_of_row[neighbour.row] = -1;
    }
    model_.harmonics.evaluate(vectors, harmonics.data());
}

template <class T> void Geometry<T>::number_turns(std::int64_t atoms) {
    std::vector<Neighbour*> latest(atoms);
    for (OfTile& tile : tiles_) {
        for (Neighbour& neighbour : tile.neighbours) {
            neighbour.is_last = true;
            if (Neighbour* const earlier = std::exchange(latest[neighbour.row], &neighbour)) {
                earlier->is_last = false;
                neighbour.turn = earlier->turn + 1;
            }
        }
    }
}

template <class T>
void Geometry<T>::add_forces(const Tiling& tiling, Team& team, Potential::Result& result) {
    team.each_tile(tiling.local_tiles(), [&](std::int64_t index, int worker) {
        const TileEdges<T>& tile = tiles_[index].edges;
        Scratch& scratch = scratch_[worker];
        scratch.edge_gradients.resize(tile.edges.size());
        model_.harmonics.differentiate(tile.vectors, tile.gradients.data(),
                                       scratch.edge_gradients.data());
        scratch.forces.assign(neighbours(index).size(), {});
        scratch.virials.assign(neighbours(index).size(), {});
        for (std::size_t atom = 0; atom + 1 < tile.offsets.size(); ++atom) {
            Potential::Vector on_centre{};
            for (std::int64_t e = tile.offsets[atom]; e < tile.offsets[atom + 1]; ++e) {
                const std::array<T, 3> gradient = scratch.edge_gradients[e];
                const std::int32_t other = tile.edges[e].gradient_row;
                for (int a = 0; a < 3; ++a) {
                    on_centre[a] += gradient[a];
                    scratch.forces[other][a] -= gradient[a];
                    const double along = tile.vectors.direction[a][e] * tile.vectors.length[e];
                    for (int b = 0; b < 3; ++b) {
                        scratch.virials[other][a][b] -= along * gradient[b];
                    }
                }
            }
            for (int a = 0; a < 3; ++a) {
                scratch.forces[atom][a] += on_centre[a];
            }
        }
        team.add_in_turn(neighbours(index), [&](std::int64_t at, const Neighbour& neighbour) {
            const std::int32_t atom = tiling.atom_of_row[neighbour.row];
            for (int a = 0; a < 3; ++a) {
                result.forces[atom][a] += scratch.forces[at][a];
                for (int b = 0; b < 3; ++b) {
                    result.virials[atom][a][b] += scratch.virials[at][a][b];
                }
            }
        });
    });
}

template <class T>
void Geometry<T>::write_edge_gradients(Team& team, std::span<Potential::Vector> gradients) {
    team.each_tile(std::ssize(tiles_), [&](std::int64_t index, int worker) {
        const OfTile& tile = tiles_[index];
        std::vector<std::array<T, 3>>& own = scratch_[worker].edge_gradients;
        own.resize(tile.entries.size());
        model_.harmonics.differentiate(tile.edges.vectors, tile.edges.gradients.data(), own.data());
        for (std::size_t e = 0; e < own.size(); ++e) {
            gradients[tile.entries[e]] = {own[e][0], own[e][1], own[e][2]};
        }
    });
}

template class Geometry<float>;
template class Geometry<double>;

} // namespace keyreduce::detail::potential
