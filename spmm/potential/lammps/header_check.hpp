#pragma once

// Compares the headers that a plugin was compiled with to the LAMMPS that has loaded it. The date
// of a release would not do: its updates move members and virtual functions, and installed headers
// do not name it. So this checks each layout that the pair style relies on.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include <dlfcn.h>

#include <atom.h>
#include <comm.h>
#include <error.h>
#include <force.h>
#include <library.h>
#include <neighbor.h>
#include <pair.h>

// `Error::all` gained an argument in 2025. Unless both forms are optional, the system's loader
// refuses a plugin for another year before this check can run, and reports only a mangled name.
#define KEYREDUCE_ERROR_ALL                                                                        \
    "_ZN9LAMMPS_NS5Error3allERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEi"
asm(".weak " KEYREDUCE_ERROR_ALL "S8_, " KEYREDUCE_ERROR_ALL "iS8_");

namespace keyreduce::lammps {
namespace detail {

using LAMMPS_NS::Comm;
using LAMMPS_NS::LAMMPS;
using LAMMPS_NS::Pair;
using VirtualTable = const void* const*;

/// Returns the place of a virtual function in its class's table, according to the headers. In the
/// Itanium ABI, a pointer to it starts with its offset in bytes, to which x86 adds 1.
template <class Function> std::size_t slot_of(Function function) {
    struct Words {
        std::size_t offset;
        std::ptrdiff_t adjustment;
    };
    return std::bit_cast<Words>(function).offset / sizeof(void*);
}

/// Returns the running program's table for a class, given its mangled name.
inline VirtualTable table_of_program(const std::string& name) {
    const auto symbol = static_cast<VirtualTable>(dlsym(RTLD_DEFAULT, ("_ZTV" + name).c_str()));
    // The functions follow an offset and the type information.
    return symbol == nullptr ? nullptr : symbol + 2;
}

/// Newer versions give these two functions a second argument.
template <class... Size>
bool is_exchange(void (Comm::*function)(Pair*, Size...), const std::string& name) {
    const std::string brick = "N9LAMMPS_NS9CommBrick";
    const std::string symbol = "_Z" + brick + name + "EPNS_4PairE" + (sizeof...(Size) ? "i" : "");
    const VirtualTable table = table_of_program(brick + "E");
    return table != nullptr && table[slot_of(function)] == dlsym(RTLD_DEFAULT, symbol.c_str());
}

template <class Error> bool error_matches() {
    const bool is_newer = requires { Error::NOPOINTER; };
    const char* const symbol = is_newer ? KEYREDUCE_ERROR_ALL "iS8_" : KEYREDUCE_ERROR_ALL "S8_";
    return dlsym(RTLD_DEFAULT, symbol) != nullptr;
}

/// The program's constructor fills this object, and the headers say where to find its members.
struct Probe : Pair {
    using Pair::Pair;

    void compute(int, int) override {}
    void settings(int, char**) override {}
    void coeff(int, char**) override {}

    bool has_default_members(const LAMMPS* owner) const {
        return lmp == owner && single_enable == 1 && restartinfo == 1 && reinitflag == 1 &&
               ncoultablebits == 12 && compute_flag == 1 && tabinner == std::sqrt(2.0) &&
               map == nullptr && copymode == 0;
    }

    /// The loader has put the program's functions into this class's table, at the headers' places.
    bool has_programs_functions() const {
        const VirtualTable own = *reinterpret_cast<const VirtualTable*>(this);
        const VirtualTable programs = table_of_program("N9LAMMPS_NS4PairE");
        return programs != nullptr &&
               std::ranges::all_of(
                   std::initializer_list<std::size_t>{
                       slot_of(&Pair::reinit), slot_of(&Pair::init_style),
                       slot_of(&Pair::read_restart), slot_of(&Pair::memory_usage),
                       slot_of(&Pair::del_tally_callback)},
                   [&](std::size_t slot) { return own[slot] == programs[slot]; });
    }
};

inline bool pair_matches(LAMMPS* lammps) {
    // The program's class may be larger than that of the headers.
    constexpr std::uint64_t unused = 0xA5A5A5A5A5A5A5A5;
    constexpr std::size_t words = sizeof(Probe) / sizeof(unused);
    std::vector<std::uint64_t> memory(16 * words, unused);
    const Probe* const probe = new (memory.data()) Probe(lammps);
    const bool matches = probe->has_default_members(lammps) && probe->has_programs_functions() &&
                         std::all_of(memory.begin() + words, memory.end(),
                                     [](std::uint64_t word) { return word == unused; });
    probe->Probe::~Probe();
    return matches;
}

/// The C interface reads a member that comes after all those that we read. Older versions do not
/// know its name, and give -1.
inline bool neighbor_matches(LAMMPS* lammps) {
    constexpr int marker = 0x25A5A5A5;
    int& member = lammps->neighbor->nbondlist;
    const int before = std::exchange(member, marker);
    const int seen = lammps_extract_setting(lammps, "nbondlist");
    member = before;
    return seen == marker || seen == -1;
}

} // namespace detail

/// Returns the name of a header that does not describe the running LAMMPS, or else null.
inline const char* mismatched_header(LAMMPS_NS::LAMMPS* lammps) {
    // The C interface knows the addresses of some members, which come after all those that we read.
    const auto address_of = [&](const char* name) { return lammps_extract_global(lammps, name); };
    if (!detail::error_matches<LAMMPS_NS::Error>()) {
        return "error.h";
    }
    if (!detail::pair_matches(lammps)) {
        return "pair.h";
    }
    if (!detail::is_exchange(&LAMMPS_NS::Comm::forward_comm, "12forward_comm") ||
        !detail::is_exchange(&LAMMPS_NS::Comm::reverse_comm, "12reverse_comm")) {
        return "comm.h";
    }
    if (&lammps->atom->nlocal != address_of("nlocal") ||
        &lammps->atom->q_flag != address_of("q_flag")) {
        return "atom.h";
    }
    if (lammps->force->special_lj != address_of("special_lj")) {
        return "force.h";
    }
    return detail::neighbor_matches(lammps) ? nullptr : "neighbor.h";
}

} // namespace keyreduce::lammps
