// Cuts a convolution job into at most three passes over the edges, and each pass into tasks. The
// derivative by the destination is summed by destination, and that by the source is summed by
// source, so no two tasks write the same row. A third pass takes the derivatives that belong to an
// edge.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <span>
#include <stdexcept>
#include <vector>

#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/schedule.hpp"
#include "spmm/tensor_product/cpu/edge_derivatives.hpp"
#include "spmm/tensor_product/cpu/kernels.hpp"

namespace keyreduce::detail::tensor_product {
namespace {

/// Applying the coefficients at a node, and converting its row, costs about as much as this many
/// edges.
constexpr std::int64_t node_cost = 8;

/// Cuts the edges into windows. In a larger window, a row that several edges gather is more often
/// still cached. Smaller windows share out better. The thread count plays no part, so it cannot
/// change where a node with many edges is cut.
cpu::TaskList windows_of(const Mapping& mapping) {
    const std::int64_t cost = mapping.rows + (node_cost * mapping.groups);
    return cpu::cut_into_tasks(mapping, std::clamp<std::int64_t>(cost / 16, 256, 1024), node_cost);
}

template <class T> class Convolution {
public:
    Convolution(const ConvolutionJob& job, const Loops<T>& loops, int threads)
        : job_(job), loops_(loops), threads_(threads) {}

    void run() {
        const bool by_edge = job_.results[edge] != nullptr || job_.results[weight] != nullptr;
        if (by_edge || job_.results[destination] != nullptr) {
            const Steps<T> steps(job_.table, destination, loops_.lanes);
            if (job_.results[destination] != nullptr) {
                sum_into(destination, steps);
            }
            if (by_edge) {
                differentiate_by_edge(steps);
            }
        }
        if (job_.results[source] != nullptr) {
            sum_into(source, Steps<T>(job_.table, source, loops_.lanes));
        }
    }

private:
    struct PaddedMatrix {
        Slot end;
        Input given;
        Buffer<T> rows;
    };

    static bool same(Input a, Input b) { return a.data == b.data && a.stride == b.stride; }

    /// Returns the padded form of the features of one end. Each matrix is converted once.
    Input padded(Slot end, Input given) {
        const PaddedLayout layout(job_.table, end, loops_.lanes);
        if (layout.is_identity()) {
            return given;
        }
        // Rows that lie an odd number of vectors apart do not compete for the same cache sets.
        const std::int64_t stride = ((layout.width() / loops_.lanes) | 1) * loops_.lanes;
        for (const PaddedMatrix& known : padded_) {
            if (known.end == end && same(known.given, given)) {
                return {known.rows.data(), given.stride == 0 ? 0 : stride};
            }
        }
        const Neighbours& present =
            job_.neighbours(job_.by_source.mapping.offsets ? source : destination);
        const bool is_grouped = &present == &job_.neighbours(end);
        const std::int64_t nodes = is_grouped ? present.mapping.groups : present.nodes.rows;
        const std::int64_t rows = given.stride == 0 ? std::min<std::int64_t>(nodes, 1) : nodes;
        T* const data = padded_.emplace_back(end, given, Buffer<T>(rows * stride)).rows.data();
        cpu::schedule_rows(rows, {1, layout.width()}, threads_, [&](Range range) {
            for (std::int64_t row = range.begin; row < range.end; ++row) {
                layout.pad(static_cast<const T*>(given.data) + (row * given.stride),
                           data + (row * stride));
            }
        });
        return {data, given.stride == 0 ? 0 : stride};
    }

    /// Computes the derivative by the features of `end`.
    void sum_into(Slot end, const Steps<T>& steps) {
        Pass<T> pass{job_, job_.neighbours(end), loops_, steps};
        for (const Term& term : std::span(job_.terms, job_.term_count)) {
            if (term.differentiated[end]) {
                pass.terms.push_back({{},
                                      padded(opposite(end), term.operands[opposite(end)]),
                                      term.operands[edge],
                                      term.operands[weight]});
            }
        }
        const PaddedLayout& layout = steps.own_layout();
        const std::int64_t width = layout.width();
        const auto result_of = [&](std::int64_t node) {
            return static_cast<T*>(job_.results[end]) + (node * job_.table.width[end]);
        };
        const cpu::TaskList work = windows_of(pass.neighbours.mapping);
        const Buffer<T> pieces(work.pieces * width);
        cpu::parallel_tasks(std::ssize(work.spans), threads_, [&](std::int64_t task) {
            const auto& [nodes, entries, piece] = work.spans[task];
            const bool converts = piece < 0 && !layout.is_identity();
            const Buffer<T> scratch(converts ? nodes.size() * width : 0);
            T* const rows = piece >= 0 ? pieces.data() + (piece * width)
                                       : (converts ? scratch.data() : result_of(nodes.begin));
            std::fill_n(rows, nodes.size() * width, T{0});
            sum_window(pass, nodes, entries, rows);
            for (std::int64_t node = nodes.begin; converts && node < nodes.end; ++node) {
                layout.unpad(rows + ((node - nodes.begin) * width), result_of(node));
            }
        });
        cpu::parallel_tasks(std::ssize(work.long_groups), threads_, [&](std::int64_t task) {
            const auto& [node, range] = work.long_groups[task];
            T* const first = pieces.data() + (range.begin * width);
            std::vector<double> total(first, first + width);
            for (std::int64_t piece = 1; piece < range.size(); ++piece) {
                std::transform(total.begin(), total.end(), first + (piece * width), total.begin(),
                               std::plus());
            }
            std::ranges::copy(total, first);
            layout.unpad(first, result_of(node));
        });
    }

    /// Adds the messages of some entries to `rows`, which holds a padded row for each of `nodes`.
    void sum_window(const Pass<T>& pass, Range nodes, Range entries, T* rows) const {
        Window<T> window(pass, nodes, entries);
        const std::int64_t width = pass.steps.own_layout().width();
        window.each_batch([&](const Panel<T>& panel, const Batch& batch) {
            for (const PathSteps<T>& path : panel.paths) {
                for (std::size_t term = 0; term < pass.terms.size(); ++term) {
                    const EdgeBatch<T> inputs = window.inputs(term, path, batch, true);
                    for (const Step<T>& step : path.steps) {
                        loops_.sum(step, inputs, rows + ((batch.node - nodes.begin) * width));
                    }
                }
            }
        });
    }

    /// Computes the derivatives by the weights and by the edge attributes.
    void differentiate_by_edge(const Steps<T>& steps) {
        Pass<T> pass{job_, job_.by_destination, loops_, steps};
        for (const auto& [operands, differentiated] : std::span(job_.terms, job_.term_count)) {
            if (differentiated[edge] || differentiated[weight]) {
                add_edge_term(pass.terms, {padded(destination, operands[destination]),
                                           padded(source, operands[source]),
                                           differentiated[weight] ? operands[edge] : Input{},
                                           differentiated[edge] ? operands[weight] : Input{}});
            }
        }
        const cpu::TaskList work = windows_of(pass.neighbours.mapping);
        // Edges of one rank have distinct types, so their tasks write distinct rows.
        for (int rank = 0; rank < job_.rank_count; ++rank) {
            cpu::parallel_tasks(std::ssize(work.spans), threads_, [&](std::int64_t task) {
                EdgeDerivatives<T>(pass, work.spans[task].groups, work.spans[task].entries, rank)
                    .run();
            });
        }
    }

    /// Two terms with the same features at both ends share q, if each asks for one derivative.
    static void add_edge_term(std::vector<PassTerm>& terms, const PassTerm& added) {
        for (PassTerm& term : terms) {
            if (same(term.own, added.own) && same(term.other, added.other) &&
                !(term.attributes.data && added.attributes.data) &&
                !(term.weights.data && added.weights.data)) {
                term.attributes = added.attributes.data ? added.attributes : term.attributes;
                term.weights = added.weights.data ? added.weights : term.weights;
                return;
            }
        }
        terms.push_back(added);
    }

    const ConvolutionJob& job_;
    const Loops<T>& loops_;
    int threads_;
    std::list<PaddedMatrix> padded_;
};

} // namespace
} // namespace keyreduce::detail::tensor_product

namespace keyreduce::detail::cpu {

void run(const tensor_product::ConvolutionJob& job, const Kernels& kernels, int threads) {
    if (!is_valid(job.table)) {
        throw std::invalid_argument("keyreduce.equivariant.TensorProduct: the product is damaged: "
                                    "its blocks, paths and coefficients do not fit together");
    }
    tensor_product::with_loops(job.arithmetic, kernels, [&](const auto& loops) {
        tensor_product::Convolution(job, loops, threads).run();
    });
}

} // namespace keyreduce::detail::cpu
