// A LAMMPS plugin that gives `fix keyreduce all external pf/callback 1 1` the energy, forces and
// virial of a compiled potential. It uses only the C interface of LAMMPS, so it needs none of its
// sources, and an installed `lmp` can load it. See in.water for a script.

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include <library.h>

#include "potential.hpp"

/// This function is null unless LAMMPS has loaded OpenBLAS.
extern "C" [[gnu::weak]] void openblas_set_num_threads(int threads);

namespace {

constexpr const char* fix_id = "keyreduce";

/// The link between one instance of LAMMPS and its potential.
struct Link {
    void* lammps;
    std::unique_ptr<Potential> potential;
    /// The model's species for each atom type, from type 1 on.
    std::vector<std::int64_t> species_of_type;
};

/// Runs `work`, and stops LAMMPS with an error if it throws.
template <class Work> void or_stop(void* lammps, Work work) {
    try {
        work();
    } catch (const std::exception& error) {
        // `lammps_error` writes to the screen and the log, but returns. `lmp` stops on the throw.
        const std::string message = std::string("keyreduce: ") + error.what();
        lammps_error(lammps, LMP_ERROR_ALL | LMP_ERROR_WORLD, message.c_str());
        lammps_flush_buffers(lammps);
        throw std::runtime_error(message);
    }
}

template <class Value> const Value* global(void* lammps, const char* name) {
    return static_cast<const Value*>(lammps_extract_global(lammps, name));
}

std::string variable(void* lammps, const std::string& name, const std::string& example) {
    if (lammps_extract_variable_datatype(lammps, name.c_str()) != LMP_VAR_STRING) {
        throw std::runtime_error(
            "before `plugin load`, the script needs a line such as: variable " + name + " string " +
            example);
    }
    return static_cast<const char*>(lammps_extract_variable(lammps, name.c_str(), nullptr));
}

/// Inside LAMMPS, the first cell vector lies along x, and the second in the xy plane.
Cell cell_of(void* lammps) {
    const double* low = global<double>(lammps, "boxlo");
    const double* high = global<double>(lammps, "boxhi");
    const int* periodic = global<int>(lammps, "periodicity");
    Cell cell;
    for (std::size_t axis = 0; axis < 3; ++axis) {
        cell.vectors[axis][axis] = high[axis] - low[axis];
        cell.periodic[axis] = periodic[axis] != 0;
    }
    if (lammps_extract_setting(lammps, "triclinic") != 0) {
        cell.vectors[1][0] = *global<double>(lammps, "xy");
        cell.vectors[2][0] = *global<double>(lammps, "xz");
        cell.vectors[2][1] = *global<double>(lammps, "yz");
    }
    return cell;
}

void compute(const Link& link, int atoms, double** positions, double** forces) {
    // LAMMPS sorts its atoms now and then, so their types are read again at each step.
    const int* types = static_cast<const int*>(lammps_extract_atom(link.lammps, "type"));
    std::vector<std::int64_t> species(atoms);
    std::transform(types, types + atoms, species.begin(),
                   [&](int type) { return link.species_of_type.at(type - 1); });
    // The rows of a LAMMPS array lie one after the other.
    const auto* rows = reinterpret_cast<const Vector*>(atoms > 0 ? positions[0] : nullptr);
    Prediction prediction = link.potential->predict(species, rows, cell_of(link.lammps));

    Virial virial{};
    std::vector<double*> virial_rows;
    for (int atom = 0; atom < atoms; ++atom) {
        std::ranges::copy(prediction.forces[atom], forces[atom]);
        std::ranges::transform(virial, prediction.virials[atom], virial.begin(), std::plus());
        virial_rows.push_back(prediction.virials[atom].data());
    }
    const double energy = std::reduce(prediction.energies.begin(), prediction.energies.end());
    lammps_fix_external_set_energy_global(link.lammps, fix_id, energy);
    lammps_fix_external_set_energy_peratom(link.lammps, fix_id, prediction.energies.data());
    lammps_fix_external_set_virial_global(link.lammps, fix_id, virial.data());
    lammps_fix_external_set_virial_peratom(link.lammps, fix_id, virial_rows.data());
}

void callback(void* data, std::int64_t /*step*/, int atoms, int* /*ids*/, double** positions,
              double** forces) {
    const Link& link = *static_cast<const Link*>(data);
    or_stop(link.lammps, [&] { compute(link, atoms, positions, forces); });
}

void check_settings(void* lammps) {
    if (const int ranks = lammps_extract_setting(lammps, "world_size"); ranks != 1) {
        throw std::runtime_error("the potential runs on one MPI rank, got " +
                                 std::to_string(ranks) + ". Use threads: set OMP_NUM_THREADS");
    }
    if (const std::string units = global<char>(lammps, "units"); units != "metal") {
        throw std::runtime_error("the potential needs `units metal`, got `units " + units + "`");
    }
    if (lammps_extract_setting(lammps, "dimension") != 3) {
        throw std::runtime_error("the potential needs `dimension 3`");
    }
    if (lammps_has_id(lammps, "fix", fix_id) == 0) {
        throw std::runtime_error("before `plugin load`, the script needs the line: fix keyreduce "
                                 "all external pf/callback 1 1");
    }
    // LAMMPS runs the fixes in the order of their definition.
    std::array<char, 256> first{};
    lammps_id_name(lammps, "fix", 0, first.data(), first.size());
    if (first.data() != std::string(fix_id)) {
        const std::string message = "keyreduce: fix " + std::string(first.data()) +
                                    " comes before fix keyreduce. If it reads or changes forces or "
                                    "the pressure, define it afterwards";
        lammps_error(lammps, LMP_ERROR_WARNING | LMP_ERROR_WORLD, message.c_str());
    }
}

void attach(void* lammps) {
    check_settings(lammps);
    const std::string path = variable(lammps, "keyreduce_package", "model.pt2");
    const auto elements = words_of(variable(lammps, "keyreduce_elements", "\"O H\""));
    if (const int types = lammps_extract_setting(lammps, "ntypes"); std::ssize(elements) != types) {
        throw std::runtime_error("keyreduce_elements must name an element for each of the " +
                                 std::to_string(types) + " atom types, got " +
                                 std::to_string(elements.size()));
    }
    // LAMMPS's BLAS was loaded first, so torch's matrix products go to it. The threads of OpenBLAS
    // spin between calls, and would take the cores from those of OpenMP.
    if (openblas_set_num_threads != nullptr) {
        openblas_set_num_threads(1);
    }
    const int threads = lammps_extract_setting(lammps, "nthreads");
    Link link{lammps, std::make_unique<Potential>(path, threads), {}};
    for (const std::string& element : elements) {
        link.species_of_type.push_back(link.potential->species_of(element));
    }
    // Loading the plugin again, as a script must after `clear`, replaces the potential.
    static std::map<void*, Link> links;
    lammps_set_fix_external_callback(lammps, fix_id, callback, &(links[lammps] = std::move(link)));
}

} // namespace

/// `plugin load` calls this function.
// NOLINTNEXTLINE(misc-use-internal-linkage)
extern "C" void lammpsplugin_init(void* lammps, void* /*library*/, void* /*register_style*/) {
    or_stop(lammps, [&] { attach(lammps); });
}
