// `pair_style keyreduce` runs a frozen potential on any number of ranks. `keyreduce lammps-plugin`
// compiles this file into a plugin.

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include <keyreduce/potential.hpp>

#include "model_pair.hpp"
#include "plugin.hpp"

namespace keyreduce::lammps {
namespace {

std::string symbol_of(std::size_t atomic_number) {
    std::istringstream table(
        "X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge "
        "As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm "
        "Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U "
        "Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og");
    const std::vector<std::string> symbols{std::istream_iterator<std::string>(table), {}};
    return atomic_number < symbols.size() ? symbols[atomic_number] : std::to_string(atomic_number);
}

template <class T> void add_to(std::byte* row, const double* message, std::size_t bytes) {
    T* const sums = reinterpret_cast<T*>(row);
    const T* const terms = reinterpret_cast<const T*>(message);
    for (std::size_t column = 0; column < bytes / sizeof(T); ++column) {
        sums[column] += terms[column];
    }
}

/// LAMMPS sends messages of doubles. Ours hold the bytes of one row for each atom that the model
/// sees, so a double carries two numbers of a float32 potential.
class PairKeyreduce final : public ModelPair {
public:
    static constexpr const char* name = "keyreduce";

    explicit PairKeyreduce(LAMMPS_NS::LAMMPS* lammps) : ModelPair(lammps, name) {}

    int pack_forward_comm(int count, int* indices, double* message, int /*wraps*/,
                          int* /*images*/) override {
        return pack(count, [&](int at) { return indices[at]; }, message);
    }

    void unpack_forward_comm(int count, int first, double* message) override {
        unpack(count, [&](int at) { return first + at; }, message, std::memcpy);
    }

    int pack_reverse_comm(int count, int first, double* message) override {
        return pack(count, [&](int at) { return first + at; }, message);
    }

    void unpack_reverse_comm(int count, int* indices, double* message) override {
        const auto add = is_float32_ ? add_to<float> : add_to<double>;
        unpack(count, [&](int at) { return indices[at]; }, message, add);
    }

private:
    Model load(const std::string& path) override {
        // Without that variable, OpenMP would start a thread on every core in each rank. With it,
        // LAMMPS still says 1 if it was built without OpenMP.
        const int threads = std::getenv("OMP_NUM_THREADS") == nullptr ? setting("nthreads") : 0;
        const Potential& potential = potential_.emplace(Potential::load(path, threads));
        is_float32_ = potential.dtype() == Potential::Dtype::float32;

        const std::vector<std::size_t> forward = potential.exchanged_bytes();
        row_bytes_ = forward;
        row_bytes_.insert(row_bytes_.end(), forward.rbegin(), forward.rend());
        const std::size_t widest = forward.empty() ? 0 : std::ranges::max(forward);
        comm_forward = comm_reverse = static_cast<int>(widest / sizeof(double));

        if (setting("world_rank") == 0) {
            std::ostringstream line;
            line << "keyreduce: " << potential.origin() << "\n  "
                 << (is_float32_ ? "float32" : "float64") << ", cutoff " << potential.cutoff()
                 << ", " << std::reduce(row_bytes_.begin(), row_bytes_.end())
                 << " bytes per ghost and step in " << row_bytes_.size() << " exchanges\n";
            LAMMPS_NS::utils::logmesg(lmp, line.str());
        }
        Model model{potential.cutoff(), {}};
        for (const std::int32_t number : potential.elements()) {
            model.elements.emplace_back(symbol_of(number), number);
        }
        return model;
    }

    Potential::Result predict(const Potential::Domain& domain) override {
        const auto callback = [this](const Potential::AtomRows& rows) { exchange(&rows); };
        Potential::Result result = potential_.value().compute(domain, {callback, callback});
        next_exchange_ = 0;
        return result;
    }

    /// The other ranks get rows of zeros, and so reach the end of the step.
    void finish_failed_step() override {
        while (next_exchange_ < row_bytes_.size()) {
            exchange(nullptr);
        }
        next_exchange_ = 0;
    }

    void exchange(const Potential::AtomRows* rows) {
        rows_ = rows;
        if (next_exchange_ < row_bytes_.size() / 2) {
            comm->forward_comm(this);
        } else {
            comm->reverse_comm(this);
        }
        ++next_exchange_;
    }

    /// Returns the number of doubles that it has written.
    template <class IndexAt> int pack(int count, IndexAt index_at, double* message) const {
        const std::size_t bytes = row_bytes_[next_exchange_];
        double* end = message;
        for (int at = 0; at < count; ++at) {
            if (const int index = index_at(at); atoms().contains(index)) {
                if (rows_ != nullptr) {
                    std::memcpy(end, (*rows_)[atoms().row_of(index)], bytes);
                } else {
                    std::memset(end, 0, bytes);
                }
                end += bytes / sizeof(double);
            }
        }
        return static_cast<int>(end - message);
    }

    template <class IndexAt, class Store>
    void unpack(int count, IndexAt index_at, const double* message, Store store) const {
        const std::size_t bytes = row_bytes_[next_exchange_];
        for (int at = 0; rows_ != nullptr && at < count; ++at) {
            if (const int index = index_at(at); atoms().contains(index)) {
                store((*rows_)[atoms().row_of(index)], message, bytes);
                message += bytes / sizeof(double);
            }
        }
    }

    std::optional<Potential> potential_;
    bool is_float32_ = false;
    /// The length of a row in each exchange of a step. The first half go forward, to the ghosts.
    std::vector<std::size_t> row_bytes_;
    std::size_t next_exchange_ = 0;
    /// The rows of the exchange that is under way. This is null if the step has failed on this
    /// rank.
    const Potential::AtomRows* rows_ = nullptr;
};

} // namespace
} // namespace keyreduce::lammps

/// `plugin load` calls this function.
// NOLINTNEXTLINE(misc-use-internal-linkage)
extern "C" [[gnu::visibility("default")]] void lammpsplugin_init(void* lammps, void* library,
                                                                 void* add_style) {
    using namespace keyreduce::lammps;
    add_pair_style<PairKeyreduce>(lammps, library, add_style, "frozen potentials");
}
