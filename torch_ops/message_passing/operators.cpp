// The functions of keyreduce/message_passing.hpp as operators, for Python and TorchScript.

#include <optional>
#include <string_view>

#include "keyreduce/message_passing.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/graph/access.hpp"

namespace keyreduce::detail {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

} // namespace

TORCH_LIBRARY_FRAGMENT(reduce, library) {
    define_composite(
        library,
        "rspmm(Tensor[] graph, Tensor relation, Tensor input, Tensor? edge_weight=None,"
        " str message=\"mul\", str op=\"sum\") -> Tensor",
        [](at::TensorList graph, const at::Tensor& relation, const at::Tensor& input,
           const OptionalTensor& edge_weight, std::string_view message, std::string_view op) {
            return rspmm(graph_of_argument(graph), relation, input, edge_weight, message, op);
        });
    define_composite(library,
                     "generalized_rspmm(Tensor edge_index, Tensor edge_type, Tensor edge_weight,"
                     " Tensor relation, Tensor input, str sum=\"add\", str mul=\"mul\") -> Tensor",
                     generalized_rspmm);
    define_composite(library,
                     "gspmm(Tensor[] graph, str message, str op, Tensor? node_data=None,"
                     " Tensor? edge_data=None) -> Tensor",
                     [](at::TensorList graph, std::string_view message, std::string_view op,
                        const OptionalTensor& node_data, const OptionalTensor& edge_data) {
                         return gspmm(graph_of_argument(graph), message, op, node_data, edge_data);
                     });
    define_composite(
        library,
        "gsddmm(Tensor[] graph, str message, Tensor? lhs=None, Tensor? rhs=None,"
        " str lhs_target=\"u\", str rhs_target=\"v\") -> Tensor",
        [](at::TensorList graph, std::string_view message, const OptionalTensor& lhs,
           const OptionalTensor& rhs, std::string_view lhs_target, std::string_view rhs_target) {
            return gsddmm(graph_of_argument(graph), message, lhs, rhs, lhs_target, rhs_target);
        });
    define_composite(library, "edge_softmax(Tensor[] graph, Tensor scores) -> Tensor",
                     [](at::TensorList graph, const at::Tensor& scores) {
                         return edge_softmax(graph_of_argument(graph), scores);
                     });
}

} // namespace keyreduce::detail
