#include "spmm/potential/graph_potential.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "spmm/potential/engine.hpp"
#include "spmm/potential/errors.hpp"
#include "spmm/potential/matrix.hpp"

namespace keyreduce::detail::potential {
namespace {

/// The edges of a graph that are shorter than the largest cutoff, sorted by their centres.
struct EdgesByCentre {
    EdgesByCentre(const AtomGraph& graph, double cutoff) : offsets(graph.numbers.size() + 1) {
        const std::int64_t atoms = std::ssize(graph.numbers);
        const auto is_near = [&](std::size_t edge) {
            return dot(graph.vectors[edge], graph.vectors[edge]) < cutoff * cutoff;
        };
        for (std::size_t edge = 0; edge < graph.vectors.size(); ++edge) {
            for (const std::int64_t atom : {graph.neighbours[edge], graph.centres[edge]}) {
                if (atom < 0 || atom >= atoms) {
                    refuse("edge ", edge, " names the atom ", atom, ", but there are ", atoms,
                           " atoms");
                }
            }
            if (!std::isfinite(dot(graph.vectors[edge], {1, 1, 1}))) {
                refuse("the vector of edge ", edge, " must be finite");
            }
            offsets[graph.centres[edge] + 1] += is_near(edge) ? 1 : 0;
        }
        std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
        edges.resize(offsets.back());
        neighbours.resize(offsets.back());
        vectors.resize(offsets.back());
        std::vector<std::int64_t> next = offsets;
        for (std::size_t edge = 0; edge < graph.vectors.size(); ++edge) {
            if (is_near(edge)) {
                const std::int64_t entry = next[graph.centres[edge]]++;
                edges[entry] = edge;
                neighbours[entry] = static_cast<std::int32_t>(graph.neighbours[edge]);
                vectors[entry] = graph.vectors[edge];
            }
        }
    }

    std::vector<std::int64_t> offsets;
    /// This gives the number in the graph of each edge that is listed.
    std::vector<std::size_t> edges;
    std::vector<std::int32_t> neighbours;
    std::vector<Potential::Vector> vectors;
};

/// Returns positions from which compact tiles can be cut. A breadth-first search follows the
/// vectors, and each connected part of the graph starts beyond those before it.
std::vector<Potential::Vector> lay_out(const EdgesByCentre& list, double cutoff) {
    const std::size_t atoms = list.offsets.size() - 1;
    std::vector<Potential::Vector> positions(atoms);
    std::vector<bool> is_placed(atoms);
    std::vector<std::size_t> queue;
    for (std::size_t root = 0, visited = 0; root < atoms; ++root) {
        if (!is_placed[root]) {
            is_placed[root] = true;
            positions[root] = {cutoff * static_cast<double>(queue.size()), 0, 0};
            queue.push_back(root);
        }
        for (; visited < queue.size(); ++visited) {
            const std::size_t centre = queue[visited];
            for (std::int64_t at = list.offsets[centre]; at < list.offsets[centre + 1]; ++at) {
                if (const std::int32_t other = list.neighbours[at]; !is_placed[other]) {
                    is_placed[other] = true;
                    std::ranges::transform(positions[centre], list.vectors[at],
                                           positions[other].begin(), std::plus());
                    queue.push_back(other);
                }
            }
        }
    }
    return positions;
}

std::vector<std::int32_t> narrowed_numbers(std::span<const std::int64_t> numbers) {
    if (numbers.size() > std::numeric_limits<std::int32_t>::max()) {
        refuse("there must be fewer than 2**31 atoms, got ", numbers.size());
    }
    std::vector<std::int32_t> narrow(numbers.begin(), numbers.end());
    if (const auto bad = std::ranges::mismatch(numbers, narrow).in1; bad != numbers.end()) {
        refuse("numbers must hold atomic numbers, got ", *bad);
    }
    return narrow;
}

} // namespace

struct GraphPotential::State {
    explicit State(std::span<const std::byte> bytes)
        : file(std::vector(bytes.begin(), bytes.end())), engine(engine_of(file.description())) {}

    File file;
    AnyEngine engine;
};

GraphPotential::GraphPotential(std::span<const std::byte> bytes)
    : state_(std::make_unique<State>(bytes)) {}

GraphPotential::~GraphPotential() = default;

bool GraphPotential::has_file(std::span<const std::byte> bytes) const {
    // A safetensors file starts with the length of its header, which `File` has checked.
    const std::span<const std::byte> own = state_->file.bytes();
    std::uint64_t header = 0;
    std::memcpy(&header, own.data(), sizeof(header));
    return bytes.size() == own.size() &&
           std::memcmp(bytes.data(), own.data(), sizeof(header) + header) == 0;
}

std::vector<double> GraphPotential::compute(const AtomGraph& graph, std::span<const double> weights,
                                            std::span<Potential::Vector> gradients, int threads,
                                            const Potential::Poll& poll) const {
    const double cutoff = std::visit(
        [](const auto& engine) { return engine.model.elements.largest_cutoff(); }, state_->engine);
    const std::vector<std::int32_t> numbers = narrowed_numbers(graph.numbers);
    const EdgesByCentre list(graph, cutoff);
    const std::vector<Potential::Vector> positions = lay_out(list, cutoff);
    std::vector<Potential::Vector> listed_gradients(gradients.empty() ? 0 : list.edges.size());
    const GivenEdges given{list.vectors, listed_gradients, weights};
    const auto body = [&](auto& caller) {
        return caller.evaluator.compute({numbers, positions, list.offsets, list.neighbours}, {},
                                        threads, poll, &given);
    };
    Potential::Result result =
        std::visit([&](auto& engine) { return engine.with_caller(body); }, state_->engine);

    const auto require_finite = [](double value, std::int64_t atom) {
        if (!std::isfinite(value)) {
            refuse(
                "the energy or a derivative of atom ", atom,
                " is not finite. Atoms may be far closer than any that the model was trained on");
        }
    };
    for (std::int64_t atom = 0; atom < std::ssize(numbers); ++atom) {
        require_finite(result.energies[atom], atom);
    }
    std::ranges::fill(gradients, Potential::Vector{});
    for (std::size_t entry = 0; entry < listed_gradients.size(); ++entry) {
        gradients[list.edges[entry]] = listed_gradients[entry];
        // Weights that are not finite pass on, as upstream gradients do everywhere in torch.
        if (weights.empty()) {
            require_finite(dot(listed_gradients[entry], {1, 1, 1}),
                           graph.centres[list.edges[entry]]);
        }
    }
    return std::move(result.energies);
}

} // namespace keyreduce::detail::potential
