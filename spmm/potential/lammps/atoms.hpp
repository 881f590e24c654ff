#pragma once

// Turns one rank's atoms and neighbour list into the input of a model.

#include <algorithm>
#include <array>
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
#include <neighbor.h>

namespace keyreduce::lammps {

/// The atoms that the model sees: the local ones, and then those ghosts that are needed. An *index*
/// counts all atoms of the rank as LAMMPS does, and a *row* counts only these.
class ModelAtoms {
public:
    static constexpr std::int32_t none = -1;

    explicit ModelAtoms(LAMMPS_NS::LAMMPS* lammps) : lammps_(lammps) {}

    /// The model's number for each atom type, from type 0 on. It is `none` for NULL.
    std::vector<std::int32_t> number_of_type;

    /// Starts a step. The ghosts within the cutoff of a local atom are needed, and those in the
    /// skin are not. Nothing is kept from the last step, since Monte Carlo
    /// moves may change types and groups between any two calls.
    void find_neighbours(const LAMMPS_NS::NeighList& list, double cutoff) {
        const LAMMPS_NS::Atom& atom = *lammps_->atom;
        is_list_stale_ = false;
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
                if (other >= atom.nlocal + atom.nghost) {
                    is_list_stale_ = true;
                    break;
                }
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
        require_all_neighbours();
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
    std::vector<std::span<const int>> lists_by_index(const LAMMPS_NS::NeighList& list) {
        std::vector<std::span<const int>> lists(lammps_->atom->nlocal);
        const int listed = lammps_neighlist_num_elements(lammps_, list.index);
        for (int entry = 0; entry < listed; ++entry) {
            int index = 0;
            int count = 0;
            int* first = nullptr;
            lammps_neighlist_element_neighbors(lammps_, list.index, entry, &index, &count, &first);
            if (index < std::ssize(lists)) {
                lists[index] = {first, static_cast<std::size_t>(count)};
            } else {
                is_list_stale_ = true;
            }
        }
        return lists;
    }

    /// A model that misses a neighbour gives other forces on all the atoms around it.
    void require_all_neighbours() const {
        if (is_list_stale_) {
            throw std::invalid_argument("the atoms have changed, so this run cannot have `pre no`");
        }
        if (has_exclusions()) {
            throw std::invalid_argument(
                "`neigh_modify exclude` or `include` hides neighbours from the model. Remove it, "
                "even for atoms that are rigid or fixed. Under `pair_style hybrid`, the element "
                "NULL leaves a type out of the model");
        }
        for (const int index : indices_between(0, lammps_->atom->nlocal)) {
            if (has_hidden_bonds(index)) {
                throw std::invalid_argument(
                    "special_bonds hides the bonded neighbours of atom " +
                    std::to_string(row_of(index)) +
                    " from the model. Use `special_bonds lj/coul 1 1 1`, or weights of 1e-50 if "
                    "another pair style must leave those pairs out");
            }
        }
    }

    /// Returns whether `neigh_modify` takes pairs of the model's atoms out of the list.
    bool has_exclusions() const {
        const LAMMPS_NS::Neighbor& rules = *lammps_->neighbor;
        if (rules.exclude == 0 && rules.includegroup == 0) {
            return false;
        }
        // These masks have a bit for each group that holds any, or all, of the model's atoms.
        const LAMMPS_NS::Atom& atom = *lammps_->atom;
        unsigned any = 0;
        unsigned all = ~0U;
        for (int index = 0; index < atom.nlocal + atom.nghost; ++index) {
            if (is_in_model(index)) {
                any |= static_cast<unsigned>(atom.mask[index]);
                all &= static_cast<unsigned>(atom.mask[index]);
            }
        }
        const auto has = [](unsigned mask, int group) { return (mask & (1U << group)) != 0; };
        bool found = !has(all, rules.includegroup);
        for (int rule = 0; rule < rules.nex_type; ++rule) {
            found |= number_of_type[rules.ex1_type[rule]] != none &&
                     number_of_type[rules.ex2_type[rule]] != none;
        }
        for (int rule = 0; rule < rules.nex_group; ++rule) {
            found |= has(any, rules.ex1_group[rule]) && has(any, rules.ex2_group[rule]);
        }
        for (int rule = 0; rule < rules.nex_mol; ++rule) {
            found |= has(any, rules.ex_mol_group[rule]);
        }
        return found;
    }

    /// By default, LAMMPS leaves out of the list the atoms that are up to three bonds away.
    bool has_hidden_bonds(int index) const {
        const LAMMPS_NS::Force& force = *lammps_->force;
        const LAMMPS_NS::Atom& atom = *lammps_->atom;
        const auto has_atoms_at = [&](int bonds) {
            // Under `atom_style template`, only the molecule knows its bonds.
            if (atom.nspecial == nullptr) {
                return atom.molindex != nullptr && atom.molindex[index] >= 0;
            }
            const int* const within = atom.nspecial[index];
            return within[bonds - 1] > (bonds > 1 ? within[bonds - 2] : 0);
        };
        return force.kspace == nullptr && std::ranges::any_of(std::array{1, 2, 3}, [&](int bonds) {
                   return force.special_lj[bonds] == 0 && force.special_coul[bonds] == 0 &&
                          has_atoms_at(bonds);
               });
    }

    LAMMPS_NS::LAMMPS* lammps_;
    /// Whether the list names atoms that are gone. That is reported only after the ranks have
    /// exchanged their requests for ghosts, in which all must take part.
    bool is_list_stale_ = false;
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
