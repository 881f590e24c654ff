#pragma once

#include <string>
#include <vector>

#include <torch/nn/module.h>

namespace keyreduce {

/// Holds the tensors of a plan, graph or HAG as a module's buffers, so that `to` and `save` reach
/// them.
class Buffers : public torch::nn::Module {
public:
    /// Registers `tensors` as buffers named "0", "1" and so on. The buffers share their memory.
    explicit Buffers(const std::vector<at::Tensor>& tensors) {
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            register_buffer(std::to_string(i), tensors[i]);
        }
    }

    /// Returns the tensors, in the order in which they were given.
    std::vector<at::Tensor> forward() const { return buffers(); }
};

} // namespace keyreduce
