#include "torch_ops/backend/memory_checks.hpp"

#include <cmath>

#include <ATen/TensorSubclassLikeUtils.h>

#include "reduce/cpu/memory_limits.hpp"

namespace keyreduce::detail {
namespace {

void check_against_limit(const c10::SymInt& groups, const Argument& argument, const at::Tensor& ids,
                         double bytes_per_group, double (*find_limit)()) {
    // Asking the system takes microseconds, which only a large call can afford.
    constexpr double worth_asking = 1 << 26;
    const double needed = static_cast<double>(groups.maybe_as_int().value_or(0)) * bytes_per_group;
    if (needed < worth_asking || !ids.is_cpu() || at::isTensorSubclassLike(ids)) {
        return;
    }
    const double limit = find_limit();
    TORCH_CHECK_VALUE(needed <= limit, argument, " must fit in the ", std::round(limit / 1e7) / 100,
                      " GB of memory that this process can use, got ", groups, ", which needs ",
                      std::round(needed / 1e7) / 100, " GB");
}

} // namespace

void check_memory(const c10::SymInt& groups, const Argument& argument, const at::Tensor& ids,
                  double bytes_per_group) {
    check_against_limit(groups, argument, ids, bytes_per_group, cpu::available_bytes);
}

void check_stored_size(const c10::SymInt& groups, const Argument& argument, const at::Tensor& ids) {
    check_against_limit(groups, argument, ids, bytes_to_sort, cpu::total_bytes);
}

} // namespace keyreduce::detail
