#include "spmm/potential/neighbour_list.hpp"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <numbers>
#include <numeric>
#include <type_traits>

#include <dlfcn.h>
#include <vesin.h>

#include "spmm/potential/errors.hpp"
#include "spmm/potential/forks.hpp"
#include "spmm/potential/geometry.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"

namespace keyreduce::detail::potential {
namespace {

/// The list reaches this share of the cutoff beyond it.
constexpr double skin = 0.1;

/// The copy of vesin that is installed beside this library. It is opened by its path, because a
/// linker would accept any other version that the process has loaded, whose arguments differ.
struct Vesin {
    decltype(&vesin_neighbors) neighbors;
    decltype(&vesin_free) free;

    static const Vesin& get() {
        static const Vesin vesin = [] {
            void* const handle = dlopen(library_path.c_str(), RTLD_NOW | RTLD_LOCAL);
            if (handle == nullptr) {
                throw std::runtime_error(dlerror());
            }
            return Vesin{reinterpret_cast<decltype(neighbors)>(dlsym(handle, "vesin_neighbors")),
                         reinterpret_cast<decltype(free)>(dlsym(handle, "vesin_free"))};
        }();
        return vesin;
    }

    /// This is found when the library is loaded, since the current folder may change later.
    static inline const std::filesystem::path library_path = [] {
        Dl_info own{};
        dladdr(&skin, &own);
        return std::filesystem::absolute(own.dli_fname).replace_filename(KEYREDUCE_VESIN_LIBRARY);
    }();
};

/// Calls vesin 0.7, or the 0.6 of Python 3.10, which takes no stream.
template <class... Arguments, class Points, class Box>
int call_vesin(int (*function)(Arguments...), Points points, std::size_t count, Box box,
               const bool* pbc, VesinOptions options, VesinNeighborList* list, const char** error) {
    if constexpr (sizeof...(Arguments) == 9) {
        return function(points, count, box, pbc, {VesinCPU, 0}, nullptr, options, list, error);
    } else {
        return function(points, count, box, pbc, {VesinCPU, 0}, options, list, error);
    }
}

/// Returns the periodic vectors of the cell, with unit vectors at right angles for the others.
Matrix box_of(const Potential::Structure& structure) {
    Matrix box = structure.cell;
    std::vector<Vector> spanned;
    const auto rest_of = [&](Vector vector) {
        for (const Vector& unit : spanned) {
            vector = minus(vector, scaled(unit, dot(vector, unit)));
        }
        return vector;
    };
    for (int axis = 0; axis < 3; ++axis) {
        if (structure.pbc[axis]) {
            const Vector rest = rest_of(box[axis]);
            if (norm(rest) <= 1e-9 * std::max(norm(box[axis]), 1.0)) {
                refuse("the cell is singular: its periodic vector ", axis,
                       " is zero, or a combination of the others");
            }
            spanned.push_back(scaled(rest, 1 / norm(rest)));
        }
    }
    for (int axis = 0; axis < 3; ++axis) {
        if (!structure.pbc[axis]) {
            const Vector rest = std::ranges::max(
                {rest_of({1, 0, 0}), rest_of({0, 1, 0}), rest_of({0, 0, 1})}, {}, norm);
            box[axis] = spanned.emplace_back(scaled(rest, 1 / norm(rest)));
        }
    }
    return box;
}

/// Estimates the number of pairs within `radius`, from the atoms in bins of about that size.
double estimate_pairs(std::span<const Vector> positions, const Matrix& box,
                      const std::array<bool, 3>& pbc, double radius) {
    const Matrix normals = reciprocal(box);
    Vector bins_per_vector{};
    double spheres_per_bin = 4 * std::numbers::pi / 3;
    for (int axis = 0; axis < 3; ++axis) {
        const double radii = 1 / (norm(normals[axis]) * radius);
        bins_per_vector[axis] = pbc[axis] ? std::max(1.0, std::floor(radii)) : radii;
        spheres_per_bin *= bins_per_vector[axis] / radii;
    }
    std::vector<Vector> bins(positions.size());
    for (std::size_t atom = 0; atom < positions.size(); ++atom) {
        for (int axis = 0; axis < 3; ++axis) {
            bins[atom][axis] =
                std::floor(dot(positions[atom], normals[axis]) * bins_per_vector[axis]);
        }
    }
    std::ranges::sort(bins);
    double pairs = 0;
    for (std::size_t atom = 0, earlier = 0; atom < bins.size(); ++atom) {
        earlier = atom > 0 && bins[atom] == bins[atom - 1] ? earlier + 1 : 0;
        pairs += static_cast<double>((2 * earlier) + 1);
    }
    return pairs * spheres_per_bin;
}

} // namespace

Potential::Domain NeighbourList::update(const Potential::Structure& structure, double cutoff) {
    check_atoms(structure.numbers, structure.positions, structure.cell);
    const Matrix box = box_of(structure);
    if (!still_serves(structure, box, cutoff)) {
        build(structure, box, cutoff);
    }
    return {structure.numbers, positions_, offsets_, neighbours_, shifts_, structure.cell};
}

void NeighbourList::move_into_cell(const Potential::Structure& structure) {
    positions_.resize(wraps_.size());
    for (std::size_t atom = 0; atom < wraps_.size(); ++atom) {
        positions_[atom] = minus(structure.positions[atom], times(wraps_[atom], structure.cell));
    }
}

// Let the box have been deformed by 1 + D, and each atom then have moved by at most u. A pair that
// the list lacks is still at least (1 − ‖D‖) · radius − 2 u apart.
bool NeighbourList::still_serves(const Potential::Structure& structure, const Matrix& box,
                                 double cutoff) {
    if (!is_built_ || structure.pbc != pbc_ || structure.positions.size() != built_at_.size()) {
        return false;
    }
    const Matrix normals = reciprocal(box_);
    const Matrix change{minus(box[0], box_[0]), minus(box[1], box_[1]), minus(box[2], box_[2])};
    Matrix strain{};
    for (int axis = 0; axis < 3; ++axis) {
        strain[axis] = times({normals[0][axis], normals[1][axis], normals[2][axis]}, change);
    }
    const double size = norm({norm(strain[0]), norm(strain[1]), norm(strain[2])});
    const double allowed = cutoff * ((1 - size) * (1 + skin) - 1) / 2;
    move_into_cell(structure);
    for (std::size_t atom = 0; atom < positions_.size(); ++atom) {
        const Vector moved = minus(positions_[atom], built_at_[atom]);
        if (!(norm(minus(moved, times(built_at_[atom], strain))) < allowed)) {
            return false;
        }
    }
    return true;
}

void NeighbourList::build(const Potential::Structure& structure, const Matrix& box, double cutoff) {
    const auto no_fork = delay_forks();
    *this = NeighbourList();
    const std::size_t atoms = structure.positions.size();
    const Matrix normals = reciprocal(box);
    wraps_.resize(atoms);
    for (std::size_t atom = 0; atom < atoms; ++atom) {
        for (int axis = 0; axis < 3; ++axis) {
            wraps_[atom][axis] =
                structure.pbc[axis] ? std::floor(dot(structure.positions[atom], normals[axis])) : 0;
        }
    }
    move_into_cell(structure);

    VesinOptions options{};
    options.cutoff = cutoff * (1 + skin);
    options.return_shifts = true;
    // One thread gives the pairs in the same order on every run.
    options.n_threads = 1;
    // vesin's half list, with its room to grow, and our full list take about this much for a pair.
    constexpr double bytes_per_pair = 64;
    tensor_product::require_memory(
        bytes_per_pair * estimate_pairs(positions_, box, structure.pbc, options.cutoff),
        "the neighbour list of " + std::to_string(atoms) + " atoms in this cell");
    VesinNeighborList list;
    const std::unique_ptr<VesinNeighborList, decltype(&vesin_free)> owner(&list, Vesin::get().free);
    const char* error = nullptr;
    if (atoms > 0 &&
        call_vesin(Vesin::get().neighbors, reinterpret_cast<const double (*)[3]>(positions_.data()),
                   atoms, reinterpret_cast<const double (*)[3]>(box.data()), structure.pbc.data(),
                   options, &list, &error) != 0) {
        refuse("the neighbour list cannot be built: ", error);
    }

    // Each pair of the half list gives an entry to both of its atoms.
    offsets_.assign(atoms + 1, 0);
    for (std::size_t pair = 0; pair < list.length; ++pair) {
        ++offsets_[list.pairs[pair][0] + 1];
        ++offsets_[list.pairs[pair][1] + 1];
    }
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    neighbours_.resize(2 * list.length);
    shifts_.resize(2 * list.length);
    std::vector<std::int64_t> next = offsets_;
    for (std::size_t pair = 0; pair < list.length; ++pair) {
        for (const int end : {0, 1}) {
            const std::int64_t entry = next[list.pairs[pair][end]]++;
            neighbours_[entry] = static_cast<std::int32_t>(list.pairs[pair][1 - end]);
            for (int axis = 0; axis < 3; ++axis) {
                shifts_[entry][axis] = (1 - 2 * end) * list.shifts[pair][axis];
            }
        }
    }
    box_ = box;
    pbc_ = structure.pbc;
    built_at_ = positions_;
    is_built_ = true;
}

} // namespace keyreduce::detail::potential
