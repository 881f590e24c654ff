#pragma once

// How each folder defines its operators. Saved programs name even the private ones, so a released
// schema may gain only arguments with defaults. keyed/stored_schemas.cpp keeps those that have no
// other use left.

#include <algorithm>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace keyreduce::detail {

/// Defines an operator that is made of primitives, and so needs no rules of its own.
template <class Function>
void define_composite(torch::Library& library, const std::string& schema, Function function) {
    library.def(schema.c_str(), function, {at::Tag::pt2_compliant_tag});
    // The dispatcher reads no dispatch keys from a `Tensor[]?`. A call whose only batched tensors
    // are gradient blocks would therefore miss vmap's key. The key below is set throughout
    // `torch.func`, so every such call reaches the primitives inside, which have vmap rules.
    library.impl(
        schema.substr(0, schema.find('(')).c_str(),
        torch::dispatch(c10::DispatchKey::FuncTorchDynamicLayerFrontMode, Function(function)));
}

/// Defines a primitive, which `kernel` computes on every device. A primitive also needs
/// derivatives, a rule for vmap, and a fake kernel in python/keyreduce/_fake_kernels.py.
template <class Kernel>
void define_primitive(torch::Library& library, const char* schema, Kernel* kernel,
                      const std::vector<at::Tag>& tags = {}) {
    // With `push_back`, GCC 12 wrongly warns of a write out of bounds.
    std::vector<at::Tag> all_tags(tags.size() + 1, at::Tag::pt2_compliant_tag);
    std::ranges::copy(tags, all_tags.begin());
    library.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kernel),
                all_tags);
}

/// Calls the primitive `name` through the dispatcher. `kernel` is the one that it was defined with.
template <auto& kernel, class... Args> auto call_primitive(const char* name, Args&&... args) {
    static const auto handle = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow(name, "")
                                   .typed<std::remove_reference_t<decltype(kernel)>>();
    return handle.call(std::forward<Args>(args)...);
}

} // namespace keyreduce::detail
