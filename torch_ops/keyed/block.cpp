#include "keyreduce/block.hpp"

#include <algorithm>
#include <utility>

#include "torch_ops/common/checks.hpp"
#include "torch_ops/keyed/keyed.hpp"

namespace keyreduce {
namespace {

using detail::Argument;
using Names = std::vector<std::string>;

std::string quoted(const Names& names) {
    return names.empty() ? "none" : c10::str("'", c10::Join("', '", names), "'");
}

void check_distinct(const Names& names, const Argument& argument) {
    for (const std::string& name : names) {
        TORCH_CHECK_VALUE(std::ranges::count(names, name) == 1, argument,
                          " must not repeat a name, got '", name, "' twice");
    }
}

/// Checks `values`, `keys` and the optional `names` against each other, and returns the keys as a
/// table.
at::Tensor checked_table(std::string_view owner, const at::Tensor& values, const at::Tensor& keys,
                         const Names* names) {
    detail::check_values(values, {owner, "values"});
    at::Tensor table = detail::as_key_table(keys, {owner, "keys"});
    detail::check_keys_of({table, {owner, "keys"}}, {values, {owner, "values"}});
    if (names != nullptr) {
        TORCH_CHECK_VALUE(detail::same_size(table.sym_size(1), std::ssize(*names)),
                          Argument{owner, "names"}, " must have one name for each of the ",
                          table.sym_size(1), " key columns, got ", quoted(*names));
        check_distinct(*names, {owner, "names"});
    }
    return table;
}

/// Returns the name that errors give to a gradient block, or to a `part` of it.
std::string gradient_label(const std::string& name, std::string_view part = "") {
    return ("gradients['" + name + "']").append(part);
}

at::Tensor moved(const at::Tensor& tensor, std::optional<at::Device> device,
                 std::optional<at::ScalarType> dtype, bool non_blocking) {
    return tensor.to(device.value_or(tensor.device()), dtype.value_or(tensor.scalar_type()),
                     non_blocking);
}

} // namespace

Gradient::Gradient(at::Tensor values, const at::Tensor& keys, std::optional<Names> names)
    : values_(std::move(values)),
      keys_(checked_table("Gradient", values_, keys, names ? &*names : nullptr)),
      names_(std::move(names)) {
    TORCH_CHECK_VALUE(keys_.sym_size(1) >= 1, Argument{"Gradient", "keys"},
                      " must have the row index as column 0, got a table without columns");
}

Gradient Gradient::to(std::optional<at::Device> device, std::optional<at::ScalarType> dtype,
                      bool non_blocking) const {
    return {moved(values_, device, dtype, non_blocking), moved(keys_, device, {}, non_blocking),
            names_};
}

Block::Block(at::Tensor values, const at::Tensor& keys, Names names, Gradients gradients)
    : values_(std::move(values)), keys_(checked_table("Block", values_, keys, &names)),
      names_(std::move(names)), gradients_(std::move(gradients)) {
    for (const auto& [name, gradient] : gradients_) {
        const std::string label = gradient_label(name);
        detail::check_gradient(gradient.values(), {"Block", label}, values_);
        detail::of_one_type(
            {{values_, {"Block", "values"}}, {gradient.values(), {"Block", label}}});
    }
}

Block Block::reduce_by(const Names& names, std::string_view op) const {
    constexpr std::string_view self = "Block.reduce_by";
    check_distinct(names, {self, "names"});
    std::vector<std::int64_t> columns;
    for (const std::string& name : names) {
        const auto found = std::ranges::find(names_, name);
        TORCH_CHECK_VALUE(found != names_.end(), Argument{self, "names"}, " must be among ",
                          quoted(names_), ", got '", name, "'");
        columns.push_back(found - names_.begin());
    }
    // The arguments below point into these strings, which must not move.
    Names labels;
    labels.reserve(2 * gradients_.size());
    std::vector<detail::Named> blocks;
    std::vector<detail::Named> tables;
    for (const auto& [name, gradient] : gradients_) {
        blocks.push_back({gradient.values(), {self, labels.emplace_back(gradient_label(name))}});
        tables.push_back(
            {gradient.keys(), {self, labels.emplace_back(gradient_label(name, ".keys"))}});
    }
    const KeyedResult result =
        detail::reduce_block({values_, {self, "values"}}, {keys_, {self, "keys"}}, columns,
                             {self, "names"}, op, blocks, tables);
    Gradients reduced;
    for (const auto& [name, gradient] : gradients_) {
        const std::size_t i = reduced.size();
        reduced.emplace(name,
                        Gradient(result.gradients[i], result.gradient_keys[i], gradient.names()));
    }
    return {result.values, result.keys, names, std::move(reduced)};
}

Block Block::to(std::optional<at::Device> device, std::optional<at::ScalarType> dtype,
                bool non_blocking) const {
    Gradients converted;
    for (const auto& [name, gradient] : gradients_) {
        converted.emplace(name, gradient.to(device, dtype, non_blocking));
    }
    return {moved(values_, device, dtype, non_blocking), moved(keys_, device, {}, non_blocking),
            names_, std::move(converted)};
}

} // namespace keyreduce
