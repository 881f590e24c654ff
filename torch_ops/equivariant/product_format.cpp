// Builds a tensor product, and reads its stored form.

#include "torch_ops/equivariant/product_format.hpp"

#include <ATen/ops/empty.h>

#include "keyreduce/equivariant.hpp"
#include "torch_ops/equivariant/stored_parts.hpp"

namespace keyreduce::detail {
namespace {

using tensor_product::max_width;
using tensor_product::Slot;

constexpr std::size_t first_width_position = 1;
constexpr std::size_t layout_position = 5;
constexpr std::size_t first_blocks_position = 6;
constexpr std::size_t paths_position = 9;
constexpr std::size_t coefficients_position = 10;

/// Collects the rows of a product, and checks what the user gave.
class ProductBuilder {
public:
    void add_block(Slot slot, equivariant::FeatureBlock block) {
        const auto [channels, components] = block;
        const Argument all = argument_of(slot);
        TORCH_CHECK_VALUE(channels >= 0 && components >= 0, all[blocks_[slot].size()],
                          " must not have a negative size, got ", std::min(channels, components));
        TORCH_CHECK_VALUE(channels <= max_width && components <= max_width &&
                              widths_[slot] + (channels * components) <= max_width,
                          all, " must have at most 2**24 columns in all, got more with block ",
                          blocks_[slot].size());
        blocks_[slot].push_back({widths_[slot], channels, components});
        widths_[slot] += channels * components;
    }

    void add_path(const equivariant::Path& given, const at::Tensor& coefficients) {
        const Argument argument = Argument{product_format.class_name, "paths"}[paths_.size()];
        tensor_product::Path path{{given.node_block, given.edge_block, given.out_block},
                                  widths_[Slot::weight],
                                  std::ssize(coefficients_),
                                  0};
        std::array<std::int64_t, 3> shape{};
        for (const Slot slot : {Slot::source, Slot::edge, Slot::destination}) {
            TORCH_CHECK_INDEX(path.block[slot] >= 0 && path.block[slot] < std::ssize(blocks_[slot]),
                              argument, " must name one of the ", blocks_[slot].size(), " ",
                              argument_of(slot).name, ", got block ", path.block[slot]);
            shape.at(slot) = blocks_[slot][path.block[slot]].components;
        }
        const std::int64_t channels = blocks_[Slot::source][given.node_block].channels;
        const std::int64_t out_channels = blocks_[Slot::destination][given.out_block].channels;
        TORCH_CHECK_VALUE(channels == out_channels, argument,
                          " must join blocks with equal channels, got ", channels,
                          " in node_blocks[", given.node_block, "] and ", out_channels,
                          " in out_blocks[", given.out_block, "]");
        widths_[Slot::weight] += channels;
        TORCH_CHECK_VALUE(widths_[Slot::weight] <= max_width, argument,
                          " must not take the weights past 2**24 columns, got ",
                          widths_[Slot::weight]);
        add_coefficients(coefficients, shape);
        path.end = std::ssize(coefficients_);
        paths_.push_back(path);
    }

    std::vector<at::Tensor> tensors(bool mul_ir, at::Device device) const {
        const at::Tensor like = at::empty({0}, at::TensorOptions(device).dtype(at::kLong));
        std::vector<at::Tensor> result{marker_of(product_format, like)};
        for (const std::int64_t width : widths_) {
            result.push_back(like.new_empty({width, 0}));
        }
        result.push_back(like.new_empty({mul_ir ? 1 : 0, 0}));
        for (const auto& blocks : blocks_) {
            result.push_back(tensor_of(blocks, like));
        }
        result.push_back(tensor_of(paths_, like));
        result.push_back(tensor_of(coefficients_, like));
        return result;
    }

private:
    static Argument argument_of(Slot slot) {
        constexpr std::array names{"node_blocks", "edge_blocks", "out_blocks"};
        return {product_format.class_name, names.at(slot)};
    }

