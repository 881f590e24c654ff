// The stored potentials beside the results that their stock models gave. The tests in Python check
// more, but cannot run on an emulated processor.

#include <algorithm>
#include <array>
#include <fstream>

#include <nlohmann/json.hpp>

#include "tests/catch.hpp"
#include "tests/potential/support.hpp"

namespace keyreduce::testing {

TEST_CASE("a stored potential gives the energies and forces of its stock model") {
    const std::string family = GENERATE("nequip", "mace");
    const Potential potential = stored_potential(family);
    const auto records =
        nlohmann::json::parse(std::ifstream(KEYREDUCE_FIXTURES "/potential-1/" + family + ".json"));
    for (const char* name : {"liquid", "crystal", "slab", "molecule"}) {
        CAPTURE(family, name);
        const nlohmann::json& record = records.at(name);
        const auto numbers = record.at("numbers").get<std::vector<std::int32_t>>();
        const auto positions = record.at("positions").get<std::vector<Potential::Vector>>();
        const auto forces = record.at("forces").get<std::vector<Potential::Vector>>();
        const Potential::Result result =
            potential.compute({numbers, positions, record.at("cell").get<Potential::Matrix>(),
                               record.at("pbc").get<std::array<bool, 3>>()});
        double largest = 0;
        double error = 0;
        for (std::size_t atom = 0; atom < forces.size(); ++atom) {
            error = std::max(error, std::abs(result.energies[atom] -
                                             record.at("energies").at(atom).get<double>()));
            for (int axis = 0; axis < 3; ++axis) {
                largest = std::max(largest, std::abs(forces[atom][axis]));
                error = std::max(error, std::abs(result.forces[atom][axis] - forces[atom][axis]));
            }
        }
        CHECK(largest > 0.01);
        CHECK(error <= (5e-5 * largest) + 2e-5);
    }
}

} // namespace keyreduce::testing
