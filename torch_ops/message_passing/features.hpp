#pragma once

// What the message-passing functions share: checking the user's tensors against the graph, and
// broadcasting them to the shape that the edge product takes. The dimensions of a tensor after its
// first are called its trailing shape.

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include "keyreduce/sparse_graph.hpp"
#include "torch_ops/backend/eager.hpp"
#include "torch_ops/common/checks.hpp"
#include "torch_ops/common/shapes.hpp"
#include "torch_ops/edge_product/edge_product.hpp"

namespace keyreduce::detail {

/// The accepted values of a string argument.
using Words = std::initializer_list<std::string_view>;

/// A tensor that the user passed, and what its rows stand for.
struct Feature {
    Named named;
    Axis axis;
};

/// The features of one call. They have been checked against the graph and each other, and have one
/// type and one device.
class Features {
public:
    /// `views` are those that the forward pass needs. The graph also gets the view of each feature
    /// that requires a gradient, because that gradient is summed along the feature's axis.
    Features(const SparseGraph& sparse, ViewSet views, const std::vector<Feature>& features);

    const Operand& operator[](std::size_t i) const { return operands_[i]; }
    const Graph& graph() const { return graph_; }

    /// Returns the trailing shape to which the first two features broadcast.
    Sizes trailing() const;

    /// Requires that the first two features, which must broadcast, line up in only one way. Weights
    /// `[E, H]` for features `[N, H, D]` would otherwise go to the columns, just when H equals D. A
    /// dot or a rotation needs no such check, since its two sides must share their last dimension.
    void check_unambiguous() const;

    /// Returns the product that aggregates `message` by destination, or that keeps a row per edge.
    EdgeProduct product(Message message, Aggregation aggregation) const;

private:
    Graph graph_;
    c10::SmallVector<Operand, 3> operands_;
    c10::SmallVector<Argument, 3> arguments_;
};

/// Pads the trailing shape of `tensor` with leading ones, until that shape has `dims` dimensions.
at::Tensor with_dims(at::Tensor tensor, std::size_t dims);

/// Prepares a tensor that is about to be used several times. Autograd adds the shares of its
/// gradient in the tensor's own type, so a 16-bit tensor that may get a gradient becomes float32.
at::Tensor for_repeated_use(const at::Tensor& tensor);

/// Broadcasts `tensor` to the trailing shape `trailing`.
at::Tensor expanded(const at::Tensor& tensor, const Sizes& trailing);

/// Broadcasts `operand` to `trailing`, and reshapes it to `[rows, 1, width]`.
Operand as_one_head(const Operand& operand, const Sizes& trailing);

/// Builds the message named `message` from the first two features, or from the first for a copy.
Message elementwise(std::string_view message, const Features& features, const Sizes& trailing);

/// Returns the names of the messages of `gsddmm`. `gspmm` takes all but the last, which is "dot".
std::span<const std::string_view> binary_messages();

/// Returns those of the two features that `message` reads.
std::vector<Feature> sides_of(std::string_view message, const Feature& lhs, const Feature& rhs);

} // namespace keyreduce::detail
