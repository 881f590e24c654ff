#pragma once

// Turns one rank's atoms and neighbour list into the input of a model.

#include <algorithm>
#include <cstdint>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <atom.h>
#include <force.h>
#include <keyreduce/potential.hpp>
#include <library.h>
#include <neigh_list.h>

namespace keyreduce::lammps {

/// The atoms that the model sees: the local ones, and then those ghosts that are needed. An *index*
/// counts all atoms of the rank as LAMMPS does, and a *row* counts only these.
class ModelAtoms {
public:
    static constexpr std::int32_t none = -1;

    explicit ModelAtoms(LAMMPS_NS::LAMMPS* lammps) : lammps_(lammps) {}

    /// The model's number for each atom type, from type 0 on. It is `none` for NULL.
    std::vector<std::int32_t> number_of_type;

    /// Starts a step. The ghosts within the cutoff of a local atom are needed, which with the
    /// default skin are about half of them. Nothing is kept from the last step, since Monte Carlo
    /// moves may change types and groups between any two calls.
    void find_neighbours(const LAMMPS_NS::NeighList& list, double cutoff) {
        const LAMMPS_NS::Atom& atom = *lammps_->atom;
        const std::vector<std::span<const int>> candidates = lists_by_index(list);
        is_needed_.assign(atom.nlocal + atom.nghost, 0);
        offsets_.assign(1, 0);
        neighbours_.clear();
        for (int index = 0; index < atom.nlocal; ++index) {
            if (!is_in_model(index)) {
                continue;
            }
            for (const int entry : candidates[index]) {
                const int other = entry & NEIGHMASK;
                double squared = 0;
                for (int axis = 0; axis < 3; ++axis) {
                    const double difference = atom.x[other][axis] - atom.x[index][axis];
                    squared += difference * difference;
                }
                if (squared < cutoff * cutoff && is_in_model(other)) {
                    neighbours_.push_back(other);
                    need(other);
                }
            }
            offsets_.push_back(std::ssize(neighbours_));
        }
    }

    bool is_needed(int index) const { return is_needed_[index] != 0; }
    void need(int index) { is_needed_[index] = 1; }

    /// Gives the atoms their rows, and returns the model's input.
    Potential::Domain domain() {
        const LAMMPS_NS::Atom& atom = *lammps_->atom;
        row_of_index_.assign(atom.nlocal + atom.nghost, none);
        index_of_row_.clear();
        numbers_.clear();
        positions_.clear();
        for (int index = 0; index < atom.nlocal + atom.nghost; ++index) {
            if (index < atom.nlocal ? is_in_model(index) : is_needed(index)) {
                row_of_index_[index] = static_cast<std::int32_t>(index_of_row_.size());
                index_of_row_.push_back(index);
                numbers_.push_back(number_of_type[atom.type[index]]);
                positions_.push_back({atom.x[index][0], atom.x[index][1], atom.x[index][2]});
            }
        }
        for (std::int32_t& neighbour : neighbours_) {
            neighbour = row_of(neighbour);
        }
        for (const int index : indices_between(0, atom.nlocal)) {
            require_bonded_neighbours(index);
        }
        return {numbers_, positions_, offsets_, neighbours_};
    }

    std::int32_t row_of(int index) const { return row_of_index_[index]; }
    int index_of(std::size_t row) const { return index_of_row_[row]; }

    /// Returns those indices from `first` to before `end` that have a row.
    std::span<const int> indices_between(int first, int end) const {
        return {std::ranges::lower_bound(index_of_row_, first),
                std::ranges::lower_bound(index_of_row_, end)};
    }

    /// A model names atoms by their rows, as in "atoms 0 and 5". This puts their IDs there instead.
    std::string with_ids(const std::string& message) const {
        std::istringstream words(message);
        std::string result;
        for (std::string word, before; words >> word; before = word) {
            const bool names_atom = before == "atom" || before == "atoms" || before == "and";
            std::size_t row = 0;
            std::istringstream number(word);
            const bool is_row = number >> row && number.eof() && row < index_of_row_.size();
            result += before.empty() ? "" : " ";
            result += names_atom && is_row ? std::to_string(id_of(index_of(row))) : word;
        }
        return result;
    }

private:
    /// `fix gcmc` tries a deletion by taking the atom out of the group `all`. The atom must then be
    /// absent, and not just isolated, because a model gives an isolated atom an energy.
    bool is_in_model(int index) const {
        const LAMMPS_NS::Atom& atom = *lammps_->atom;
        return number_of_type[atom.type[index]] != none && (atom.mask[index] & 1) != 0;
    }

    /// The width of an ID is chosen when LAMMPS is built, and the headers do not know it.
    std::int64_t id_of(int index) const {
        const void* const ids = lammps_->atom->tag;
        return lammps_extract_setting(lammps_, "tagint") == sizeof(std::int64_t)
                   ? static_cast<const std::int64_t*>(ids)[index]
                   : static_cast<const std::int32_t*>(ids)[index];
    }

    /// LAMMPS's list may hold its atoms in any order, and may leave some out.
    std::vector<std::span<const int>> lists_by_index(const LAMMPS_NS::NeighList& list) const {
        std::vector<std::span<const int>> lists(lammps_->atom->nlocal);
        const int listed = lammps_neighlist_num_elements(lammps_, list.index);
        for (int entry = 0; entry < listed; ++entry) {
            int index = 0;
            int count = 0;
            int* first = nullptr;
            lammps_neighlist_element_neighbors(lammps_, list.index, entry, &index, &count, &first);
            lists[index] = {first, static_cast<std::size_t>(count)};
        }
        return lists;
    }

    /// By default, LAMMPS leaves out of the list the atoms that are up to three bonds away.
    void require_bonded_neighbours(int index) const {
        const LAMMPS_NS::Force& force = *lammps_->force;
        if (lammps_->atom->nspecial == nullptr || force.kspace != nullptr) {
            return;
        }
        const int* const within = lammps_->atom->nspecial[index];
        for (int bonds = 1; bonds <= 3; ++bonds) {
            if (force.special_lj[bonds] == 0 && force.special_coul[bonds] == 0 &&
                within[bonds - 1] > (bonds > 1 ? within[bonds - 2] : 0)) {
                throw std::invalid_argument(
                    "special_bonds hides the bonded neighbours of atom " +
                    std::to_string(row_of(index)) +
                    " from the model. Use `special_bonds lj/coul 1 1 1`, or weights of 1e-50 if "
                    "another pair style must leave those pairs out");
            }
        }
    }

    LAMMPS_NS::LAMMPS* lammps_;
    std::vector<char> is_needed_;
    std::vector<std::int32_t> row_of_index_;
    std::vector<int> index_of_row_;
    std::vector<std::int32_t> numbers_;
    std::vector<Potential::Vector> positions_;
    std::vector<std::int64_t> offsets_;
    /// These are indices until `domain` makes them rows.
    std::vector<std::int32_t> neighbours_;
};

} // namespace keyreduce::lammps
