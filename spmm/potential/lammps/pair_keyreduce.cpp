// `pair_style keyreduce` runs a frozen potential on any number of ranks. `keyreduce lammps-plugin`
// compiles this file into a plugin.

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <memory>
#include <numeric>
#include <span>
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

/// LAMMPS passes the ghosts' data along a fixed series of messages, each of which copies a list of
/// atoms to a range of ghosts. A ghost may be passed on in turn. A step first sends one flag per
/// ghost back along that series, so that both ends of each message know which of its atoms are
/// needed. The later messages hold the bytes of only those rows, although LAMMPS calls them
/// doubles.
class PairKeyreduce final : public ModelPair {
public:
    static constexpr const char* name = "keyreduce";

    explicit PairKeyreduce(LAMMPS_NS::LAMMPS* lammps) : ModelPair(lammps, name) {}

    int pack_forward_comm(int /*count*/, int* indices, double* message, int /*wraps*/,
                          int* /*images*/) override {
        return pack(requested_.at(indices), message);
    }

    void unpack_forward_comm(int count, int first, double* message) override {
        unpack(atoms().indices_between(first, first + count), message, std::memcpy);
    }

    int pack_reverse_comm(int count, int first, double* message) override {
        if (!is_requesting_) {
            return pack(atoms().indices_between(first, first + count), message);
        }
        for (int at = 0; at < count; ++at) {
            message[at] = atoms().is_needed(first + at) ? 1 : 0;
        }
        return count;
    }

    void unpack_reverse_comm(int count, int* indices, double* message) override {
        std::vector<int>& requested = requested_[indices];
        if (!is_requesting_) {
            unpack(requested, message, is_float32_ ? add_to<float> : add_to<double>);
            return;
        }
        for (int at = 0; at < count; ++at) {
            if (message[at] != 0) {
                requested.push_back(indices[at]);
                atoms().need(indices[at]);
            }
        }
    }

private:
    Model load(const std::string& path) override {
        // Without that variable, OpenMP would start a thread on every core in each rank. With it,
        // LAMMPS still says 1 if it was built without OpenMP.
        const int threads = std::getenv("OMP_NUM_THREADS") == nullptr ? setting("nthreads") : 0;
        potential_ = std::make_unique<Potential>(Potential::load(path, threads));
        const Potential& potential = *potential_;
        is_float32_ = potential.dtype() == Potential::Dtype::float32;

        const std::vector<std::size_t> forward = potential.exchanged_bytes();
        row_bytes_ = forward;
        row_bytes_.insert(row_bytes_.end(), forward.rbegin(), forward.rend());
        const std::size_t widest = forward.empty() ? sizeof(double) : std::ranges::max(forward);
        comm_forward = comm_reverse = static_cast<int>(widest / sizeof(double));

        if (setting("world_rank") == 0) {
            std::ostringstream line;
            line << "keyreduce: " << potential.origin() << "\n  "
                 << (is_float32_ ? "float32" : "float64") << ", cutoff " << potential.cutoff()
                 << ", " << std::reduce(row_bytes_.begin(), row_bytes_.end())
                 << " bytes per needed ghost and step in " << row_bytes_.size() << " exchanges\n";
            LAMMPS_NS::utils::logmesg(lmp, line.str());
        }
        Model model{potential.cutoff(), {}};
        for (const std::int32_t number : potential.elements()) {
            model.elements.emplace_back(symbol_of(number), number);
        }
        return model;
    }

    void request_ghosts() override {
        requested_.clear();
        is_requesting_ = true;
        comm->reverse_comm(this);
        is_requesting_ = false;
        next_exchange_ = 0;
    }

    Potential::Result predict(const Potential::Domain& domain) override {
        const auto callback = [this](const Potential::AtomRows& rows) { exchange(&rows); };
        return potential_->compute(domain, {callback, callback});
    }

    /// The other ranks get rows of zeros, and so reach the end of the step.
    void finish_failed_step() override {
        while (next_exchange_ < row_bytes_.size()) {
            exchange(nullptr);
        }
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

    /// There are no rows after a failure. An atom also lacks one if a script has changed its type
    /// without telling its ghosts.
    bool has_row(int index) {
        return rows_ != nullptr && atoms().row_of(index) != ModelAtoms::none;
    }

    /// Returns the number of doubles that it has written.
    int pack(std::span<const int> indices, double* message) {
        const std::size_t bytes = row_bytes_[next_exchange_];
        const std::size_t doubles = bytes / sizeof(double);
        for (const int index : indices) {
            if (has_row(index)) {
                std::memcpy(message, (*rows_)[atoms().row_of(index)], bytes);
            } else {
                std::memset(message, 0, bytes);
            }
            message += doubles;
        }
        return static_cast<int>(indices.size() * doubles);
    }

    template <class Store>
    void unpack(std::span<const int> indices, const double* message, Store store) {
        const std::size_t bytes = row_bytes_[next_exchange_];
        const std::size_t doubles = bytes / sizeof(double);
        for (const int index : indices) {
            if (has_row(index)) {
                store((*rows_)[atoms().row_of(index)], message, bytes);
            }
            message += doubles;
        }
    }

    std::unique_ptr<Potential> potential_;
    bool is_float32_ = false;
    /// The length of a row in each exchange of a step. The first half go forward, to the ghosts.
    std::vector<std::size_t> row_bytes_;
    std::size_t next_exchange_ = 0;
    bool is_requesting_ = false;
    /// For the address of each of LAMMPS's lists of atoms to send, those that the receiver needs.
    std::map<const int*, std::vector<int>> requested_;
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
