#pragma once

// A potential on a graph whose edges come with their vectors, as in torch.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace keyreduce::detail::potential {

/// The edges may come in any order. Those beyond the cutoff count for nothing.
struct AtomGraph {
    std::span<const std::int64_t> numbers;
    std::span<const std::int64_t> neighbours;
    std::span<const std::int64_t> centres;
    /// An edge's vector points from its centre to its neighbour.
    std::span<const std::array<double, 3>> vectors;
};

/// Several threads may call `compute` at once. Bad input throws `std::invalid_argument`.
class GraphPotential {
public:
    /// Checks and copies the contents of a file.
    explicit GraphPotential(std::span<const std::byte> bytes);
    GraphPotential(const GraphPotential&) = delete;
    GraphPotential& operator=(const GraphPotential&) = delete;
    ~GraphPotential();

    /// Returns whether `bytes` have the size, the description and the checksum of its file.
    bool has_file(std::span<const std::byte> bytes) const;

    /// Returns the energy of each atom. Unless `gradients` is empty, it gets the derivative of
    /// `Σ weights[atom] · energies[atom]` by each edge's vector. No weights stand for ones.
    std::vector<double> compute(const AtomGraph& graph, std::span<const double> weights,
                                std::span<std::array<double, 3>> gradients, int threads,
                                const std::function<void()>& poll) const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

} // namespace keyreduce::detail::potential
