// An engine's own neighbour list and ghosts. Threads stand in for the processes of MPI.

#include <algorithm>
#include <barrier>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "tests/catch.hpp"
#include "tests/potential/support.hpp"

namespace keyreduce::testing {
namespace {

/// The atoms whose x lies in one slice of the box, and the ghosts around that slice.
struct Rank {
    std::vector<std::int32_t> numbers;
    std::vector<Potential::Vector> positions;
    /// The index in the whole crystal of each local atom and ghost.
    std::vector<std::size_t> originals;
    std::vector<std::int64_t> offsets{0};
    std::vector<std::int32_t> neighbours;

    Rank(const Crystal& crystal, double low, double high, double reach) {
        const auto add = [&](std::size_t atom, int image, bool is_local) {
            Potential::Vector at = crystal.positions[atom];
            bool is_near = true;
            for (int axis = 0, rest = image; axis < 3; ++axis, rest /= 3) {
                at[axis] += ((rest % 3) - 1) * crystal.length;
                is_near = is_near && at[axis] > (axis == 0 ? low : 0) - reach &&
                          at[axis] < (axis == 0 ? high : crystal.length) + reach;
            }
            if (is_near && is_local == (image == 13 && at[0] >= low && at[0] < high)) {
                numbers.push_back(crystal.numbers[atom]);
                positions.push_back(at);
                originals.push_back(atom);
            }
        };
        std::size_t local = 0;
        for (const bool is_local : {true, false}) {
            local = positions.size();
            for (std::size_t at = 0; at < 27 * crystal.numbers.size(); ++at) {
                add(at / 27, static_cast<int>(at % 27), is_local);
            }
        }
        for (std::size_t i = 0; i < local; ++i) {
            for (std::size_t j = 0; j < positions.size(); ++j) {
                const auto& [a, b] = std::pair(positions[i], positions[j]);
                if (i != j && std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]) < reach) {
                    neighbours.push_back(static_cast<std::int32_t>(j));
                }
            }
            offsets.push_back(std::ssize(neighbours));
        }
    }

    std::size_t local() const { return offsets.size() - 1; }
    Potential::Domain domain() const { return {numbers, positions, offsets, neighbours}; }
};

/// Runs each rank on a thread, and adds up their results. Without `exchanges`, ghosts' rows are
/// zero.
Potential::Result run_ranks(const Potential& potential, const std::vector<Rank>& ranks,
                            std::size_t atoms, bool exchanges) {
    std::barrier all(std::ssize(ranks));
    std::vector<float*> owners(atoms);
    std::vector<Potential::Result> results(ranks.size());
    const auto run = [&](std::size_t own) {
        const Rank& rank = ranks[own];
        const auto each_ghost = [&](const Potential::AtomRows& rows, auto update) {
            for (std::size_t atom = 0; atom < rank.local(); ++atom) {
                owners[rank.originals[atom]] = reinterpret_cast<float*>(rows[atom]);
            }
            for (std::size_t turn = 0; turn < ranks.size(); ++turn) {
                all.arrive_and_wait();
                for (std::size_t at = rank.local(); turn == own && at < rank.numbers.size(); ++at) {
                    for (std::size_t column = 0; column < rows.bytes / sizeof(float); ++column) {
                        update(reinterpret_cast<float*>(rows[at])[column],
                               owners[rank.originals[at]][column]);
                    }
                }
            }
            all.arrive_and_wait();
        };
        const auto forward = [&](const Potential::AtomRows& rows) {
            each_ghost(rows, [&](float& ghost, float owner) { ghost = exchanges ? owner : 0; });
        };
        const auto reverse = [&](const Potential::AtomRows& rows) {
            each_ghost(rows, [](float ghost, float& owner) { owner += ghost; });
        };
        results[own] = potential.compute(rank.domain(), {forward, reverse});
    };
    std::vector<std::thread> threads;
    for (std::size_t own = 0; own < ranks.size(); ++own) {
        threads.emplace_back(run, own);
    }
    std::ranges::for_each(threads, &std::thread::join);

    Potential::Result total;
    total.forces.resize(atoms);
    total.virials.resize(atoms);
    for (std::size_t own = 0; own < ranks.size(); ++own) {
        total.energy += results[own].energy;
        for (std::size_t at = 0; at < ranks[own].originals.size(); ++at) {
            for (int a = 0; a < 3; ++a) {
                total.forces[ranks[own].originals[at]][a] += results[own].forces[at][a];
                for (int b = 0; b < 3; ++b) {
                    total.virials[ranks[own].originals[at]][a][b] += results[own].virials[at][a][b];
                }
            }
        }
    }
    return total;
}

