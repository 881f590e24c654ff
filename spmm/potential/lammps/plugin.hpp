#pragma once

// Adds a pair style to the LAMMPS that loads a plugin.

#include <string>

#include <exceptions.h>
#include <library.h>

#include "header_check.hpp"

namespace keyreduce::lammps {

/// What LAMMPS's loader wants to know of a style. No installation of LAMMPS has its header.
struct PluginRecord {
    const char* lammps_version;
    const char* kind;
    const char* name;
    const char* description;
    const char* author;
    void* (*create)(void* lammps);
    void* library;
};

/// Call this from `lammpsplugin_init`, and pass on that function's three arguments.
template <class Style>
void add_pair_style(void* lammps, void* library, void* add_style, const char* description) {
    const auto* version = static_cast<const char*>(lammps_extract_global(lammps, "lammps_version"));
    if (const char* const header = mismatched_header(static_cast<LAMMPS_NS::LAMMPS*>(lammps))) {
        const std::string message = std::string("pair_style ") + Style::name +
                                    " was built with the headers of another LAMMPS: " + header +
                                    " differs. Build the plugin with those of the version and "
                                    "update that `lmp -help` names";
        // Only the C interface is safe now. This function prints the message, but may return.
        lammps_error(lammps, LMP_ERROR_ALL | LMP_ERROR_WORLD, message.c_str());
        throw LAMMPS_NS::LAMMPSException(message);
    }
    const auto create = [](void* owner) -> void* {
        return static_cast<LAMMPS_NS::Pair*>(new Style(static_cast<LAMMPS_NS::LAMMPS*>(owner)));
    };
    PluginRecord record{version, "pair", Style::name, description, "keyreduce", create, library};
    reinterpret_cast<void (*)(PluginRecord*, void*)>(add_style)(&record, lammps);
}

} // namespace keyreduce::lammps
