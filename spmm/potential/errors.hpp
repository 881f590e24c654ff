#pragma once

#include <sstream>
#include <stdexcept>

namespace keyreduce::detail::potential {

/// Throws `std::invalid_argument` with a message that is made of `parts`.
template <class... Parts> [[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
    std::ostringstream message;
    (message << ... << parts);
    throw std::invalid_argument(message.str());
}

} // namespace keyreduce::detail::potential
