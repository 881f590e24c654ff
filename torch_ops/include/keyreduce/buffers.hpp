#pragma once

#include <string>
#include <vector>

#include <torch/nn/module.h>

namespace keyreduce {

/// Holds the tensors of a plan, graph or HAG as a module's buffers, so that `to` and `save` reach
/// them.
class Buffers : public torch::nn::Module {
public:
    /// Shares them, under the names "0", "1" and so on.
    explicit Buffers(const std::vector<at::Tensor>& tensors) {
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            register_buffer(std::to_string(i), tensors[i]);
        }
    }

    /// The tensors, in the order given.
    std::vector<at::Tensor> forward() const { return buffers(); }
};

} // namespace keyreduce
