#include <ATen/core/dispatch/Dispatcher.h>
#include <keyreduce/keyreduce.hpp>
#include <torch/csrc/autograd/autograd.h>

#include "tests/api/support.hpp"

namespace keyreduce::testing {

TEST_CASE("by_key sums values and merges gradient rows") {
    const auto result =
        by_key(doubles({1, 2, 4}), longs({7, 0, -1, 0, 7, 1}).view({3, 2}), {0}, "sum",
               {doubles({10, 20, 40})}, {longs({0, 5, 2, 5, 1, 6}).view({3, 2})});
    CHECK(result.values.equal(doubles({2, 5})));
    CHECK(result.keys.equal(longs({-1, 7}).view({2, 1})));
    CHECK(result.gradients.at(0).equal(doubles({40, 30})));
    CHECK(result.gradient_keys.at(0).equal(longs({0, 6, 1, 5}).view({2, 2})));
}

TEST_CASE("a group without rows gets the value asked for") {
    const at::Tensor values = doubles({1, 2, 4});
    CHECK(by_index(values, longs({2, 0, 2}), 3, "sum", -1).equal(doubles({2, -1, 5})));
    CHECK(by_offsets(values, longs({0, 0, 3}), "sum", -1).equal(doubles({-1, 7})));
}

TEST_CASE("second derivatives need no Python") {
    const at::Tensor x = doubles({1, 2, 3}).requires_grad_();
    const at::Tensor energy =
        by_key(x, longs({0, 0, 1}), {0}).values.square().sum().add(x.square().sum());
    const at::Tensor gradient = torch::autograd::grad({energy}, {x}, {}, true, true).at(0);
    CHECK(torch::autograd::grad({gradient.sum()}, {x}).at(0).equal(doubles({6, 6, 4})));
}

TEST_CASE("loading the library registers the operators") {
    const auto* name = GENERATE("reduce::reduce", "reduce_cuda_cpp::reduce_custom_autograd");
    const c10::IValue none;
    std::vector<c10::IValue> stack{doubles({1, 2}), longs({4, 4}), 0, none, none, none, none};
    c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
    CHECK(stack.at(0).toListRef()[0].toListRef()[0].toTensor().equal(doubles({3})));
}

TEST_CASE("bad input throws the c10 error of its kind") {
    const at::Tensor x = doubles({1, 2});
    CHECK(message_of<c10::IndexError>([&] { by_index(x, longs({0, 5}), 2); }) ==
          "keyreduce.by_index: index must lie in [0, 2), got 5 at position 1");
    CHECK(message_of<c10::ValueError>([&] { by_key(x, longs({0}), {0}); }) ==
          "keyreduce.by_key: keys must have 2 rows to match values, got 1");
    CHECK(message_of<c10::TypeError>([&] { by_key({}, longs({0}), {0}); }) ==
          "keyreduce.by_key: values must be a tensor, got None");
}

} // namespace keyreduce::testing
