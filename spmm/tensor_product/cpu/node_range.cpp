#include "spmm/tensor_product/cpu/node_range.hpp"

#include "spmm/tensor_product/cpu/edge_derivatives.hpp"
#include "spmm/tensor_product/cpu/staged_edges.hpp"

namespace keyreduce::detail::tensor_product {

template <class T>
void sum_messages(const Pass<T>& pass, Range nodes, Range entries, Workspace<T>& workspace,
                  T* rows) {
    StagedEdges<T> staged(pass, nodes, entries, workspace);
    const std::int64_t width = pass.paths.own_layout().width();
    staged.each_batch([&](const PathsOfEdgeBlock<T>& block, const Batch& batch) {
        for (const PreparedPath<T>& path : block.paths) {
            for (std::size_t term = 0; term < pass.terms.size(); ++term) {
                const EdgeBatch<T> inputs = staged.inputs(term, path, batch, true);
                for (const PathSlice<T>& slice : path.slices) {
                    pass.loops.sum(slice, inputs, rows + ((batch.node - nodes.begin) * width));
                }
            }
        }
    });
}

template <class T>
void differentiate_edges(const Pass<T>& pass, Range nodes, Range entries, int rank,
                         Workspace<T>& workspace) {
    EdgeDerivatives<T>(pass, nodes, entries, rank, workspace).run();
}

template void sum_messages(const Pass<float>&, Range, Range, Workspace<float>&, float*);
template void sum_messages(const Pass<double>&, Range, Range, Workspace<double>&, double*);
template void differentiate_edges(const Pass<float>&, Range, Range, int, Workspace<float>&);
template void differentiate_edges(const Pass<double>&, Range, Range, int, Workspace<double>&);

} // namespace keyreduce::detail::tensor_product
