// `pair_style keyreduce/package` runs a model of your own, as an AOTInductor package, on one rank.
// examples/message_passing/for_lammps.py shows what the package must take and return.

#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <model_pair.hpp>
#include <plugin.hpp>

/// This function is null unless LAMMPS has loaded OpenBLAS.
extern "C" [[gnu::weak]] void openblas_set_num_threads(int threads);

namespace {

using keyreduce::Potential;
using Package = torch::inductor::AOTIModelPackageLoader;

/// Runs `work`, and keeps the first line of what it throws. torch appends a backtrace.
template <class Work> auto in_torch(const std::string& context, Work work) {
    try {
        return work();
    } catch (const std::exception& error) {
        const std::string reason = error.what();
        throw std::runtime_error(context + ": " + reason.substr(0, reason.find('\n')));
    }
}

/// Copies an array into a new tensor, whose memory is aligned as the compiled code expects.
at::Tensor tensor_of(const void* data, at::IntArrayRef shape, at::ScalarType type) {
    return at::from_blob(const_cast<void*>(data), shape, type).clone();
}

/// The pairs (i, j) of local atoms within the cutoff, and the vector from i to the image of j.
struct Pairs {
    std::vector<std::array<std::int64_t, 2>> atoms;
    std::vector<Potential::Vector> vectors;
};

class PairPackage final : public keyreduce::lammps::ModelPair {
public:
    static constexpr const char* name = "keyreduce/package";

    explicit PairPackage(LAMMPS_NS::LAMMPS* lammps) : ModelPair(lammps, name) { comm_forward = 1; }

    /// These two tell each ghost of which local atom it is an image.
    int pack_forward_comm(int count, int* indices, double* message, int /*wraps*/,
                          int* /*images*/) override {
        for (int at = 0; at < count; ++at) {
            message[at] = owners_[indices[at]];
        }
        return count;
    }

    void unpack_forward_comm(int count, int first, double* message) override {
        for (int at = 0; at < count; ++at) {
            owners_[first + at] = static_cast<int>(message[at]);
        }
    }

private:
    Model load(const std::string& path) override {
        if (const int ranks = setting("world_size"); ranks != 1) {
            throw std::invalid_argument("a package runs on one MPI rank, got " +
                                        std::to_string(ranks) +
                                        ". Use threads: set OMP_NUM_THREADS");
        }
        // LAMMPS's BLAS was loaded first, so torch's matrix products go to it. The threads of
        // OpenBLAS spin between calls, and would take the cores from those of OpenMP.
        if (openblas_set_num_threads != nullptr) {
            openblas_set_num_threads(1);
        }
        at::set_num_threads(setting("nthreads"));
        package_ = in_torch("cannot load " + path + " as an AOTInductor package",
                            [&] { return std::make_unique<Package>(path); });
        const auto metadata = package_->get_metadata();
        if (!metadata.contains("cutoff") || !metadata.contains("elements")) {
            throw std::invalid_argument(path + " lacks the metadata 'cutoff' and 'elements'");
        }
        Model model{std::stod(metadata.at("cutoff")), {}};
        std::istringstream elements(metadata.at("elements"));
        for (std::string element; elements >> element;) {
            model.elements.emplace_back(element, model.elements.size());
        }
        return model;
    }

    Pairs pairs_of(const Potential::Domain& domain) {
        owners_.resize(atom->nlocal + atom->nghost);
        std::iota(owners_.begin(), owners_.end(), 0);
        comm->forward_comm(this);
        Pairs pairs;
        for (std::int64_t i = 0; i + 1 < std::ssize(domain.offsets); ++i) {
            for (std::int64_t entry = domain.offsets[i]; entry < domain.offsets[i + 1]; ++entry) {
                const std::int32_t image = domain.neighbours[entry];
                const std::int64_t j = atoms().row_of(owners_[atoms().index_of(image)]);
                const Potential::Vector& from = domain.positions[i];
                const Potential::Vector& to = domain.positions[image];
                const Potential::Vector r = {to[0] - from[0], to[1] - from[1], to[2] - from[2]};
                if (std::hypot(r[0], r[1], r[2]) < 1e-6) {
                    throw std::invalid_argument("atoms " + std::to_string(i) + " and " +
                                                std::to_string(j) + " are at the same place");
                }
                pairs.atoms.push_back({i, j});
                pairs.vectors.push_back(r);
            }
        }
        return pairs;
    }

    Potential::Result predict(const Potential::Domain& domain) override {
        const std::int64_t count = std::ssize(domain.offsets) - 1;
        if (count == 0) {
            return {};
        }
        const Pairs pairs = pairs_of(domain);
        const std::int64_t length = std::ssize(pairs.atoms);
        const std::vector<at::Tensor> outputs = in_torch("the package has failed", [&] {
            return package_->run({tensor_of(domain.numbers.data(), {count}, at::kInt).to(at::kLong),
                                  tensor_of(pairs.atoms.data(), {length, 2}, at::kLong),
                                  tensor_of(pairs.vectors.data(), {length, 3}, at::kDouble)});
        });
        if (outputs.size() != 2 || outputs[0].numel() != count ||
            !outputs[1].sizes().equals({length, 3})) {
            throw std::invalid_argument(
                "the package must return an energy per atom, and a gradient per pair");
        }
        const at::Tensor energies = outputs[0].to(at::kDouble).contiguous();
        const at::Tensor gradients = outputs[1].to(at::kDouble);
        if (!energies.isfinite().all().item<bool>() || !gradients.isfinite().all().item<bool>()) {
            throw std::runtime_error("the energy or the forces are not finite");
        }

        Potential::Result result;
        result.energies.assign(energies.const_data_ptr<double>(),
                               energies.const_data_ptr<double>() + count);
        result.forces.resize(count);
        result.virials.resize(count);
        // A pair has the vector r = x[j] - x[i], and the gradient g = dE/dr. It adds g to the force
        // on i, and -g to the force on j. Its virial -r ⊗ g belongs to j, as a heat flux needs.
        const auto g = gradients.accessor<double, 2>();
        for (std::int64_t pair = 0; pair < length; ++pair) {
            const auto [i, j] = pairs.atoms[pair];
            for (int a = 0; a < 3; ++a) {
                result.forces[i][a] += g[pair][a];
                result.forces[j][a] -= g[pair][a];
                for (int b = 0; b < 3; ++b) {
                    result.virials[j][a][b] -= pairs.vectors[pair][a] * g[pair][b];
                }
            }
        }
        return result;
    }

    std::unique_ptr<Package> package_;
    /// For each of LAMMPS's atoms, the local atom of which it is an image.
    std::vector<int> owners_;
};

} // namespace

/// `plugin load` calls this function.
// NOLINTNEXTLINE(misc-use-internal-linkage)
extern "C" [[gnu::visibility("default")]] void lammpsplugin_init(void* lammps, void* library,
                                                                 void* add_style) {
    keyreduce::lammps::add_pair_style<PairPackage>(lammps, library, add_style, "exported models");
}
