#pragma once

// The part of a many-body pair style that does not depend on how its model is evaluated.

#include <algorithm>
#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <strings.h>

#include <atom.h>
#include <comm.h>
#include <error.h>
#include <force.h>
#include <keyreduce/potential.hpp>
#include <library.h>
#include <memory.h>
#include <neighbor.h>
#include <pair.h>

#include "atoms.hpp"

namespace keyreduce::lammps {

/// A pair style that takes `pair_coeff * * FILE ELEMENT...`. An exception from `load` or `predict`
/// on any rank stops all ranks, with its message.
class ModelPair : public LAMMPS_NS::Pair {
public:
    ModelPair(LAMMPS_NS::LAMMPS* lammps, const char* name)
        : Pair(lammps), atoms_(lammps), name_(name) {
        // Without a function for single pairs, the Monte Carlo fixes use the whole energy.
        single_enable = 0;
        restartinfo = 0;
        reinitflag = 0;
        one_coeff = 1;
        manybody_flag = 1;
        no_virial_fdotr_compute = 1;
        centroidstressflag = LAMMPS_NS::CENTROID_AVAIL;
    }

    ~ModelPair() override {
        memory->destroy(setflag);
        memory->destroy(cutsq);
    }

    void settings(int count, char** /*arguments*/) final {
        if (count != 0) {
            stop("it takes no arguments. The file and the elements belong in pair_coeff");
        }
    }

    void coeff(int count, char** arguments) final {
        const int types = atom->ntypes;
        if (count != 3 + types) {
            stop("expected `pair_coeff * * FILE` and an element for each of the " +
                 std::to_string(types) + " atom types, got " +
                 std::to_string(std::max(count - 3, 0)));
        }
        is_initialised_ = false;
        on_all_ranks([&] {
            // This also looks in the folders of LAMMPS_POTENTIALS.
            const std::string found = LAMMPS_NS::utils::get_potential_file_path(arguments[2]);
            if (found.empty()) {
                throw std::invalid_argument(std::string("cannot open the file ") + arguments[2]);
            }
            // A failure must not leave the elements of an earlier model with this one.
            atoms_.number_of_type.clear();
            const Model model = load(found);
            std::vector<std::int32_t> numbers{ModelAtoms::none};
            for (int type = 1; type <= types; ++type) {
                numbers.push_back(number_of(arguments[2 + type], model));
            }
            cutoff_ = model.cutoff;
            atoms_.number_of_type = std::move(numbers);
        });
        if (allocated == 0) {
            memory->create(setflag, types + 1, types + 1, "pair:setflag");
            memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
            allocated = 1;
        }
        for (int i = 0; i <= types; ++i) {
            for (int j = 0; j <= types; ++j) {
                const auto& numbers = atoms_.number_of_type;
                setflag[i][j] = numbers[i] != ModelAtoms::none && numbers[j] != ModelAtoms::none;
            }
        }
    }

    void init_style() final {
        const std::string units = static_cast<const char*>(lammps_extract_global(lmp, "units"));
        if (units != "metal") {
            stop("it needs `units metal`, got `units " + units + "`");
        }
        if (force->newton_pair == 0) {
            stop("it needs `newton on`, because it puts forces on ghost atoms");
        }
        if (atoms_.number_of_type.empty()) {
            stop("no model is loaded. Use pair_coeff");
        }
        // A hybrid style asks for the sizes of the buffers before a model is loaded, and not again.
        force->pair->comm_forward = std::max(force->pair->comm_forward, comm_forward);
        force->pair->comm_reverse = std::max(force->pair->comm_reverse, comm_reverse);
        neighbor->add_request(this, LAMMPS_NS::NeighConst::REQ_FULL);
        is_initialised_ = true;
    }

    double init_one(int /*i*/, int /*j*/) final { return cutoff_; }

    void compute(int eflag, int vflag) final {
        if (!is_initialised_) {
            stop("the first run after pair_coeff cannot have `pre no`");
        }
        ev_init(eflag, vflag);
        atoms_.find_neighbours(*list, cutoff_);
        request_ghosts();
        on_all_ranks([&] {
            try {
                tally(predict(atoms_.domain()));
            } catch (const std::exception& failure) {
                finish_failed_step();
                throw std::runtime_error(atoms_.with_ids(failure.what()));
            }
        });
    }

protected:
    struct Model {
        double cutoff = 0;
        /// The name of each element, and the number that stands for it in `Domain::numbers`.
        std::vector<std::pair<std::string, std::int32_t>> elements;
    };

