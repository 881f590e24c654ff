// `Block` and `Gradient` as operators, for Python and TorchScript. A block is passed as its parts.

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "keyreduce/block.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/registration.hpp"

namespace keyreduce::detail {
namespace {

using Tensors = std::vector<at::Tensor>;
using Names = std::vector<std::string>;

/// Builds a `Block` from its parts. `values` and `keys` hold the block's own tensors first, and
/// then those of each gradient block. `columns` may hold the names of each gradient block's key
/// columns.
Block block_of(at::TensorList values, at::TensorList keys, const Names& names,
               const Names& gradient_names, const std::vector<Names>& columns = {}) {
    TORCH_CHECK_VALUE(values.size() == gradient_names.size() + 1 && keys.size() == values.size(),
                      "keyreduce.Block: each gradient must have values, keys and a name");
    Block::Gradients gradients;
    for (std::size_t i = 0; i < gradient_names.size(); ++i) {
        const bool named = i < columns.size() && !columns[i].empty();
        gradients.emplace(
            gradient_names[i],
            Gradient(values[i + 1], keys[i + 1], named ? std::optional(columns[i]) : std::nullopt));
    }
    return {values[0], keys[0], names, gradients};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    // `_gradient` and `_block` check their arguments, and return the keys as a table.
    define_composite(
        library, "_gradient(Tensor values, Tensor keys, str[]? names) -> Tensor",
        [](const at::Tensor& values, const at::Tensor& keys, const std::optional<Names>& names) {
            return at::Tensor(Gradient(values, keys, names).keys());
        });
    define_composite(
        library,
        "_block(Tensor[] values, Tensor[] keys, str[] names, str[] gradient_names) -> Tensor",
        [](at::TensorList values, at::TensorList keys, const Names& names,
           const Names& gradient_names) {
            return at::Tensor(block_of(values, keys, names, gradient_names).keys());
        });
    // `torch.jit.trace` cannot record a list of strings, so it records the calls inside these two
    // operators instead.
    for (const char* name : {"_gradient", "_block"}) {
        library.impl(
            name, torch::dispatch(c10::DispatchKey::Tracer, torch::CppFunction::makeFallthrough()));
    }
    define_composite(
        library,
        "_block_reduce(Tensor[] values, Tensor[] keys, str[] names, str[] gradient_names,"
        " str[] kept, str op) -> (Tensor[], Tensor[])",
        [](at::TensorList values, at::TensorList keys, const Names& names,
           const Names& gradient_names, const Names& kept, std::string_view op) {
            const Block block = block_of(values, keys, names, gradient_names).reduce_by(kept, op);
            std::tuple result(Tensors{block.values()}, Tensors{block.keys()});
            for (const std::string& name : gradient_names) {
                std::get<0>(result).push_back(block.gradients().at(name).values());
                std::get<1>(result).push_back(block.gradients().at(name).keys());
            }
            return result;
        });
    define_composite(
        library, "_gradient_text(Tensor values, Tensor keys, str[]? names) -> str",
        [](const at::Tensor& values, const at::Tensor& keys, const std::optional<Names>& names) {
            return c10::str(Gradient(values, keys, names));
        });
    define_composite(
        library,
        "_block_text(Tensor[] values, Tensor[] keys, str[] names, str[] gradient_names,"
        " str[][] columns) -> str",
        [](at::TensorList values, at::TensorList keys, const Names& names,
           const Names& gradient_names, const std::vector<Names>& columns) {
            return c10::str(block_of(values, keys, names, gradient_names, columns));
        });
}

} // namespace keyreduce::detail
