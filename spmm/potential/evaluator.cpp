#include "spmm/potential/evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "spmm/potential/errors.hpp"
#include "spmm/potential/forks.hpp"
#include "spmm/potential/matrix.hpp"

namespace keyreduce::detail::potential {
namespace {

/// Sums the energies and the virials in the order of the atoms, and requires finite results.
void add_totals(const Matrix& cell, Potential::Result& result) {
    for (std::size_t atom = 0; atom < result.forces.size(); ++atom) {
        const double energy = atom < result.energies.size() ? result.energies[atom] : 0;
        if (!std::isfinite(energy + dot(result.forces[atom], {1, 1, 1}))) {
            refuse(
                "the energy or the force of atom ", atom,
                " is not finite. Atoms may be far closer than any that the model was trained on");
        }
        result.energy += energy;
        for (int a = 0; a < 3; ++a) {
            for (int b = 0; b < 3; ++b) {
                result.virial[a][b] += result.virials[atom][a][b];
            }
        }
    }
    // Vectors that lie in one plane have a determinant of about the rounding error.
    const double flat = 1e-12 * norm(cell[0]) * norm(cell[1]) * norm(cell[2]);
    if (const double volume = std::abs(determinant(cell)); volume > flat) {
        const auto stress = [&](int a, int b) {
            return -(result.virial[a][b] + result.virial[b][a]) / (2 * volume);
        };
        result.stress = {stress(0, 0), stress(1, 1), stress(2, 2),
                         stress(1, 2), stress(0, 2), stress(0, 1)};
    }
}

} // namespace

template <class T>
Potential::Result Evaluator<T>::compute(const Potential::Domain& domain,
                                        const Potential::GhostExchange& exchange, int threads,
                                        const Potential::Poll& poll, const GivenEdges* given) {
    check_domain(domain);
    const std::int64_t atoms = std::ssize(domain.numbers);
    const std::int64_t local_atoms = std::ssize(domain.offsets) - 1;
    if (atoms > local_atoms && !(exchange.forward && exchange.reverse)) {
        refuse("there are ", atoms - local_atoms,
               " ghosts, but no functions to exchange their rows");
    }
    std::vector<std::int32_t> elements(atoms);
    for (std::int64_t atom = 0; atom < atoms; ++atom) {
        elements[atom] = model_.elements.find(domain.numbers[atom], atom);
    }
    tiling_.arrange(domain.positions, elements, local_atoms);
    allocate(std::ssize(domain.neighbours), threads);
    team_.start(threads, atoms, poll);
    const GivenEdges edges = given != nullptr ? *given : GivenEdges{};
    geometry_.find_edges(domain, edges.vectors, tiling_, team_, threads);
    energy_of_row_.assign(atoms, 0);
    weight_of_row_.assign(atoms, 1);
    for (std::size_t atom = 0; atom < edges.weights.size(); ++atom) {
        weight_of_row_[tiling_.row_of_atom[atom]] = edges.weights[atom];
    }

    const bool differentiates = given == nullptr || !given->gradients.empty();
    for (const Stage& stage : plan_.stages) {
        const bool is_last = &stage == &plan_.stages.back();
        run(stage, {.forward = true, .reverse = is_last && differentiates}, exchange);
    }
    Potential::Result result;
    result.energies.resize(local_atoms);
    for (std::int64_t atom = 0; atom < local_atoms; ++atom) {
        result.energies[atom] = energy_of_row_[tiling_.row_of_atom[atom]];
    }
    if (!differentiates) {
        return result;
    }

    // Stage 0 does not depend on the positions.
    for (std::int64_t stage = std::ssize(plan_.stages) - 2; stage > 0; --stage) {
        run(plan_.stages[stage], {.reverse = true}, exchange);
    }
    if (given != nullptr) {
        geometry_.write_edge_gradients(team_, given->gradients);
        return result;
    }
    result.forces.resize(atoms);
    result.virials.resize(atoms);
    geometry_.add_forces(tiling_, team_, result);
    add_totals(domain.cell, result);
    return result;
}

template <class T> void Evaluator<T>::allocate(std::int64_t edges, int threads) {
    const auto no_fork = delay_forks();
    const auto size_of = [&](const Array& array) {
        return array.stride * (array.has_ghosts ? tiling_.all_atoms() : tiling_.local_atoms());
    };
    double size = 0;
    for (const Array& array : plan_.arrays) {
        size += static_cast<double>(size_of(array));
    }
    const auto held = static_cast<double>(memory_.capacity());
    // The number of ghosts changes from step to step, so a little room is left to grow into.
    const double wanted = size > held || 4 * size < held ? size * 1.03 : 0;
    if (wanted > 0) {
        memory_ = Buffer<T>();
    }
    const double tiles = static_cast<double>(plan_.tile_width * max_tile_atoms) *
                         static_cast<double>(std::min<std::int64_t>(threads, tiling_.all_tiles()));
    tensor_product::require_memory(((wanted + tiles) * sizeof(T)) + geometry_.growth_for(edges),
                                   "a system of " + std::to_string(tiling_.all_atoms()) + " atoms");
    T* next = memory_.reserve(static_cast<std::int64_t>(wanted));
    arrays_.clear();
    for (const Array& array : plan_.arrays) {
        arrays_.push_back(std::exchange(next, next + size_of(array)));
    }
    workers_.resize(threads);
}

template <class T> Strided<T> Evaluator<T>::array_of(std::int64_t value, const Place& place) const {
    return {arrays_[place.position], model_.values[value].stride};
}

template <class T>
Potential::AtomRows Evaluator<T>::rows_to_exchange(std::int64_t value, const Place& place) const {
    const Strided<T> rows = array_of(value, place);
    return {reinterpret_cast<std::byte*>(rows.data), rows.stride * sizeof(T),
            tiling_.row_of_atom.data(), model_.values[value].width * sizeof(T)};
}

template <class T> Tile<T> Evaluator<T>::view_of(std::int64_t tile, Worker& worker) {
    const Range rows = tiling_.rows(tile);
    T* const scratch = worker.tile_rows.reserve(plan_.tile_width * rows.size());
    const auto locate = [&](const std::vector<Place>& places, std::vector<Strided<T>>& result) {
        result.resize(places.size());
        for (std::int64_t value = 0; value < std::ssize(places); ++value) {
            const auto [kind, position] = places[value];
            result[value] = {nullptr, model_.values[value].stride};
            if (kind == Place::Kind::tile) {
                result[value].data = scratch + (position * rows.size());
            } else if (kind == Place::Kind::array &&
                       (tile < tiling_.local_tiles() || plan_.arrays[position].has_ghosts)) {
                result[value].data = array_of(value, places[value])[rows.begin];
            }
        }
    };
    locate(plan_.values, worker.values);
    locate(plan_.gradients, worker.gradients);
    return {.atoms = rows.size(),
            .first_row = rows.begin,
            .elements = tiling_.element_of_row.data(),
            .values = worker.values,
            .gradients = worker.gradients,
            .edges = geometry_.edges(tile),
            .neighbour_gradients = {},
            .energies = energy_of_row_.data() + rows.begin,
            .weights = weight_of_row_.data() + rows.begin,
            .scratch = worker.scratch};
}

template <class T>
void Evaluator<T>::clear(const Tile<T>& tile, const std::vector<std::int64_t>& values,
                         std::span<const Strided<T>> rows) const {
    for (const std::int64_t value : values) {
        std::fill_n(rows[value].data, tile.atoms * rows[value].stride, T{0});
    }
}

template <class T>
void Evaluator<T>::run(const Stage& stage, Passes passes,
                       const Potential::GhostExchange& exchange) {
    const bool is_first = stage.gathered < 0;
    if (passes.forward && !is_first && plan_.is_exchanged[stage.gathered] && exchange.forward) {
        exchange.forward(rows_to_exchange(stage.gathered, plan_.values[stage.gathered]));
    }
    const Place gradient = passes.reverse ? plan_.gradients[stage.gathered] : Place{};
    if (gradient.kind != Place::Kind::nowhere) {
        // The row of a local atom is overwritten at its first turn, but a ghost may have no turn.
        const Strided<T> rows = array_of(stage.gathered, gradient);
        std::fill(rows[tiling_.local_atoms()], rows[tiling_.all_atoms()], T{0});
    }
    const std::int64_t tiles = is_first ? tiling_.all_tiles() : tiling_.local_tiles();
    team_.each_tile(tiles, [&](std::int64_t index, int worker) {
        const Tile<T> tile = view_of(index, workers_[worker]);
        if (passes.forward) {
            forward(stage, tile);
        }
        if (passes.reverse) {
            backward(stage, index, tile, workers_[worker]);
        }
    });
    if (gradient.kind != Place::Kind::nowhere && exchange.reverse) {
        exchange.reverse(rows_to_exchange(stage.gathered, gradient));
    }
}

template <class T> void Evaluator<T>::forward(const Stage& stage, const Tile<T>& tile) const {
    clear(tile, stage.new_values, tile.values);
    for (std::int64_t layer = stage.first_layer; layer < stage.end_layer; ++layer) {
        model_.layers[layer]->forward(tile);
    }
    const auto& [value, scales, shifts] = model_.readout;
    for (std::int64_t atom = 0; &stage == &plan_.stages.back() && atom < tile.atoms; ++atom) {
        const std::int64_t element = tile.element(atom);
        tile.energies[atom] += (scales[element] * *tile.values[value][atom]) + shifts[element];
    }
}

template <class T>
void Evaluator<T>::backward(const Stage& stage, std::int64_t index, Tile<T> tile, Worker& worker) {
    clear(tile, stage.new_gradients, tile.gradients);
    for (std::int64_t atom = 0; &stage == &plan_.stages.back() && atom < tile.atoms; ++atom) {
        *tile.gradients[model_.readout.value][atom] =
            static_cast<T>(tile.weights[atom] * model_.readout.scales[tile.element(atom)]);
    }
    for (std::int64_t layer = stage.end_layer - 1; layer > stage.first_layer; --layer) {
        if (plan_.is_differentiated[layer]) {
            model_.layers[layer]->backward(tile);
        }
    }

    const ValueLayout& layout = model_.values[stage.gathered];
    const Place& place = plan_.gradients[stage.gathered];
    const std::span<const Neighbour> neighbours = geometry_.neighbours(index);
    // The loops of a convolution can leave out the gradient of its input only for scalars.
    const auto is_scalar = [](const Block& block) { return block.components == 1; };
    if (place.kind != Place::Kind::nowhere || !std::ranges::all_of(layout.blocks, is_scalar)) {
        const std::int64_t size = std::ssize(neighbours) * layout.stride;
        tile.neighbour_gradients = {worker.neighbour_gradients.reserve(size), layout.stride};
        std::fill_n(tile.neighbour_gradients.data, size, T{0});
    }
    model_.layers[stage.first_layer]->backward(tile);
    if (place.kind != Place::Kind::nowhere) {
        const Strided<T> shared = array_of(stage.gathered, place);
        team_.add_in_turn(neighbours, [&](std::int64_t at, const Neighbour& neighbour) {
            const T* const own = tile.neighbour_gradients[at];
            if (neighbour.turn == 0) {
                std::copy_n(own, layout.width, shared[neighbour.row]);
            } else {
                model_.loops.add_scaled(layout.width, 1, own, shared[neighbour.row]);
            }
        });
    }
}

template class Evaluator<float>;
template class Evaluator<double>;

} // namespace keyreduce::detail::potential
