#pragma once

// The one place that uses torch's internal autograd interface. A C++ `autograd::Function` would be
// public, but supports neither forward mode nor `torch.func`.

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

namespace keyreduce::detail::autograd {

using Tensors = std::vector<at::Tensor>;

/// What a backward formula is given.
struct BackwardCall {
    const at::Tensor& grad;
    const Tensors& saved;
    /// Per input: whether anyone is waiting for its gradient.
    const std::vector<bool>& needed;
};

/// Returns one gradient per input; one that is not needed may be undefined.
using Backward = std::function<Tensors(const BackwardCall&)>;

class Node final : public torch::autograd::Node {
public:
    Node(const char* name, at::TensorList saved, Backward backward)
        : name_(name), backward_(std::move(backward)) {
        for (const at::Tensor& tensor : saved) {
            // A plan that was built in inference mode can still serve training.
            const bool copy =
                tensor.defined() && tensor.is_inference() && !tensor.is_floating_point();
            saved_.emplace_back(copy ? tensor.clone() : tensor, /*is_output=*/false);
        }
    }

    std::string name() const override { return name_; }

    void release_variables() override {
        const std::scoped_lock lock(mutex_);
        for (auto& variable : saved_) {
            variable.reset_data();
        }
    }

protected:
    Tensors apply(Tensors&& grads) override {
        const std::scoped_lock lock(mutex_);
        if (!grads.front().defined()) {
            return Tensors(num_outputs());
        }
        Tensors saved;
        for (const auto& variable : saved_) {
            saved.push_back(variable.unpack());
        }
        std::vector<bool> needed;
        for (std::size_t input = 0; input < num_outputs(); ++input) {
            needed.push_back(task_should_compute_output(input));
        }
        return backward_({grads.front(), saved, needed});
    }

private:
    const char* name_;
    Backward backward_;
    std::vector<torch::autograd::SavedVariable> saved_;
};

/// Older versions of torch own nodes through `shared_ptr`, newer ones through `intrusive_ptr`.
template <class Made, class... Args> auto make_node(Args&&... args) {
    if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Made>) {
        return c10::make_intrusive<Made>(std::forward<Args>(args)...);
    } else {
        // This deleter, found through its argument, frees long chains without recursion.
        return std::shared_ptr<Made>(new Made(std::forward<Args>(args)...),
                                     [](Made* node) { deleteNode(node); });
    }
}

inline bool requires_grad(at::TensorList inputs) {
    return torch::autograd::compute_requires_grad(inputs);
}

/// Makes `output` differentiable in reverse mode, if any of `inputs` requires a gradient.
inline void record(const char* name, const at::Tensor& output, at::TensorList inputs,
                   at::TensorList saved, Backward backward) {
    if (requires_grad(inputs)) {
        const auto node = make_node<Node>(name, saved, std::move(backward));
        node->set_next_edges(torch::autograd::collect_next_edges(inputs));
        torch::autograd::set_history(output, node);
    }
}

/// The forward-mode tangent of `tensor`, undefined if it has none.
inline at::Tensor tangent_of(const at::Tensor& tensor) { return tensor._fw_grad(/*level=*/0); }

/// `tensor` without its tangent, for use in the formula of another.
inline at::Tensor primal_of(const at::Tensor& tensor) {
    return tangent_of(tensor).defined() ? tensor._fw_primal(/*level=*/0) : tensor;
}

inline void set_tangent(const at::Tensor& output, const at::Tensor& tangent) {
    output._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/false);
}

/// Runs `body` with autograd's dispatch keys passed over.
template <class Body> auto below_autograd(Body body) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return body();
}

} // namespace keyreduce::detail::autograd
