#include <sstream>

#include <keyreduce/keyreduce.hpp>

#include "tests/api/support.hpp"

namespace keyreduce::testing {

TEST_CASE("a block reduces by name, with the op's own derivative") {
    const Block block(doubles({1, 3}), longs({7, 0, 7, 1}).view({2, 2}), {"system", "atom"},
                      {{"positions", Gradient(doubles({1}), longs({0}))}});
    const Block sigma = block.reduce_by("system", "std");
    CHECK(sigma.values().equal(doubles({1})));
    CHECK(sigma.names() == std::vector<std::string>{"system"});
    CHECK(sigma.gradients().at("positions").values().equal(doubles({-0.5})));
    CHECK(block.reduce_by({"atom", "system"}).keys().equal(longs({0, 7, 1, 7}).view({2, 2})));
    CHECK(block.to({}, at::kFloat).gradients().at("positions").values().dtype() == at::kFloat);

    std::ostringstream text;
    text << sigma;
    CHECK(text.str().starts_with("Block: values [1] float64 on cpu\n  system\n       7"));
    CHECK(message_of<c10::ValueError>([&] { block.reduce_by("centre"); }) ==
          "keyreduce.Block.reduce_by: names must be among 'system', 'atom', got 'centre'");
}

} // namespace keyreduce::testing