    ModelAtoms& atoms() { return atoms_; }
    int setting(const char* name) const { return lammps_extract_setting(lmp, name); }

private:
    virtual Model load(const std::string& path) = 0;
    /// May mark more ghosts as needed, before they get their rows.
    virtual void request_ghosts() {}
    /// The list has no pair beyond the cutoff. The result needs `energies`, `forces` and `virials`.
    /// It may end before the ghosts.
    virtual Potential::Result predict(const Potential::Domain& domain) = 0;
    /// Must take part in the communication for which other ranks may still wait.
    virtual void finish_failed_step() {}

    [[noreturn]] void stop(const std::string& cause) {
        error->all(FLERR, "pair_style " + name_ + ": " + cause);
    }

    /// Runs `work`, and stops all ranks if it has thrown on any.
    template <class Work> void on_all_ranks(Work work) {
        std::string own;
        try {
            work();
        } catch (const std::exception& failure) {
            own = failure.what();
        }
        // If no rank has a message, this is a single reduction of one integer.
        std::string first;
        const auto keep_first = [](int size, char* text, void* kept) {
            if (std::string& message = *static_cast<std::string*>(kept); message.empty()) {
                message.assign(text, size);
            }
        };
        comm->ring(static_cast<int>(own.size()), 1, own.data(), 0, keep_first, nullptr, &first);
        if (!first.empty()) {
            stop(first);
        }
    }

    std::int32_t number_of(const std::string& name, const Model& model) const {
        if (strcasecmp(name.c_str(), "NULL") == 0) {
            if (force->pair == this) {
                throw std::invalid_argument("NULL needs `pair_style hybrid` or `hybrid/overlay`");
            }
            return ModelAtoms::none;
        }
        std::string known;
        std::vector<std::int32_t> in_other_case;
        for (const auto& [element, number] : model.elements) {
            if (element == name) {
                return number;
            }
            if (strcasecmp(element.c_str(), name.c_str()) == 0) {
                in_other_case.push_back(number);
            }
            known += " " + element;
        }
        if (in_other_case.size() != 1) {
            throw std::invalid_argument("the model does not know the element '" + name +
                                        "'. It knows" + known);
        }
        return in_other_case.front();
    }

    /// LAMMPS later adds the force and the virial of each ghost to those of its owner.
    void tally(const Potential::Result& result) {
        // This is the order of a tensor's components in LAMMPS. A symmetric one has the first six.
        constexpr int axes[9][2] = {{0, 0}, {1, 1}, {2, 2}, {0, 1}, {0, 2},
                                    {1, 2}, {1, 0}, {2, 0}, {2, 1}};
        for (std::size_t row = 0; row < result.energies.size(); ++row) {
            if (eflag_global != 0) {
                eng_vdwl += result.energies[row];
            }
            if (eflag_atom != 0) {
                eatom[atoms_.index_of(row)] += result.energies[row];
            }
        }
        for (std::size_t row = 0; row < result.forces.size(); ++row) {
            const int index = atoms_.index_of(row);
            for (int axis = 0; axis < 3; ++axis) {
                atom->f[index][axis] += result.forces[row][axis];
            }
            for (int component = 0; vflag_either != 0 && component < 9; ++component) {
                const auto [a, b] = axes[component];
                const Potential::Matrix& own = result.virials[row];
                const double symmetric = (own[a][b] + own[b][a]) / 2;
                if (vflag_global != 0 && component < 6) {
                    virial[component] += symmetric;
                }
                if (vflag_atom != 0 && component < 6) {
                    vatom[index][component] += symmetric;
                }
                if (cvflag_atom != 0) {
                    cvatom[index][component] += own[a][b];
                }
            }
        }
    }

    ModelAtoms atoms_;
    std::string name_;
    double cutoff_ = 0;
    bool is_initialised_ = false;
};

} // namespace keyreduce::lammps
