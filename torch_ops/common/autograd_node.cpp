#include "torch_ops/common/autograd_node.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

namespace keyreduce::detail::autograd {
namespace {

namespace compiled = torch::dynamo::autograd;

/// Copies ids that were made in inference mode, so that such a plan or graph can serve training.
at::Tensor savable(const at::Tensor& tensor) {
    const bool copy = tensor.defined() && tensor.is_inference() && !tensor.is_floating_point();
    return copy ? tensor.clone() : tensor;
}

Tensors run_formula(Backward backward, at::TensorList grads, const Tensors& saved,
                    const std::vector<bool>& needed, const Context& context) {
    if (std::ranges::none_of(grads, [](const at::Tensor& grad) { return grad.defined(); })) {
        return Tensors(needed.size());
    }
    return backward({grads.front(), grads, saved, needed, context});
}

class Node final : public torch::autograd::Node {
public:
    Node(const char* name, Backward backward, Context context)
        : name_(name), backward_(backward), context_(std::move(context)) {
        versions_.reserve(context_.stored.size());
        for (at::Tensor& tensor : context_.stored) {
            tensor = savable(tensor);
            versions_.push_back(tensor._version());
        }
    }

    /// Saves tensors for the backward pass. The `outputs` must have this node as their history.
    void save(at::TensorList tensors, at::TensorList outputs) {
        for (const at::Tensor& tensor : tensors) {
            const bool is_output = tensor.defined() && std::ranges::any_of(outputs, [&](auto& one) {
                                       return one.is_same(tensor);
                                   });
            saved_.emplace_back(savable(tensor), is_output);
        }
    }

    std::string name() const override { return name_; }

    void release_variables() override {
        const std::scoped_lock lock(mutex_);
        for (auto& variable : saved_) {
            variable.reset_data();
        }
        context_.stored.clear();
    }

    /// Gives compiled autograd this node's share of the cache key, and its tensors and sizes.
    void compiled_args(compiled::CompiledNodeArgs& args) const override {
        check_stored();
        args.collect(static_cast<std::uint64_t>(reinterpret_cast<std::uintptr_t>(backward_)));
        // This only offers the node to a saved output. Other tensors keep their own history.
        args.collect(saved_, /*is_output=*/true);
        args.collect(context_.stored);
        args.collect(context_.words);
        args.collect(context_.numbers);
        args.collect(context_.sizes);
        for (const bool wanted : needed()) {
            args.collect(wanted);
        }
    }

    /// Adds a call of the formula to the graph that compiled autograd is building. The tensors and
    /// sizes are arguments of that call. The rest is in the cache key, so the call can hold it.
    Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) override {
        swap.before(saved_);
        swap.before(context_.stored);
        swap.before(context_.sizes);
        Tensors tensors = grads;
        for (const Tensors& more : {unpacked(), context_.stored}) {
            tensors.insert(tensors.end(), more.begin(), more.end());
        }
        const auto formula = [backward = backward_, outputs = grads.size(), saved = saved_.size(),
                              needed = needed(), words = context_.words,
                              numbers = context_.numbers](const Tensors& given,
                                                          const std::vector<c10::IValue>& sizes) {
            const at::TensorList all = given;
            Context context{all.slice(outputs + saved).vec(), words, numbers};
            for (const c10::IValue& size : sizes) {
                context.sizes.push_back(size.toSymInt());
            }
            return run_formula(backward, all.slice(0, outputs), all.slice(outputs, saved).vec(),
                               needed, context);
        };
        const std::vector<c10::IValue> sizes(context_.sizes.begin(), context_.sizes.end());
        const auto& compiler = compiled::getPyCompilerInterface();
        const std::string function =
            compiler->bind_function(swap.get_py_compiler(), name_, formula,
                                    std::vector<at::TypePtr>(sizes.size(), at::SymIntType::get()),
                                    /*is_custom_function=*/true, /*is_traceable=*/true);
        using Metadata = std::vector<std::optional<torch::autograd::InputMetadata>>;
        Tensors result = compiler->call_function(
            swap.get_py_compiler(), "apply_functional", function, tensors, sizes,
            compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
        swap.after(saved_);
        swap.after(context_.stored);
        swap.after(context_.sizes);
        return result;
    }

protected:
    Tensors apply(Tensors&& grads) override {
        const std::scoped_lock lock(mutex_);
        check_stored();
        return run_formula(backward_, grads, unpacked(), needed(), context_);
    }

private:
    Tensors unpacked() {
        Tensors saved;
        for (const auto& variable : saved_) {
            saved.push_back(variable.unpack(getptr()));
        }
        return saved;
    }

    std::vector<bool> needed() const {
        std::vector<bool> result;
        for (std::size_t input = 0; input < num_outputs(); ++input) {
            result.push_back(task_should_compute_output(input));
        }
        return result;
    }

    /// Makes the checks for the stored tensors that torch makes when it unpacks a saved one.
    void check_stored() const {
        TORCH_CHECK(context_.stored.size() == versions_.size(),
                    torch::autograd::ERR_BACKWARD_TWICE);
        for (std::size_t i = 0; i < versions_.size(); ++i) {
            TORCH_CHECK(context_.stored[i]._version() == versions_[i], "keyreduce: a tensor of ids",
                        " that ", name_, " needs has been modified by an inplace operation");
        }
    }

    const char* name_;
    Backward backward_;
    Context context_;
    std::vector<torch::autograd::SavedVariable> saved_;
    /// The version of each stored tensor at the time of the forward pass.
    std::vector<std::int64_t> versions_;
};

/// Creates a node. Older versions of torch own nodes through `shared_ptr`, and newer ones through
/// `intrusive_ptr`.
template <class Made, class... Args> auto make_node(Args&&... args) {
    if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Made>) {
        return c10::make_intrusive<Made>(std::forward<Args>(args)...);
    } else {
        // `deleteNode` is found by argument-dependent lookup. It frees a long chain of nodes
        // without recursion.
        return std::shared_ptr<Made>(new Made(std::forward<Args>(args)...),
                                     [](Made* node) { deleteNode(node); });
    }
}

} // namespace

bool requires_grad(at::TensorList inputs) { return torch::autograd::compute_requires_grad(inputs); }

bool is_differentiated(at::TensorList inputs) {
    return requires_grad(inputs) || std::ranges::any_of(inputs, [](const at::Tensor& input) {
               return tangent_of(input).defined();
           });
}

void record(const char* name, at::TensorList outputs, at::TensorList inputs, at::TensorList saved,
            Backward backward, Context context) {
    if (!requires_grad(inputs)) {
        return;
    }
    const auto node = make_node<Node>(name, backward, std::move(context));
    node->set_next_edges(torch::autograd::collect_next_edges(inputs));
    for (const at::Tensor& output : outputs) {
        const bool differentiable =
            output.defined() && (output.is_floating_point() || output.is_complex());
        torch::autograd::set_history(differentiable ? output : at::Tensor(), node);
    }
    node->save(saved, outputs);
}

} // namespace keyreduce::detail::autograd
