// A valid call of any operator, with some of its arguments edited, must give an error or a result
// of which every element was written. So must its first two backward passes. Only where the order
// of the rows was edited may some be left out, since no operator checks that it is a permutation.
// The loaders do, and fuzz_stored.cpp tries them.

#include <iostream>
#include <set>

#include <torch/csrc/autograd/autograd.h>

#include "tests/fuzz/valid_calls.hpp"

namespace keyreduce::fuzz {
namespace {

constexpr std::array types{at::kFloat, at::kDouble, at::kHalf,         at::kBFloat16,
                           at::kLong,  at::kInt,    at::kComplexFloat, at::kBool};

template <class List> auto any_of(const List& list, Bytes& bytes) {
    return list.at(bytes.below(std::ssize(list)));
}

/// Sizes between the small and the impossible would only fill the memory, so there are none.
std::int64_t edited_number(std::int64_t number, Bytes& bytes) {
    const std::int64_t small = number % 100;
    return any_of(
        Integers{small - 1, small + 1, bytes.below(20), 0, -1, 1LL << 47U, INT64_MAX, INT64_MIN},
        bytes);
}

/// Unlike `edited`, this also changes the layout of a tensor and its number of rows or columns.
at::Tensor edited_operand(const at::Tensor& tensor, const Tensors& all, Bytes& bytes) {
    if (tensor.numel() == 0 || tensor.dim() == 0) {
        return edited(tensor, all, bytes);
    }
    const std::int64_t dim = bytes.below(tensor.dim());
    switch (bytes.below(12)) {
    case 0:
        return tensor.slice(dim, bytes.below(3), bytes.below(edges + 1));
    case 1:
        return tensor.slice(dim, 0, 1).expand(tensor.sizes());
    case 2:
        return tensor.transpose(0, dim);
    case 3:
        return tensor.transpose(0, dim).contiguous().transpose(0, dim);
    case 4:
        return bytes.flag() ? tensor.unsqueeze(dim) : tensor.select(dim, 0);
    case 5:
        return tensor.to(any_of(types, bytes));
    case 6:
        return tensor.is_floating_point() ? tensor.log().div(tensor.sub(1)) : tensor.flip(dim);
    case 7: {
        // A stored table has more entries than one byte can tell apart.
        const at::Tensor copy = tensor.flatten().clone();
        const auto position = [&] {
            return (bytes.below(256) + 256 * bytes.below(4)) % copy.numel();
        };
        copy[position()].copy_(copy[position()].clone());
        return copy.view(tensor.sizes());
    }
    default:
        return tensor.is_complex() ? tensor : edited(tensor, all, bytes);
    }
}

Tensors tensors_in(const Stack& stack) {
    Tensors tensors;
    for (const c10::IValue& value : stack) {
        if (value.isTensor()) {
            tensors.push_back(value.toTensor());
        } else if (value.isTensorList()) {
            std::ranges::copy(value.toTensorVector(), std::back_inserter(tensors));
        }
    }
    return tensors;
}

/// Edits one element of a list, or sometimes its length.
template <class Item, class Edit>
c10::IValue edited_list(std::vector<Item> list, Bytes& bytes, Edit edit) {
    if (!list.empty()) {
        const std::int64_t position = bytes.below(std::ssize(list));
        const std::int64_t choice = bytes.below(16);
        if (choice == 15) {
            list.resize(position);
        } else if (choice == 14) {
            list.push_back(Item(list[position]));
        } else {
            list[position] = edit(list[position]);
        }
    }
    return list;
}

c10::IValue edited_argument(const c10::IValue& value, const c10::Argument& argument,
                            const Tensors& all, Bytes& bytes) {
    const auto edit_tensor = [&](const at::Tensor& one) { return edited_operand(one, all, bytes); };
    const auto edit_number = [&](std::int64_t one) { return edited_number(one, bytes); };
    if (argument.type()->kind() == c10::OptionalType::Kind && bytes.below(8) == 7) {
        return {};
    }
    if (argument.real_type()->str().starts_with("ScalarType")) {
        return any_of(types, bytes);
    }
    if (value.isTensor()) {
        return edit_tensor(value.toTensor());
    }
    if (value.isTensorList()) {
        return edited_list(value.toTensorVector(), bytes, edit_tensor);
    }
    if (value.isIntList()) {
        return edited_list(value.toIntVector(), bytes, edit_number);
    }
    if (value.isInt()) {
        return edit_number(value.toInt());
    }
    if (value.isString()) {
        return any_of(
            std::array{"sum",  "mean",      "var",    "std",      "min",     "max",
                       "prod", "logsumexp", "argmin", "argmax",   "max,max", "argmin,sum,prod",
                       "sum,", "",          "add",    "sub",      "mul",     "div",
                       "dot",  "each",      "rotate", "copy_rhs", "e",       "mul_add",
                       "gate"},
            bytes);
    }
    return value.isBool() ? c10::IValue(!value.toBool()) : value;
}

/// Converts all floating-point tensors of a call to one type, and makes them need gradients or not.
void convert(Stack& stack, at::ScalarType type, bool trained) {
    const auto converted = [&](const at::Tensor& tensor) {
        return tensor.scalar_type() == at::kFloat ? tensor.to(type).detach().requires_grad_(trained)
                                                  : tensor;
    };
    for (c10::IValue& value : stack) {
        if (value.isTensor()) {
            value = converted(value.toTensor());
        } else if (value.isTensorList()) {
            Tensors list = value.toTensorVector();
            std::ranges::transform(list, list.begin(), converted);
            value = list;
        }
    }
}

/// AddressSanitizer fills new memory with the letter z, so four of them in a row were not written.
void require_written(const Tensors& results) {
    for (const at::Tensor& result : results) {
        if (result.defined() && result.numel() > 0) {
            const at::Tensor dense = result.detach().contiguous();
            const std::string_view bytes(static_cast<const char*>(dense.const_data_ptr()),
                                         dense.nbytes());
            require(bytes.find("zzzz") == std::string_view::npos,
                    "every element of a result is written");
        }
    }
}

Tensors trained_among(Tensors tensors) {
    std::erase_if(tensors,
                  [](const at::Tensor& one) { return !one.defined() || !one.requires_grad(); });
    return tensors;
}

void run(const Call& call, std::int64_t backward_passes) {
    Tensors results = tensors_in(call.results());
    require_written(results);
    const Tensors inputs = trained_among(tensors_in(call.arguments));
    for (; backward_passes > 0; --backward_passes) {
        results = trained_among(results);
        if (results.empty()) {
            return;
        }
        std::ranges::transform(results, results.begin(), [](const auto& one) { return one.sum(); });
        const bool again = backward_passes > 1;
        results = torch::autograd::grad(results, inputs, {}, again, again, /*allow_unused=*/true);
        require_written(results);
    }
}

/// Returns the valid calls for each width, and requires that they work and leave out no operator.
std::vector<std::vector<Call>> checked_calls() {
    std::vector<std::vector<Call>> by_width;
    std::set<std::string> names;
    for (const std::int64_t width : {1, 3, 16, 35}) {
        by_width.push_back(ValidCalls(width).all());
        for (const Call& call : by_width.back()) {
            run(call, 0);
            names.insert(c10::toString(call.handle().operator_name()));
        }
    }
    for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
        require(!name.name.starts_with("reduce::") || names.contains(c10::toString(name)),
                ("valid_calls.hpp has a call of " + c10::toString(name)).c_str());
    }
    return by_width;
}

/// Prints the call that a replayed input stands for.
void describe(const Call& call, std::int64_t backward_passes) {
    std::cerr << call.name << ", with " << backward_passes << " backward passes\n";
    for (const c10::IValue& argument : call.arguments) {
        for (const at::Tensor& tensor : tensors_in({argument})) {
            std::cerr << "  " << tensor.scalar_type() << tensor.sizes();
            if (at::isIntegralType(tensor.scalar_type(), true) && tensor.numel() > 0) {
                const at::Tensor ids =
                    tensor.flatten().slice(0, 0, 2 * edges).to(at::kLong).clone();
                std::cerr << '='
                          << at::IntArrayRef(ids.const_data_ptr<std::int64_t>(), ids.numel());
            }
        }
        if (!argument.isTensor() && !argument.isTensorList()) {
            std::cerr << "  " << argument;
        }
        std::cerr << '\n';
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    static const std::vector<std::vector<Call>> by_width = checked_calls();
    static const bool is_verbose = std::getenv("KEYREDUCE_FUZZ_VERBOSE") != nullptr;
    Bytes bytes(data, size);
    const std::vector<Call>& calls = by_width.at(bytes.below(std::ssize(by_width)));
    Call call = calls.at((bytes.below(256) + (256 * bytes.below(256))) % calls.size());
    const std::int64_t backward_passes = bytes.below(3);
    convert(call.arguments, types.at(bytes.below(4)), backward_passes > 0);
    const Tensors all = tensors_in(call.arguments);
    const c10::OperatorHandle handle = call.handle();
    for (std::int64_t edits = bytes.below(5); edits > 0 && !call.arguments.empty(); --edits) {
        const std::int64_t position = bytes.below(std::ssize(call.arguments));
        const c10::Argument& argument = handle.schema().arguments()[position];
        call.arguments[position] = edited_argument(call.arguments[position], argument, all, bytes);
    }
    if (is_verbose) {
        describe(call, backward_passes);
    }
    try {
        run(call, backward_passes);
    } catch (const c10::Error& error) {
        require(error.msg().find("INTERNAL ASSERT") == std::string::npos, error.msg().c_str());
    }
    return 0;
}

} // namespace keyreduce::fuzz

/// In every floating-point type, repeats of this byte are a large number that results hardly have.
/// The sanitizer's own choice would be −0.371 in bfloat16.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "malloc_fill_byte=122"; }
