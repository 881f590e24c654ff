#include "potential.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <vesin.h>

namespace {

using Package = torch::inductor::AOTIModelPackageLoader;

/// The two axes of each component of a `Virial`.
constexpr std::size_t virial_axes[6][2] = {{0, 0}, {1, 1}, {2, 2}, {0, 1}, {0, 2}, {1, 2}};

std::unique_ptr<Package> load(const std::string& path) {
    if (!std::filesystem::is_regular_file(path)) {
        throw std::runtime_error("there is no file " + path);
    }
    try {
        return std::make_unique<Package>(path);
    } catch (const std::exception& error) {
        // Only the first line of torch's message concerns the user. A backtrace follows it.
        const std::string reason = error.what();
        throw std::runtime_error("cannot load " + path + " as an AOTInductor package: " +
                                 reason.substr(0, reason.find('\n')));
    }
}

/// Copies an array into a new tensor, whose memory is aligned as the compiled code expects.
at::Tensor tensor_of(const void* data, at::IntArrayRef shape, at::ScalarType type) {
    return at::from_blob(const_cast<void*>(data), shape, type).clone();
}

} // namespace

std::vector<std::string> words_of(const std::string& text) {
    std::istringstream stream(text);
    return {std::istream_iterator<std::string>(stream), {}};
}

struct Potential::Loaded {
    std::unique_ptr<Package> package;
    std::vector<std::string> elements;
    VesinOptions options{};
    /// vesin reuses the memory of this list from one step to the next.
    VesinNeighborList list{};

    ~Loaded() { vesin_free(&list); }
};

Potential::Potential(const std::string& path, int threads) : loaded_(std::make_unique<Loaded>()) {
    at::set_num_threads(threads);
    loaded_->package = load(path);
    const auto metadata = loaded_->package->get_metadata();
    if (!metadata.contains("cutoff") || !metadata.contains("elements")) {
        throw std::runtime_error(path + " lacks the metadata 'cutoff' and 'elements', which " +
                                 "export_sevennet.py writes");
    }
    loaded_->elements = words_of(metadata.at("elements"));
    VesinOptions& options = loaded_->options;
    options.cutoff = std::stod(metadata.at("cutoff"));
    options.full = options.sorted = options.return_vectors = true;
    options.n_threads = 1;
}

Potential::~Potential() = default;

std::int64_t Potential::species_of(const std::string& element) const {
    const std::vector<std::string>& known = loaded_->elements;
    const auto found = std::ranges::find(known, element);
    if (found == known.end()) {
        throw std::runtime_error("the model does not know the element '" + element +
                                 "'. It knows " + c10::Join(" ", known));
    }
    return found - known.begin();
}

Prediction Potential::predict(std::span<const std::int64_t> species, const Vector* positions,
                              const Cell& cell) {
    const std::size_t atoms = species.size();
    if (atoms == 0) {
        return {};
    }
    VesinNeighborList& list = loaded_->list;
    const char* error = nullptr;
    using Rows = const double (*)[3];
    if (vesin_neighbors(reinterpret_cast<Rows>(positions), atoms,
                        reinterpret_cast<Rows>(cell.vectors.data()), cell.periodic.data(),
                        {VesinCPU, 0}, nullptr, loaded_->options, &list, &error) != VESIN_SUCCESS) {
        throw std::runtime_error(std::string("no neighbour list: ") + error);
    }
    static_assert(sizeof(list.pairs[0][0]) == sizeof(std::int64_t));
    const auto pairs = static_cast<std::int64_t>(list.length);
    for (std::int64_t pair = 0; pair < pairs; ++pair) {
        if (const double* r = list.vectors[pair]; r[0] == 0 && r[1] == 0 && r[2] == 0) {
            throw std::runtime_error("two atoms are at the same position");
        }
    }
    const std::vector<at::Tensor> outputs =
        loaded_->package->run({tensor_of(species.data(), {std::ssize(species)}, at::kLong),
                               tensor_of(list.pairs, {pairs, 2}, at::kLong),
                               tensor_of(list.vectors, {pairs, 3}, at::kDouble)});

    const double* energies = outputs.at(0).const_data_ptr<double>();
    const auto gradients = outputs.at(1).accessor<double, 2>();
    Prediction prediction{
        {energies, energies + atoms}, std::vector<Vector>(atoms), std::vector<Virial>(atoms)};
    // A pair has the vector r = x[j] - x[i], and the gradient g = dE/dr. It adds g to the force on
    // i, and -g to the force on j. The two atoms share its virial, -r ⊗ g, equally.
    for (std::int64_t pair = 0; pair < pairs; ++pair) {
        const auto [i, j] = list.pairs[pair];
        const double* r = list.vectors[pair];
        const Vector g = {gradients[pair][0], gradients[pair][1], gradients[pair][2]};
        for (std::size_t axis = 0; axis < 3; ++axis) {
            prediction.forces[i][axis] += g[axis];
            prediction.forces[j][axis] -= g[axis];
        }
        for (std::size_t component = 0; component < 6; ++component) {
            const auto [a, b] = virial_axes[component];
            prediction.virials[i][component] -= r[a] * g[b] / 2;
            prediction.virials[j][component] -= r[a] * g[b] / 2;
        }
    }
    if (!std::ranges::all_of(prediction.forces,
                             [](const Vector& f) { return std::isfinite(f[0] + f[1] + f[2]); })) {
        throw std::runtime_error("the forces are not finite");
    }
    return prediction;
}
