#include "spmm/tensor_product/cpu/steps.hpp"

#include <algorithm>
#include <span>

#include "spmm/tensor_product/arithmetic.hpp"

namespace keyreduce::detail::tensor_product {

PaddedLayout::PaddedLayout(const Table& table, Slot end, std::int64_t lanes)
    : blocks_(table.blocks[end]), mul_ir_(table.mul_ir), lanes_(lanes) {
    for (std::int64_t index = 0; index < blocks_.size; ++index) {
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
    for (std::int64_t index = 0; index < blocks_.size; ++index) {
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
Steps<T>::Steps(const Table& table, Slot own, std::int64_t lanes) : own_layout_(table, own, lanes) {
    const Slot other = opposite(own);
    const PaddedLayout other_layout(table, other, lanes);
    links_.reserve(table.coefficients.size);
    for (std::int64_t index = 0; index < table.blocks[edge].size; ++index) {
        panels_.push_back({table.blocks[edge][index], {}});
        most_attributes_ = std::max(most_attributes_, panels_.back().attributes.components);
    }
    for (const Path& path : std::span(table.paths.data, table.paths.size)) {
        const std::int64_t padded = own_layout_.padded_channels(path.block[own]);
        if (padded == 0) {
            continue;
        }
        most_channels_ = std::max(most_channels_, padded);
        Panel<T>& panel = panels_[path.block[edge]];
        panel.paths.push_back({path.weight_start, table.block(path, own).channels, {}});
        // Each piece starts at a component that has a coefficient, so empty stretches cost nothing.
        std::span rest(table.coefficients.data + path.first, path.end - path.first);
        while (!rest.empty()) {
            const std::int64_t first_j = rest.front().component[edge];
            const int piece = piece_size(rest.back().component[edge] + 1 - first_j);
            const auto taken = rest.first(std::ranges::count_if(rest, [&](const Coefficient& one) {
                return one.component[edge] < first_j + piece;
            }));
            rest = rest.subspan(taken.size());
            const auto component_of = [&](const Coefficient& one) { return one.component[other]; };
            const auto [least, greatest] = std::ranges::minmax(taken, {}, component_of);
            const std::int64_t first_m = component_of(least);
            const Step<T> step{.channels = panel.paths.back().channels,
                               .vectors = padded / lanes,
                               .feature_start =
                                   other_layout.start(path.block[other]) + (first_m * padded),
                               .components = component_of(greatest) + 1 - first_m,
                               .attribute_start = panel.attributes.start + first_j,
                               .piece = piece,
                               .links = {links_.data() + links_.size(), std::ssize(taken)}};
            for (const Coefficient& one : taken) {
                links_.push_back(
                    {own_layout_.start(path.block[own]) + (one.component[own] * padded),
                     ((component_of(one) - first_m) * step.vectors * piece) + one.component[edge] -
                         first_j,
                     one.value.as<T>()});
            }
            matrix_size_ = std::max(matrix_size_, step.components * padded * piece);
            panel.paths.back().steps.push_back(step);
        }
    }
}

template void PaddedLayout::pad(const float*, float*) const;
template void PaddedLayout::pad(const double*, double*) const;
template void PaddedLayout::unpad(const float*, float*) const;
template void PaddedLayout::unpad(const double*, double*) const;
template class Steps<float>;
template class Steps<double>;

} // namespace keyreduce::detail::tensor_product
