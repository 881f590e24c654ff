#pragma once

// Small stored objects, and the ways in which the fuzzers damage them.

#include <keyreduce/keyreduce.hpp>

#include "tests/fuzz/tensors.hpp"

namespace keyreduce::fuzz {

using Tensors = std::vector<at::Tensor>;

constexpr std::int64_t nodes = 4;
constexpr std::int64_t edges = 12;

inline at::Tensor ids_of(const Integers& ids) { return at::tensor(ids); }

inline Tensors stored_plan(std::int64_t form) {
    const at::Tensor keys = ids_of(form == 0 ? Integers{1, 1, 2, 5} : Integers{5, 1, 2, 1});
    const at::Tensor rows = at::arange(edges).remainder(nodes);
    return (form == 0 ? Plan(keys, {0}) : Plan(keys, {0}, {rows})).tensors();
}

inline SparseGraph stored_graph(std::int64_t form) {
    const at::Tensor src = ids_of({0, 1, 2, 0, 1, 2, 0, 1, 2, 3, 3, 0});
    const at::Tensor dst = ids_of({2, 2, 2, 0, 0, 0, 1, 1, 1, 1, 3, 3});
    const at::Tensor types = src.remainder(2);
    const SparseGraph graph = form % 2 == 0 ? SparseGraph({nodes, nodes}, src, dst, {}, {}, types)
                                            : SparseGraph({nodes, nodes}, src.to(at::kInt), {}, {},
                                                          ids_of({0, 3, 6, 10, 12}), types);
    return form < 2 ? graph : (form < 4 ? graph : graph.with_schedule(16, 2)).prepare();
}

/// Returns `tensor` with another type, shape or entry, or returns one of `all` in its place.
inline at::Tensor edited(const at::Tensor& tensor, const Tensors& all, Bytes& bytes) {
    switch (tensor.numel() == 0 && bytes.flag() ? 3 : bytes.below(6)) {
    case 0:
        return all[bytes.below(std::ssize(all))];
    case 1:
        return tensor.to(
            std::array{at::kInt, at::kLong, at::kShort, at::kFloat, at::kBool}.at(bytes.below(5)));
    case 2: {
        Integers ids = bytes.flag() ? bytes.offsets(bytes.below(10), edges)
                                    : bytes.ids(bytes.below(edges + 2), nodes);
        return tensor_of(ids, bytes);
    }
    case 3: {
        // Sizes are stored as the shapes of tensors without elements.
        Integers shape = bytes.flag() ? tensor.sizes().vec() : Integers(bytes.below(5));
        if (!shape.empty()) {
            // Sizes between the small and the impossible would only fill the memory.
            std::int64_t& size = shape[bytes.below(std::ssize(shape))];
            size =
                Integers{size % 100 / 2, (size % 100) + 1, bytes.below(40), 1LL << 47U, INT64_MAX}
                    .at(bytes.below(5));
        }
        // torch itself refuses a shape whose sizes overflow when they are multiplied.
        const bool fits = std::ranges::count_if(shape, [](auto size) { return size > 200; }) == 0 ||
                          std::ranges::count(shape, 0) + 1 == std::ssize(shape);
        const bool empty = shape.empty() || std::ranges::count(shape, 0) > 0;
        return empty && fits ? tensor.new_zeros({1}).as_strided(shape, Integers(shape.size()))
                             : tensor;
    }
    default:
        if (tensor.numel() == 0) {
            return tensor;
        }
        const at::Tensor copy = tensor.to(at::kLong).flatten().clone();
        copy[bytes.below(copy.numel())].fill_(bytes.id(edges + 1));
        return copy.view(tensor.sizes()).to(tensor.scalar_type());
    }
}

inline Tensors damaged(Tensors tensors, Bytes& bytes) {
    for (std::int64_t edits = 1 + bytes.below(4); edits > 0; --edits) {
        const std::int64_t position = bytes.below(std::ssize(tensors));
        tensors[position] = edited(tensors[position], tensors, bytes);
    }
    if (bytes.below(64) == 63) {
        tensors.resize(bytes.below(std::ssize(tensors)));
    }
    return tensors;
}

} // namespace keyreduce::fuzz
