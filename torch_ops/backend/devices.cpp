#include "torch_ops/backend/devices.hpp"

#ifdef KEYREDUCE_CUDA_ARCHITECTURES
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace keyreduce::detail {

const Backend& backend_for(at::Device device) {
    if (device.is_cpu()) {
        return cpu_backend();
    }
    TORCH_CHECK_VALUE(device.is_cuda(),
                      "keyreduce: tensors must be on the CPU or a CUDA GPU, got one on ", device);
#ifdef KEYREDUCE_CUDA_ARCHITECTURES
    return cuda_backend();
#else
    TORCH_CHECK_VALUE(false, "keyreduce: this build has no CUDA support, and got a tensor on ",
                      device,
                      ". With nvcc on PATH, rebuild it: KEYREDUCE_CUDA=ON pip install "
                      "--force-reinstall --no-deps --no-cache-dir <the keyreduce source>");
#endif
}

#ifdef KEYREDUCE_CUDA_ARCHITECTURES
cuda::Stream current_cuda_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

bool is_capturing(at::Device device) {
    if (!device.is_cuda()) {
        return false;
    }
    const c10::DeviceGuard guard(device);
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

std::string_view cuda_architectures() { return KEYREDUCE_CUDA_ARCHITECTURES; }
#else
bool is_capturing(at::Device /*device*/) { return false; }

std::string_view cuda_architectures() { return {}; }
#endif

} // namespace keyreduce::detail
