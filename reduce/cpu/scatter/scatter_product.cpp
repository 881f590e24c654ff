// The formula is that of `ProductWeights` in reduce/folds/product.hpp. The first pass counts the
// zeros of each group, and takes the product p of its other rows. The weight of a row x is 0 if
// another row is 0. Otherwise it is p / x, or p itself if x is 0.

#include "reduce/cpu/scatter/scatter_product.hpp"

#include <algorithm>
#include <cstdint>
#include <memory>

#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/routes.hpp"
#include "reduce/cpu/scatter/scatter_loops.hpp"

namespace keyreduce::detail::cpu {
namespace {

struct Factors {
    double product;
    std::int64_t zeros;
};

/// Calls `visit(x, position in a matrix of groups, position in the result)` for each element of
/// `rows`.
template <class T, class Visit>
void each_element(const ProductGradientJob& job, const Kernels& kernels, Range rows, Visit visit) {
    const auto* const values = static_cast<const T*>(job.values.data);
    const std::int64_t stride = job.values.stride;
    const std::int64_t width = job.sizes.width;
    std::int64_t groups[scatter_stage_rows];
    for (std::int64_t begin = rows.begin; begin < rows.end; begin += scatter_stage_rows) {
        const Range stage{begin, std::min(begin + scatter_stage_rows, rows.end)};
        KEYREDUCE_OF_ISA(kernels, read_groups)(job.index, {0, stage, {}}, job.sizes.groups, groups);
        for (std::int64_t row = begin; width == 1 && row < stage.end; ++row) {
            visit(values[row * stride], groups[row - begin], row);
        }
        for (std::int64_t row = begin; width > 1 && row < stage.end; ++row) {
            const std::int64_t first = groups[row - begin] * width;
            for (std::int64_t column = 0; column < width; ++column) {
                visit(values[(row * stride) + column], first + column, (row * width) + column);
            }
        }
    }
}

template <class T> void run_as(const ProductGradientJob& job, const Kernels& kernels, int threads) {
    const std::int64_t rows = job.sizes.rows;
    const std::int64_t width = job.sizes.width;
    const std::int64_t size = job.sizes.groups * width;
    const std::int64_t pieces = scatter_pieces(job.sizes);
    const auto tables = std::make_unique_for_overwrite<Factors[]>(pieces * size);
    Factors* const totals = tables.get();

    parallel_tasks(pieces, threads, [&](std::int64_t piece) {
        Factors* const own = totals + (piece * size);
        std::fill_n(own, size, Factors{1, 0});
        each_element<T>(job, kernels, {rows * piece / pieces, rows * (piece + 1) / pieces},
                        [own](T x, std::int64_t slot, std::int64_t /*position*/) {
                            if (x == 0) [[unlikely]] {
                                ++own[slot].zeros;
                            } else {
                                own[slot].product *= x;
                            }
                        });
    });
    const Chunks groups(job.sizes.groups, threads, Chunks::default_grain / (pieces * width) + 1);
    groups.each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        for (std::int64_t piece = 1; piece < pieces; ++piece) {
            for (std::int64_t slot = begin * width; slot < end * width; ++slot) {
                totals[slot].product *= totals[(piece * size) + slot].product;
                totals[slot].zeros += totals[(piece * size) + slot].zeros;
            }
        }
        for (std::int64_t group = begin; group < end; ++group) {
            const T* const grad = static_cast<const T*>(job.grad.data) + (group * job.grad.stride);
            for (std::int64_t column = 0; column < width; ++column) {
                totals[(group * width) + column].product *= grad[column];
            }
        }
    });
    Chunks(rows, threads).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        each_element<T>(job, kernels, {begin, end},
                        [totals, out = static_cast<T*>(job.out)](T x, std::int64_t slot,
                                                                 std::int64_t position) {
                            const auto [product, zeros] = totals[slot];
                            if (zeros == 0) [[likely]] {
                                out[position] = static_cast<T>(product / x);
                            } else {
                                out[position] = zeros == 1 && x == 0 ? static_cast<T>(product) : 0;
                            }
                        });
    });
}

} // namespace

void run(const ProductGradientJob& job, const Kernels& kernels, int threads) {
    if (job.sizes.rows > 0 && job.sizes.groups > 0 && job.sizes.width > 0) {
        (job.type == Type::float64 ? run_as<double> : run_as<float>)(job, kernels, threads);
    }
}

} // namespace keyreduce::detail::cpu
