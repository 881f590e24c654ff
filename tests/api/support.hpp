#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/tensor.h>

namespace keyreduce::testing {

inline at::Tensor doubles(const std::vector<double>& values) { return at::tensor(values); }

inline at::Tensor longs(const std::vector<std::int64_t>& values) { return at::tensor(values); }

/// Returns the message of the `Error` that `call` throws, or an empty string if it throws none.
template <class Error, class Call> std::string message_of(Call call) {
    try {
        call();
    } catch (const Error& error) {
        return error.what_without_backtrace();
    }
    return "";
}

} // namespace keyreduce::testing

// c10's logging has a macro of this name too.
#undef CHECK
#include "tests/catch.hpp"
