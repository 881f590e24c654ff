// Replaces torch_ops/backend/devices.cpp in the test-only library: CPU tensors take the CUDA route.

#include "tests/emulation/emulator.hpp"
#include "torch_ops/backend/devices.hpp"

/// The Python tests read the emulator's counts through this function.
extern "C" [[gnu::visibility("default")]] emulation::Counts keyreduce_emulated_counts() {
    return emulation::counts();
}

namespace keyreduce::detail {

const Backend& backend_for(at::Device device) {
    TORCH_CHECK_VALUE(device.is_cpu(), "keyreduce: the emulation takes CPU tensors only");
    return cuda_backend();
}

cuda::Stream current_cuda_stream() { return nullptr; }

bool is_capturing(at::Device /*device*/) { return false; }

std::string_view cuda_architectures() { return "emulated"; }

} // namespace keyreduce::detail
