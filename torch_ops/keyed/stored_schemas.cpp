// The operators that no code of this library calls any more. TorchScript files and exported
// programs of earlier releases name them, so each must stay, and forwards to its successor.

#include "keyreduce/reductions.hpp"
#include "torch_ops/common/registration.hpp"
#include "torch_ops/keyed/operators.hpp"

namespace keyreduce::detail {

void define_stored_schemas(torch::Library& library) {
    define_composite(library,
                     "by_key.dtype(Tensor values, Tensor keys, int[1] columns, str op=\"sum\","
                     " Tensor[]? gradients=None, Tensor[]? gradient_keys=None, *,"
                     " ScalarType? dtype) -> (Tensor, Tensor, Tensor[], Tensor[])",
                     by_key_operator);
    define_composite(library,
                     "by_index.dtype(Tensor values, Tensor index, SymInt num_groups,"
                     " str op=\"sum\", *, Scalar empty=0, ScalarType? dtype) -> Tensor",
                     by_index);
    define_composite(library,
                     "by_offsets.dtype(Tensor values, Tensor offsets, str op=\"sum\", *,"
                     " Scalar empty=0, ScalarType? dtype) -> Tensor",
                     by_offsets);
    define_composite(library,
                     "_plan_reduce(Tensor[] plan, Tensor values, str op=\"sum\","
                     " Tensor[]? gradients=None) -> (Tensor, Tensor[])",
                     [](at::TensorList plan, const at::Tensor& values, std::string_view op,
                        const OptionalTensors& gradients) {
                         return plan_reduce_operator(plan, values, op, gradients, {}, 0);
                     });
    define_composite(library,
                     "_plan_reduce.dtype(Tensor[] plan, Tensor values, str op=\"sum\","
                     " Tensor[]? gradients=None, *, ScalarType? dtype) -> (Tensor, Tensor[])",
                     [](at::TensorList plan, const at::Tensor& values, std::string_view op,
                        const OptionalTensors& gradients, ResultType dtype) {
                         return plan_reduce_operator(plan, values, op, gradients, dtype, 0);
                     });
}

} // namespace keyreduce::detail
