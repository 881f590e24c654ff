#pragma once

#include <string>

#include <torch/library.h>

namespace keyreduce::detail {

/// Defines an operator that is made of primitives, and so needs no rules of its own.
template <class Function>
void define_composite(torch::Library& library, const std::string& schema, Function function) {
    library.def(schema.c_str(), function, {at::Tag::pt2_compliant_tag});
    // The dispatcher reads no keys from a `Tensor[]?`, so a batch of gradient blocks alone would
    // not reach vmap's key. With this key, which is on throughout `torch.func`, every call goes
    // inside.
    library.impl(
        schema.substr(0, schema.find('(')).c_str(),
        torch::dispatch(c10::DispatchKey::FuncTorchDynamicLayerFrontMode, Function(function)));
}

} // namespace keyreduce::detail
