// Unmasked sums over edges use fused multiply-add wherever the instruction set has it.

#include <cmath>
#include <limits>

#include "spmm/cpu/kernels.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

#if defined(__aarch64__) || (defined(__AVX2__) && defined(__FMA__))
constexpr bool baseline_fuses = true;
#else
constexpr bool baseline_fuses = false;
#endif

/// Sums -(1 + 2ε) and (1 + ε)(1 + ε) in each column. The product alone has no room for ε², so the
/// sum is ε² if it is rounded once, and 0 if the product is rounded first.
template <class T> void check_rounding(const cpu::Kernels& kernels, std::int64_t width) {
    const T epsilon = std::ldexp(T{1}, -(std::numeric_limits<T>::digits + 1) / 2);
    std::vector<T> rows(width, -(1 + (2 * epsilon)));
    rows.resize(2 * width, 1 + epsilon);
    const T scales[] = {1, 1 + epsilon};
    const OwnedMapping mapping({0, 0}, 1);
    const spmm::RowIds entries{spmm::RowIds::Kind::entry, nullptr, 2};
    std::vector<T> out(width, -1);

    spmm::EdgeJob job;
    job.mapping = mapping.view();
    job.shape = {1, width};
    job.arithmetic = job.out_type = type_of<T>;
    job.message.operands[job.message.count++] = {rows.data(), width, 0, type_of<T>, false, entries};
    job.message.scale = {scales, 1, 0, type_of<T>, true, entries};
    job.message.scaled = true;
    job.out = out.data();
    job.out_stride = width;
    cpu::run(job, kernels, 1);

    const bool fuses = baseline_fuses || kernels.isa != cpu::Isa::baseline;
    CAPTURE(kernels.name, width, sizeof(T));
    CHECK(out == std::vector<T>(width, fuses ? epsilon * epsilon : 0));
}

} // namespace

TEST_CASE("a sum over edges rounds once per edge where the processor can") {
    for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
        for (const std::int64_t width : {1, 3, 7, 20}) {
            check_rounding<float>(kernels, width);
        }
        check_rounding<double>(kernels, 20);
    }
}

} // namespace keyreduce::detail::testing
