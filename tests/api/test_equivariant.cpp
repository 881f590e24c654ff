#include <keyreduce/keyreduce.hpp>

#include "tests/api/support.hpp"

namespace keyreduce::testing {

TEST_CASE("the convolution and its gradients work without Python") {
    using equivariant::TensorProduct;
    // This is 2x1o times a scalar, on two edges from node 0 to node 0.
    const at::Tensor identity = doubles({1, 0, 0, 0, 1, 0, 0, 0, 1}).view({3, 1, 3});
    const auto product_in = [&](std::string_view layout) {
        const TensorProduct product({{2, 3}}, {1}, {{2, 3}}, {{0, 0, 0}}, {identity}, layout);
        return TensorProduct::from_tensors(product.to(at::kCPU).tensors());
    };
    const SparseGraph graph({1, 1}, longs({0, 0}), longs({0, 0}));
    const at::Tensor x = doubles({1, 2, 3, 4, 5, 6}).view({1, 6});
    const at::Tensor y = doubles({1, 0}).view({2, 1});
    const at::Tensor w = doubles({1, 10, 7, 7}).view({2, 2}).requires_grad_();

    const at::Tensor out = convolve(graph, product_in("mul_ir"), x, y, w);
    CHECK(out.flatten().equal(doubles({1, 2, 3, 40, 50, 60})));
    out.sum().backward();
    CHECK(w.grad().flatten().equal(doubles({6, 15, 0, 0})));
    CHECK(convolve(graph, product_in("ir_mul"), x, y, w)
              .flatten()
              .equal(doubles({1, 20, 3, 40, 5, 60})));
    CHECK(message_of<c10::ValueError>([&] {
              convolve(graph, product_in("mul_ir"), x, w, w);
          }).starts_with("keyreduce.equivariant.convolve: edge_attributes"));
}

TEST_CASE("the contraction and its gradients work without Python") {
    using equivariant::Polynomial;
    // out = w₀ x + w₁ x², with the weights of species 1.
    const at::Tensor one = doubles({1});
    const Polynomial polynomial({one.view({1, 1, 1}), one.view({1, 1, 1, 1})});
    const at::Tensor x = doubles({3}).view({1, 1, 1}).requires_grad_();
    const at::Tensor out = contract(Polynomial::from_tensors(polynomial.tensors()), x,
                                    doubles({0, 0, 2, 10}).view({2, 2, 1}), longs({1}));
    CHECK(out.item<double>() == 96);
    out.sum().backward();
    CHECK(x.grad().item<double>() == 62);
}

} // namespace keyreduce::testing
