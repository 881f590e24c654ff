#include "torch_ops/backend/host.hpp"

#include <span>

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>

#include "reduce/cpu/validation.hpp"
#include "torch_ops/backend/backend.hpp"

namespace keyreduce::detail::host {

int threads() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

void check_signals() {
    c10::Dispatcher::singleton()
        .findSchemaOrThrow("reduce::_check_signals", "")
        .typed<void(const at::Tensor&)>()
        .call(at::empty({0}, at::kCPU));
}

bool has_loops_for(const at::Tensor& tensor) {
    return tensor.is_cpu() && backend_for(tensor.device()).runs_on_host();
}

void run(const ScatterJob& job) { cpu::run(job, cpu::kernels(), threads()); }

void run(const GatherJob& job) { cpu::run(job, cpu::kernels(), threads()); }

bool are_valid_offsets(const at::Tensor& offsets, std::int64_t rows) {
    const std::span all(offsets.const_data_ptr<std::int64_t>(), offsets.numel());
    return !cpu::find_bad_offset(all, rows, threads());
}

} // namespace keyreduce::detail::host