double largest_difference(const Potential::Result& one, const Potential::Result& other) {
    double largest = std::abs(one.energy - other.energy);
    for (std::size_t atom = 0; atom < one.forces.size(); ++atom) {
        for (int a = 0; a < 3; ++a) {
            largest = std::max(largest, std::abs(one.forces[atom][a] - other.forces[atom][a]));
            for (int b = 0; b < 3; ++b) {
                largest = std::max(largest,
                                   std::abs(one.virials[atom][a][b] - other.virials[atom][a][b]));
            }
        }
    }
    return largest;
}

} // namespace

TEST_CASE("ranks that exchange their ghosts give the results of the whole structure") {
    const Potential potential = stored_potential(GENERATE("nequip", "mace"));
    const Crystal crystal(3);
    const Potential::Result whole = potential.compute(crystal.structure());
    // The slice from 0 to 0.1 holds ghosts, but no atom of its own.
    const auto cuts = GENERATE(std::vector{0.0}, std::vector{0.0, 0.1, 2.0, 4.3});
    std::vector<Rank> ranks;
    for (std::size_t at = 0; at < cuts.size(); ++at) {
        ranks.emplace_back(crystal, cuts[at], at + 1 < cuts.size() ? cuts[at + 1] : crystal.length,
                           potential.cutoff() + 0.3);
    }
    CHECK((ranks.size() == 1 || ranks[0].local() == 0));
    const std::size_t atoms = crystal.numbers.size();
    CHECK(largest_difference(run_ranks(potential, ranks, atoms, true), whole) < 1e-4);
    CHECK(largest_difference(run_ranks(potential, ranks, atoms, false), whole) > 1e-2);
}

TEST_CASE("a rank without any atoms makes the same exchanges as the others") {
    const Potential potential = stored_potential();
    std::vector<std::size_t> forward;
    std::vector<std::size_t> reverse;
    const std::int64_t offsets[] = {0};
    const Potential::Result result = potential.compute(
        {{}, {}, offsets, {}},
        {[&](const Potential::AtomRows& rows) { forward.push_back(rows.bytes); },
         [&](const Potential::AtomRows& rows) { reverse.insert(reverse.begin(), rows.bytes); }});
    CHECK(result.energy == 0);
    CHECK(forward.size() == 3);
    CHECK(forward == potential.exchanged_bytes());
    CHECK(reverse == forward);
}

TEST_CASE("atoms without neighbours feel no force") {
    const Potential potential = stored_potential(GENERATE("nequip", "mace"));
    const Crystal crystal(2);
    const std::int64_t offsets[] = {0, 0, 0};
    const Potential::Result result = potential.compute(
        {std::span(crystal.numbers).first(2), std::span(crystal.positions).first(2), offsets, {}},
        {});
    CHECK(result.energy != 0);
    CHECK(result.forces == std::vector<Potential::Vector>(2));
}

TEST_CASE("a neighbour list that does not fit its atoms is refused") {
    const Potential potential = stored_potential();
    const Crystal crystal(2);
    const auto compute = [&](const std::vector<std::int64_t>& offsets,
                             const std::vector<std::int32_t>& neighbours, std::size_t atoms = 2) {
        const Potential::Domain domain{std::span(crystal.numbers).first(atoms),
                                       std::span(crystal.positions).first(atoms), offsets,
                                       neighbours};
        return potential.compute(domain, {});
    };
    CHECK(compute({0, 1, 2}, {1, 0}).forces[0][0] != 0);
    CHECK_THROWS_AS(compute({}, {}), std::invalid_argument);
    CHECK_THROWS_AS(compute({0, 3, 2}, {1, 0}), std::invalid_argument);
    CHECK_THROWS_AS(compute({0, 1, 2, 2}, {1, 0}), std::invalid_argument);
    CHECK_THROWS_AS(compute({0, 1, 2}, {1, 2}), std::invalid_argument);
    CHECK_THROWS_AS(compute({0, 1, 2}, {-1, 0}), std::invalid_argument);
    // The third atom is a ghost, and there is no exchange.
    CHECK_THROWS_AS(compute({0, 1, 2}, {1, 0}, 3), std::invalid_argument);
}

} // namespace keyreduce::testing
