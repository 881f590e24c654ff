#include "spmm/tensor_product/cpu/radial_product.hpp"

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <type_traits>

#include "spmm/tensor_product/arithmetic.hpp"

namespace keyreduce::detail::cpu {
KEYREDUCE_DECLARE_PER_ISA(extern const tensor_product::RadialLoopsByType radial_loops)
} // namespace keyreduce::detail::cpu

namespace keyreduce::detail::tensor_product {
namespace {

template <class T> const RadialLoops<T>& radial_loops_of(const cpu::Kernels& kernels) {
    const RadialLoopsByType& loops = KEYREDUCE_OF_ISA(kernels, radial_loops);
    if constexpr (std::is_same_v<T, float>) {
        return loops.float32;
    } else {
        return loops.float64;
    }
}

/// A path, with the places of its weights and of its edge block's gradient.
template <class T> struct PlacedPath {
    RadialPath<T> path;
    std::int64_t weight_start;
    std::int64_t gradient_start;

    /// Paths with equal keys form a group. Those of one source block follow one another, so that
    /// its features and their gradient stay in the cache.
    auto key() const {
        return std::tuple(path.slice.feature_start, path.slice.components, path.slice.channels,
                          gradient_start, path.slice.is_diagonal);
    }
};

template <class T> std::vector<PlacedPath<T>> placed_paths(const SlicedPaths<T>& paths) {
    std::vector<PlacedPath<T>> placed;
    std::int64_t gradient_start = 0;
    for (const auto& [attributes, own] : paths.edge_blocks()) {
        for (const PreparedPath<T>& path : own) {
            for (const PathSlice<T>& slice : path.slices) {
                if (slice.piece != attributes.components || slice.channels % line_size<T> != 0) {
                    throw std::invalid_argument("a path does not couple irreducible blocks");
                }
                placed.push_back({{slice, {}}, path.weight_start, gradient_start});
            }
        }
        gradient_start += gradient_size(attributes.components);
    }
    std::ranges::sort(placed, {}, [](const PlacedPath<T>& one) {
        return std::pair(one.key(), one.weight_start);
    });
    return placed;
}

} // namespace

template <class T>
RadialProduct<T>::RadialProduct(const Coefficients& product, std::int64_t first_line,
                                const cpu::Kernels& kernels)
    : loops_(radial_loops_of<T>(kernels)), product_(product, loops_.lanes) {
    constexpr std::int64_t line = line_size<T>;
    const std::vector<PlacedPath<T>> placed = placed_paths(product_.into(destination));
    paths_.reserve(placed.size());
    for (std::size_t index = 0; index < placed.size(); ++index) {
        RadialPath<T>& path = paths_.emplace_back(placed[index].path);
        path.first_line = first_line + std::ssize(weight_of_line_);
        for (std::int64_t channel = 0; channel < path.slice.channels; channel += line) {
            weight_of_line_.push_back(placed[index].weight_start + channel);
        }
        if (index == 0 || placed[index].key() != placed[index - 1].key()) {
            groups_.push_back({{&path, 0}, placed[index].gradient_start});
        }
        const std::int64_t count = ++groups_.back().paths.size;
        matrices_size_ = std::max(matrices_size_, count * path.slice.channels *
                                                      path.slice.components * path.slice.piece);
    }
}

template <class T>
void RadialProduct<T>::sum(const RadialRange<T>& range, Strided<T> messages,
                           Buffer<T>& scratch) const {
    std::int64_t most_edges = 0;
    for (std::int64_t node = 0; node < range.nodes; ++node) {
        most_edges =
            std::max<std::int64_t>(most_edges, range.offsets[node + 1] - range.offsets[node]);
    }
    T* const matrix = scratch.reserve(matrices_size_ + (most_edges * loops_.lanes));
    for (const RadialPath<T>& path : paths_) {
        loops_.sum(path, range, messages, matrix, matrix + matrices_size_);
    }
}

template <class T>
void RadialProduct<T>::differentiate(const RadialRange<T>& range,
                                     const RadialGradients<T>& gradients,
                                     Buffer<T>& scratch) const {
    // Without edges, the array of their gradients may be null.
    if (range.offsets[range.nodes] == range.offsets[0]) {
        return;
    }
    T* const matrices = scratch.reserve(matrices_size_);
    for (const Group& group : groups_) {
        RadialGradients<T> own = gradients;
        own.edges.data += group.gradient_start;
        loops_.differentiate(group.paths, range, own, matrices);
    }
}

template class RadialProduct<float>;
template class RadialProduct<double>;

} // namespace keyreduce::detail::tensor_product
