// Offsets, an index and the row index of a gradient must be refused exactly if they are invalid.

#include <keyreduce/keyreduce.hpp>

#include "tests/fuzz/tensors.hpp"

namespace keyreduce::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    Bytes bytes(data, size);
    const std::int64_t rows = bytes.below(20);
    const std::int64_t groups = bytes.below(8);
    const at::Tensor values = numbers(rows, some_width(bytes));

    Integers offsets = bytes.offsets(groups, rows);
    const auto segments =
        unless_refused([&] { return by_offsets(values, tensor_of(offsets, bytes)); });
    require(segments.has_value() == divides(offsets, rows), "just bad offsets are refused");
    require(!segments || segments->equal(scattered(values, expanded(offsets), groups)),
            "by_offsets sums");

    Integers index = bytes.ids(rows, groups);
    const at::Tensor keys = tensor_of(index, bytes);
    const auto sums = unless_refused([&] { return by_index(values, keys, groups); });
    require(sums.has_value() == all_below(index, groups), "just a bad index is refused");
    require(!sums || sums->equal(scattered(values, index, groups)), "by_index sums");

    Integers value_rows = bytes.ids(bytes.below(12), rows);
    const at::Tensor gradient = numbers(std::ssize(value_rows), values.size(1));
    const std::string_view op = bytes.flag() ? "std" : graph_op(bytes);
    const auto block = unless_refused(
        [&] { return by_key(values, keys, {0}, op, {gradient}, {tensor_of(value_rows, bytes)}); });
    require(block.has_value() == all_below(value_rows, rows), "just a bad row index is refused");
    require(!block || op != "sum" || block->gradients[0].sum(0).equal(gradient.sum(0)),
            "no gradient row is lost");
    return 0;
}

} // namespace keyreduce::fuzz
