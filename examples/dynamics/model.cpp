#include "model.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include <ATen/ops/from_blob.h>
#include <vesin.h>

#include "model_file.hpp"

namespace {

/// Copies `rows * columns` numbers into a new tensor with the shape `[rows, columns]`.
at::Tensor copy_of(const void* data, std::size_t rows, std::int64_t columns, at::ScalarType type) {
    return at::from_blob(const_cast<void*>(data), {static_cast<std::int64_t>(rows), columns}, type)
        .clone();
}

void copy_to(void* target, const at::Tensor& tensor) {
    std::memcpy(target, tensor.contiguous().const_data_ptr(), tensor.nbytes());
}

/// Owns vesin's neighbour list, whose memory is reused from one step to the next.
struct Neighbours {
    VesinNeighborList list{};

    Neighbours() = default;
    Neighbours(const Neighbours&) = delete;
    Neighbours& operator=(const Neighbours&) = delete;
    ~Neighbours() { vesin_free(&list); }

    void update(const Structure& structure, double cutoff) {
        VesinOptions options{};
        options.cutoff = cutoff;
        options.full = true;
        // The order of the pairs decides how the sums round, so sorting makes runs reproducible.
        options.sorted = true;
        options.return_shifts = true;
        options.return_distances = true;
        options.n_threads = 1;
        const bool periodic[3] = {true, true, true};
        const char* error = nullptr;
        using Rows = const double (*)[3];
        if (vesin_neighbors(reinterpret_cast<Rows>(structure.positions.data()),
                            structure.positions.size(),
                            reinterpret_cast<Rows>(structure.cell.data()), periodic, {VesinCPU, 0},
                            nullptr, options, &list, &error) != 0) {
            throw std::runtime_error(std::string("no neighbour list: ") + error);
        }
        if (std::any_of(list.distances, list.distances + list.length,
                        [](double r) { return r < 0.3; })) {
            throw std::runtime_error("two atoms overlap");
        }
    }
};

} // namespace

struct Model::Loaded {
    ModelFile file;
    at::Tensor species;
    Neighbours neighbours;
};

Model::Model(const std::string& path, const std::vector<std::string>& symbols)
    : loaded_(std::make_unique<Loaded>()) {
    const ModelFile& file = loaded_->file = load_model_file(path);
    const std::vector<std::string>& known = file.symbols;
    std::vector<std::int64_t> species;
    for (const std::string& symbol : symbols) {
        const auto found = std::ranges::find(known, symbol);
        if (found == known.end()) {
            throw std::runtime_error("the model knows " + c10::Join(", ", known) + ", not " +
                                     symbol);
        }
        species.push_back(found - known.begin());
        masses_.push_back(file.masses.at(species.back()));
    }
    loaded_->species = copy_of(species.data(), species.size(), 1, at::kLong).squeeze(1);
}

Model::~Model() = default;

Prediction Model::predict(const Structure& structure) {
    auto& [file, species, neighbours] = *loaded_;
    neighbours.update(structure, file.cutoff);
    const VesinNeighborList& list = neighbours.list;
    static_assert(sizeof(list.pairs[0][0]) == sizeof(std::int64_t));

    const std::size_t atoms = structure.positions.size();
    const at::Tensor positions = copy_of(structure.positions.data(), atoms, 3, at::kDouble);
    const at::Tensor cell = copy_of(structure.cell.data(), 3, 3, at::kDouble);
    const auto [energy, by_positions, by_cells] =
        file.evaluate({species, species.new_zeros(species.sizes()), positions, cell.unsqueeze(0),
                       copy_of(list.pairs, list.length, 2, at::kLong),
                       copy_of(list.shifts, list.length, 3, at::kInt)});
    if (!by_positions.isfinite().all().item<bool>()) {
        throw std::runtime_error("the forces are not finite");
    }

    // force = -dE/d(positions). A strain moves the positions and the cell vectors alike, so
    // virial = -dE/d(strain) = -(positionsᵀ dE/d(positions) + cellᵀ dE/d(cell)).
    Prediction prediction{energy.item<double>(), std::vector<Vector>(atoms)};
    copy_to(prediction.forces.data(), by_positions.neg());
    copy_to(prediction.virial.data(),
            positions.t().mm(by_positions).add(cell.t().mm(by_cells.squeeze(0))).neg());
    return prediction;
}
