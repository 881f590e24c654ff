#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "spmm/potential/file.hpp"
#include "spmm/potential/loops.hpp"

namespace keyreduce::detail::potential {

/// Returns the activation that a field of the description names.
inline Activation activation_of(const Field& field) {
    // These are in the order of the enumeration.
    constexpr std::array<std::string_view, 8> names{"identity", "silu", "sigmoid", "tanh",
                                                    "ssp",      "abs",  "relu",    "elu"};
    const auto* const found = std::ranges::find(names, field.text());
    field.require(found != names.end(), "name an activation");
    return static_cast<Activation>(found - names.begin());
}

} // namespace keyreduce::detail::potential
