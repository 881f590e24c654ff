#pragma once

// Runs the stages of a model forward, and then in reverse. An evaluator owns all memory of a call,
// and keeps it for the next one. It serves one call at a time.

#include <cstdint>
#include <vector>

#include "spmm/potential/geometry.hpp"
#include "spmm/potential/model.hpp"
#include "spmm/potential/tiling.hpp"

namespace keyreduce::detail::potential {

/// What a call adds to its `Domain` if it has the vectors of the edges. The positions then only
/// decide which atoms share a tile.
struct GivenEdges {
    /// These two have a row for each entry of the neighbour list. Rows beyond the cutoff are not
    /// written, and without `gradients` there is no reverse pass.
    std::span<const Potential::Vector> vectors;
    std::span<Potential::Vector> gradients;
    /// The gradients are those of `Σ weights[atom] · energies[atom]`. No weights stand for ones.
    std::span<const double> weights;
};

template <class T> class Evaluator {
public:
    explicit Evaluator(const Model<T>& model)
        : model_(model), plan_(model.plan), geometry_(model) {}

    /// With `given` vectors, the result holds only the `energies`.
    Potential::Result compute(const Potential::Domain& domain,
                              const Potential::GhostExchange& exchange, int threads,
                              const Potential::Poll& poll, const GivenEdges* given = nullptr);

private:
    /// The memory of one thread.
    struct alignas(64) Worker {
        /// These are the values and gradients that never leave their tile.
        Buffer<T> tile_rows;
        Buffer<T> neighbour_gradients;
        Buffer<T> scratch;
        std::vector<Strided<T>> values;
        std::vector<Strided<T>> gradients;
    };

    void allocate(std::int64_t edges, int threads);
    Tile<T> view_of(std::int64_t tile, Worker& worker);
    Strided<T> array_of(std::int64_t value, const Place& place) const;
    Potential::AtomRows rows_to_exchange(std::int64_t value, const Place& place) const;
    void clear(const Tile<T>& tile, const std::vector<std::int64_t>& values,
               std::span<const Strided<T>> rows) const;

    /// Says in which directions each tile runs a stage.
    struct Passes {
        bool forward = false;
        bool reverse = false;
    };

    void run(const Stage& stage, Passes passes, const Potential::GhostExchange& exchange);
    void forward(const Stage& stage, const Tile<T>& tile) const;
    void backward(const Stage& stage, std::int64_t index, Tile<T> tile, Worker& worker);

    const Model<T>& model_;
    const Plan& plan_;
    Tiling tiling_;
    Team team_;
    Geometry<T> geometry_;
    std::vector<Worker> workers_;
    /// All arrays of the plan lie in one buffer.
    Buffer<T> memory_;
    std::vector<T*> arrays_;
    std::vector<double> energy_of_row_;
    std::vector<double> weight_of_row_;
};

} // namespace keyreduce::detail::potential
