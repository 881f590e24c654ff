#include "keyreduce/build_info.hpp"

#include <sstream>
#include <tuple>

#include <ATen/Parallel.h>
#include <torch/headeronly/version.h>
#include <torch/library.h>

#include "reduce/cpu/kernels.hpp"
#include "reduce/cpu/tuning.hpp"
#include "torch_ops/backend/devices.hpp"

namespace keyreduce {
namespace {

/// Translates CMake's name of a GPU architecture into torch's: "90a-real" becomes "9.0a", and "120"
/// becomes "12.0+PTX". A word such as "native" is left as it is.
std::string torch_spelling(const std::string& architecture) {
    std::string name = architecture.substr(0, architecture.find('-'));
    const std::size_t minor = name.find_last_of("0123456789");
    if (minor == std::string::npos) {
        return architecture;
    }
    return name.insert(minor, 1, '.') + (architecture.ends_with("-real") ? "" : "+PTX");
}

} // namespace

BuildInfo build_info() {
    BuildInfo info{
        KEYREDUCE_VERSION, TORCH_VERSION, {}, detail::cpu::kernels().name, at::get_num_threads()};
    std::istringstream words{std::string(detail::cuda_architectures())};
    for (std::string word; words >> word;) {
        info.cuda_architectures.push_back(torch_spelling(word));
    }
    return info;
}

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    library.def("_build_info() -> (str, str, str[], str, int)", [] {
        const BuildInfo info = build_info();
        return std::tuple(info.version, info.torch_version, info.cuda_architectures,
                          info.cpu_instruction_set, info.threads);
    });
    library.def("_max_narrow_width() -> int",
                [] { return std::int64_t{detail::cpu::tuning::max_narrow_width}; });
}

} // namespace keyreduce