    void add_coefficients(const at::Tensor& given, at::IntArrayRef shape) {
        const Argument argument =
            Argument{product_format.class_name, "coefficients"}[paths_.size()];
        check_rows(given, argument);
        TORCH_CHECK_VALUE(given.sizes() == shape, argument, " must have the shape ", shape,
                          " of its path's components, got ", given.sizes());
        const at::Tensor on_host = coefficients_on_host(given, argument);
        const auto values = on_host.accessor<double, 3>();
        for (std::int64_t j = 0; j < shape[1]; ++j) {
            for (std::int64_t i = 0; i < shape[0]; ++i) {
                for (std::int64_t k = 0; k < shape[2]; ++k) {
                    if (values[i][j][k] != 0) {
                        coefficients_.push_back({{i, j, k}, constant_of(values[i][j][k])});
                    }
                }
            }
        }
    }

    std::vector<tensor_product::FeatureBlock> blocks_[tensor_product::block_slot_count];
    std::int64_t widths_[tensor_product::slot_count] = {};
    std::vector<tensor_product::Path> paths_;
    std::vector<tensor_product::Coefficient> coefficients_;
};

} // namespace

std::array<c10::SymInt, tensor_product::slot_count> product_widths(at::TensorList tensors) {
    const StoredParts stored(tensors, product_format, coefficients_position + 1);
    std::array<c10::SymInt, tensor_product::slot_count> widths;
    for (std::size_t slot = 0; slot < widths.size(); ++slot) {
        widths.at(slot) = stored.size(first_width_position + slot, max_width);
    }
    stored.size(layout_position, 1);
    for (std::size_t position = first_blocks_position; position < paths_position; ++position) {
        stored.rows<tensor_product::FeatureBlock>(position);
    }
    stored.rows<tensor_product::Path>(paths_position);
    stored.rows<tensor_product::Coefficient>(coefficients_position);
    return widths;
}

tensor_product::Coefficients product_coefficients(at::TensorList tensors) {
    tensor_product::Coefficients product;
    for (int slot = 0; slot < tensor_product::slot_count; ++slot) {
        product.width[slot] = tensors[first_width_position + slot].size(0);
    }
    for (int slot = 0; slot < tensor_product::block_slot_count; ++slot) {
        product.blocks[slot] =
            list_of<tensor_product::FeatureBlock>(tensors[first_blocks_position + slot]);
    }
    product.paths = list_of<tensor_product::Path>(tensors[paths_position]);
    product.coefficients = list_of<tensor_product::Coefficient>(tensors[coefficients_position]);
    product.mul_ir = tensors[layout_position].size(0) == 1;
    return product;
}

} // namespace keyreduce::detail

namespace keyreduce::equivariant {

TensorProduct::TensorProduct(const std::vector<FeatureBlock>& node_blocks,
                             at::IntArrayRef edge_blocks,
                             const std::vector<FeatureBlock>& out_blocks,
                             const std::vector<Path>& paths, at::TensorList coefficients,
                             std::string_view layout) {
    using detail::tensor_product::Slot;
    constexpr std::string_view self = detail::product_format.class_name;
    constexpr std::array<std::string_view, 2> layouts{"mul_ir", "ir_mul"};
    const bool mul_ir = detail::choice_of(layout, layouts, {self, "layout"}) == 0;
    TORCH_CHECK_VALUE(coefficients.size() == paths.size(), detail::Argument{self, "coefficients"},
                      " must have one tensor for each of the ", paths.size(), " paths, got ",
                      coefficients.size());
    detail::ProductBuilder builder;
    for (const FeatureBlock block : node_blocks) {
        builder.add_block(Slot::source, block);
    }
    for (const std::int64_t components : edge_blocks) {
        builder.add_block(Slot::edge, {1, components});
    }
    for (const FeatureBlock block : out_blocks) {
        builder.add_block(Slot::destination, block);
    }
    for (std::size_t index = 0; index < paths.size(); ++index) {
        builder.add_path(paths[index], coefficients[index]);
    }
    tensors_ = builder.tensors(mul_ir, paths.empty() ? at::kCPU : coefficients[0].device());
}

TensorProduct TensorProduct::from_tensors(at::TensorList tensors) {
    detail::product_widths(tensors);
    return TensorProduct(tensors.vec());
}

TensorProduct TensorProduct::to(at::Device device, bool non_blocking) const {
    return TensorProduct(detail::moved_to(tensors_, device, non_blocking));
}

} // namespace keyreduce::equivariant
