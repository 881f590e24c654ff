#pragma once

// The first and the last step of a call: from positions to the edges of each tile, and from the
// derivatives by those edges to forces and virials.

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "spmm/potential/model.hpp"
#include "spmm/potential/tiling.hpp"

namespace keyreduce::detail::potential {

/// Throws unless there are as many positions as numbers, and all positions and the cell are finite.
void check_atoms(std::span<const std::int32_t> numbers,
                 std::span<const Potential::Vector> positions, const Potential::Matrix& cell);

/// Also throws unless the neighbour list fits the atoms.
void check_domain(const Potential::Domain& domain);

template <class T> class Geometry {
public:
    explicit Geometry(const Model<T>& model) : model_(model) {}

    /// Returns how many more bytes than it holds now it may need for this many edges.
    double growth_for(std::int64_t edges) const;

    /// Finds the edges of all local atoms within their cutoffs, and their derivatives start at
    /// zero. Unless `vectors` is empty, it holds the vector of each entry of the neighbour list.
    void find_edges(const Potential::Domain& domain, std::span<const Potential::Vector> vectors,
                    const Tiling& tiling, Team& team, int threads);

    /// Adds the forces and the virials that follow from the derivatives by the edges.
    void add_forces(const Tiling& tiling, Team& team, Potential::Result& result);

    /// Writes the derivative by each of the `vectors` that was within its cutoff.
    void write_edge_gradients(Team& team, std::span<Potential::Vector> gradients);

    /// A tile of ghosts has no edges.
    TileEdges<T>& edges(std::int64_t tile) {
        return tile < std::ssize(tiles_) ? tiles_[tile].edges : no_edges_;
    }
    /// The tile's own atoms come first.
    std::span<const Neighbour> neighbours(std::int64_t tile) const {
        return tiles_[tile].neighbours;
    }

private:
    struct OfTile {
        TileEdges<T> edges;
        std::vector<Neighbour> neighbours;
        /// If the vectors are given, this holds the entry of the neighbour list for each edge.
        std::vector<std::int64_t> entries;
    };

    struct Pair {
        Potential::Vector vector;
        double squared_length;
        double cutoff;
        std::int32_t row;
        /// This is `centre * elements + neighbour`, for the elements of the two atoms.
        std::int32_t elements;
        std::int64_t entry;
    };

    struct alignas(64) Scratch {
        std::vector<Pair> pairs;
        /// The low half of each is an index into `pairs`, in the order of the edges.
        std::vector<std::uint64_t> order;
        /// This is `[centre][neighbour]`, and is null for the tables that are not yet `held`.
        std::vector<const RadialTable<T>*> table_of_pair;
        std::vector<std::shared_ptr<const RadialTable<T>>> held;
        /// This gives a row's position among the current tile's neighbours, or else is -1.
        std::vector<std::int32_t> position_of_row;
        std::vector<std::array<T, 3>> edge_gradients;
        std::vector<Potential::Vector> forces;
        std::vector<Potential::Matrix> virials;
    };

    void find_pairs(const Potential::Domain& domain, const Tiling& tiling, Range rows,
                    std::vector<std::int32_t>& offsets, std::vector<Pair>& pairs) const;
    void sort_pairs(const std::vector<std::int32_t>& offsets, Scratch& scratch) const;
    const RadialTable<T>& table_of(const Pair& pair, Scratch& scratch) const;
    void fill_tile(Range rows, Scratch& scratch, OfTile& tile) const;
    void number_turns(std::int64_t atoms);

    const Model<T>& model_;
    std::span<const Potential::Vector> given_vectors_;
    std::vector<OfTile> tiles_;
    std::vector<Scratch> scratch_;
    TileEdges<T> no_edges_;
};

} // namespace keyreduce::detail::potential
