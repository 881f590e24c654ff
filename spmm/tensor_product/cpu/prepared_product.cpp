#include "spmm/tensor_product/cpu/prepared_product.hpp"

#include <algorithm>
#include <span>
#include <stdexcept>

#include "spmm/tensor_product/arithmetic.hpp"

namespace keyreduce::detail::tensor_product {
namespace {

Coefficients validated(const Coefficients& product) {
    if (!is_valid(product)) {
        throw std::invalid_argument("keyreduce.equivariant.TensorProduct: the product is damaged: "
                                    "its blocks, paths and coefficients do not fit together");
    }
    return product;
}

/// Returns all numbers that a prepared product depends on.
std::vector<std::int64_t> contents_of(const Coefficients& product, std::int64_t lanes) {
    std::vector<std::int64_t> words(product.width, product.width + slot_count);
    words.push_back(lanes);
    words.push_back(product.mul_ir ? 1 : 0);
    const auto append = [&]<class Row>(const List<Row>& list) {
        const auto* const first = reinterpret_cast<const std::int64_t*>(list.data);
        words.push_back(list.size);
        words.insert(words.end(), first, first + (list.size * (sizeof(Row) / sizeof(*first))));
    };
    std::ranges::for_each(product.blocks, append);
    append(product.paths);
    append(product.coefficients);
    return words;
}

std::vector<FeatureBlock> blocks_of(const Coefficients& product, Slot slot) {
    if (slot != weight) {
        return {product.blocks[slot].data, product.blocks[slot].data + product.blocks[slot].size};
    }
    std::vector<FeatureBlock> blocks;
    for (const Path& path : std::span(product.paths.data, product.paths.size)) {
        blocks.push_back({path.weight_start, product.block(path, source).channels, 1});
    }
    return blocks;
}

/// Sorts `coefficients` by their component in `slot`, and calls `visit(first, size, taken)` for
/// each piece of that block. A piece starts at a component that has a coefficient, so empty
/// stretches cost nothing.
template <class Visit>
void each_piece(std::span<Coefficient> coefficients, Slot slot, Visit visit) {
    const auto component_of = [&](const Coefficient& one) { return one.component[slot]; };
    std::ranges::stable_sort(coefficients, {}, component_of);
    while (!coefficients.empty()) {
        const std::int64_t first = component_of(coefficients.front());
        const int size = piece_size(component_of(coefficients.back()) + 1 - first);
        const auto end = std::ranges::lower_bound(coefficients, first + size, {}, component_of);
        visit(first, size, std::span(coefficients.begin(), end));
        coefficients = {end, coefficients.end()};
    }
}

} // namespace

PaddedLayout::PaddedLayout(const Coefficients& product, Slot slot, std::int64_t lanes)
    : blocks_(blocks_of(product, slot)), mul_ir_(product.mul_ir), lanes_(lanes) {
    for (std::int64_t index = 0; index < std::ssize(blocks_); ++index) {
        const FeatureBlock& block = blocks_[index];
        starts_.push_back(width() + (padded_channels(index) * block.components));
        is_identity_ =
            is_identity_ && block.channels % lanes == 0 && (!mul_ir_ || block.components <= 1);
    }
}

std::int64_t PaddedLayout::padded_channels(std::int64_t block) const {
    return ceil_div(blocks_[block].channels, lanes_) * lanes_;
}

template <class Copy> void PaddedLayout::each_element(Copy copy) const {
    for (std::int64_t index = 0; index < std::ssize(blocks_); ++index) {
        const auto [start, channels, components] = blocks_[index];
        const std::int64_t stride = padded_channels(index);
        const std::int64_t padded = starts_[index];
        if (!mul_ir_ || components == 1) {
            for (std::int64_t m = 0; m < components; ++m) {
                for (std::int64_t u = 0; u < channels; ++u) {
                    copy(start + (m * channels) + u, padded + (m * stride) + u);
                }
            }
            continue;
        }
        for (std::int64_t first = 0; first < components; first += piece_size(components - first)) {
            with_piece(piece_size(components - first), [&](auto piece) {
                for (std::int64_t u = 0; u < channels; ++u) {
                    unrolled<piece>([&](auto m) {
                        copy(start + (u * components) + first + m,
                             padded + ((first + m) * stride) + u);
                    });
                }
            });
        }
    }
}

template <class T> void PaddedLayout::pad(const T* __restrict row, T* __restrict padded) const {
    std::fill_n(padded, width(), T{0});
    each_element([=](std::int64_t from, std::int64_t to) { padded[to] = row[from]; });
}

template <class T> void PaddedLayout::unpad(const T* __restrict padded, T* __restrict row) const {
    each_element([=](std::int64_t to, std::int64_t from) { row[to] = padded[from]; });
}

template <class T>
SlicedPaths<T>::SlicedPaths(const Coefficients& product, Slot own, std::int64_t lanes)
    : own_layout_(product, own, lanes), weight_layout_(product, weight, lanes) {
    const Slot other = opposite(own);
    const PaddedLayout other_layout(product, other, lanes);
    nonzeros_.reserve(product.coefficients.size);
    for (std::int64_t index = 0; index < product.blocks[edge].size; ++index) {
        edge_blocks_.push_back({product.blocks[edge][index], {}});
        most_attributes_ = std::max(most_attributes_, edge_blocks_.back().attributes.components);
    }
    for (const Path& path : std::span(product.paths.data, product.paths.size)) {
        const std::int64_t padded = own_layout_.padded_channels(path.block[own]);
        if (padded == 0) {
            continue;
        }
        most_channels_ = std::max(most_channels_, padded);
        PathsOfEdgeBlock<T>& block = edge_blocks_[path.block[edge]];
        block.paths.push_back({path.weight_start,
                               weight_layout_.start(&path - product.paths.data),
                               product.block(path, own).channels,
                               {}});
        std::vector<Coefficient> all(product.coefficients.data + path.first,
                                     product.coefficients.data + path.end);
        each_piece(all, edge, [&](std::int64_t first_j, int piece, std::span<Coefficient> some) {
            each_piece(
                some, other, [&](std::int64_t first_m, int rows, std::span<Coefficient> taken) {
                    PathSlice<T> slice{
                        .channels = block.paths.back().channels,
                        .vectors = padded / lanes,
                        .feature_start = other_layout.start(path.block[other]) + (first_m * padded),
                        .components = rows,
                        .attribute_start = block.attributes.start + first_j,
                        .piece = piece,
                        .nonzeros = {nonzeros_.data() + nonzeros_.size(), std::ssize(taken)},
                        .is_diagonal = piece > 1 && rows == piece};
                    for (const Coefficient& one : taken) {
                        const std::int64_t m = one.component[other] - first_m;
                        const std::int64_t j = one.component[edge] - first_j;
                        nonzeros_.push_back(
                            {own_layout_.start(path.block[own]) + (one.component[own] * padded),
                             (m * piece) + j, one.value.as<T>()});
                        slice.is_diagonal = slice.is_diagonal && m == j;
                    }
                    matrix_size_ = std::max(matrix_size_, rows * padded * piece);
                    block.paths.back().slices.push_back(slice);
                });
        });
    }
}

template <class T>
PreparedProduct<T>::PreparedProduct(const Coefficients& product, std::int64_t lanes)
    : into_sources_(validated(product), source, lanes),
      into_destinations_(product, destination, lanes) {}

template <class T>
std::shared_ptr<const PreparedProduct<T>> PreparedProduct<T>::cached(const Coefficients& product,
                                                                     std::int64_t lanes) {
    struct Entry {
        std::vector<std::int64_t> contents;
        std::shared_ptr<const PreparedProduct> prepared;
    };
    // The layers of a model have only a few distinct products. The latest one comes first.
    constexpr std::size_t most_entries = 8;
    thread_local std::vector<Entry> recent;
    std::vector<std::int64_t> contents = contents_of(product, lanes);
    auto found = std::ranges::find(recent, contents, &Entry::contents);
    if (found == recent.end()) {
        auto prepared = std::make_shared<const PreparedProduct>(product, lanes);
        recent.resize(std::min(recent.size(), most_entries - 1));
        found = recent.insert(recent.end(), Entry{std::move(contents), std::move(prepared)});
    }
    std::rotate(recent.begin(), found, found + 1);
    return recent.front().prepared;
}

template void PaddedLayout::pad(const float*, float*) const;
template void PaddedLayout::pad(const double*, double*) const;
template void PaddedLayout::unpad(const float*, float*) const;
template void PaddedLayout::unpad(const double*, double*) const;
template class SlicedPaths<float>;
template class SlicedPaths<double>;
template class PreparedProduct<float>;
template class PreparedProduct<double>;

} // namespace keyreduce::detail::tensor_product
