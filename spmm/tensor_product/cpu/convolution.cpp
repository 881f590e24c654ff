// Cuts a convolution job into at most three passes over the edges, and each pass into tasks. The
// derivative by the destination is summed by destination, and that by the source is summed by
// source, so no two tasks write the same row. A third pass takes the derivatives that belong to an
// edge.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/schedule.hpp"
#include "spmm/tensor_product/cpu/dispatch.hpp"
#include "spmm/tensor_product/cpu/kernels.hpp"
#include "spmm/tensor_product/cpu/node_range.hpp"

namespace keyreduce::detail::tensor_product {
namespace {

/// Applying the coefficients at a node, and converting its row, costs about as much as this many
/// edges.
constexpr std::int64_t node_cost = 8;

/// Cuts the edges into tasks. In a larger task, a row that several edges gather is more often
/// still cached. Smaller tasks share out better. The thread count plays no part, so it cannot
/// change where a node with many edges is cut.
cpu::TaskList tasks_of(const Mapping& mapping) {
    const std::int64_t cost = mapping.rows + (node_cost * mapping.groups);
    return cpu::cut_into_tasks(mapping, std::clamp<std::int64_t>(cost / 16, 256, 1024), node_cost);
}

template <class T> class Convolution {
public:
    Convolution(const ConvolutionJob& job, const Loops<T>& loops, int threads)
        : job_(job), loops_(loops), threads_(threads),
          product_(PreparedProduct<T>::cached(job.product, loops.lanes)),
          workers_(std::max(threads, 1)) {}

    void run() {
        if (job_.results[destination] != nullptr) {
            sum_into(destination);
        }
        if (job_.results[edge] != nullptr || job_.results[weight] != nullptr) {
            differentiate_by_edge();
        }
        if (job_.results[source] != nullptr) {
            sum_into(source);
        }
    }

private:
    struct PaddedMatrix {
        Slot slot;
        Input given;
        Buffer<T> rows;
    };

    struct alignas(64) Worker {
        std::atomic_flag is_busy;
        Workspace<T> workspace;
        /// The padded results of a task, where the caller's rows have another layout.
        Buffer<T> rows;
    };

    /// Runs `body(span, worker)` for each task. No more tasks run at once than there are workers.
    template <class Body> void each_task(const cpu::TaskList& work, Body body) {
        cpu::parallel_tasks(std::ssize(work.spans), threads_, [&](std::int64_t task) {
            std::size_t index = task * workers_.size() / work.spans.size();
            while (workers_[index].is_busy.test_and_set()) {
                index = (index + 1) % workers_.size();
            }
            const auto release = [](Worker* worker) { worker->is_busy.clear(); };
            const std::unique_ptr<Worker, decltype(release)> worker(&workers_[index]);
            body(work.spans[task], *worker);
        });
    }

    static void require_elements(std::int64_t rows, std::int64_t width) {
        require_memory(static_cast<double>(rows) * static_cast<double>(width) * sizeof(T),
                       "keyreduce.equivariant.convolve: the scratch memory for the node features");
    }

    static bool same(Input a, Input b) { return a.data == b.data && a.stride == b.stride; }

    /// Returns the padded form of the features of one end.
    Input padded(Slot end, Input given) {
        const Neighbours& present =
            job_.neighbours(job_.by_source.mapping.offsets ? source : destination);
        const bool is_grouped = &present == &job_.neighbours(end);
        const std::int64_t nodes = is_grouped ? present.mapping.groups : present.nodes.rows;
        return padded(end, product_->into(end).own_layout(), given, nodes);
    }

    Input padded_spline() {
        const WeightSource& weights = job_.weights;
        // `rows.rows` counts the rows at which an edge may start to read.
        const std::int64_t rows = weights.rows.rows > 0 ? weights.rows.rows + spline_order - 1 : 0;
        return weights.kind == WeightSource::Kind::spline
                   ? padded(weight, product_->into(source).weight_layout(), weights.spline, rows)
                   : Input{};
    }

    /// Each matrix is converted once.
    Input padded(Slot slot, const PaddedLayout& layout, Input given, std::int64_t count) {
        if (layout.is_identity()) {
            return given;
        }
        // Rows that lie an odd number of vectors apart do not compete for the same cache sets.
        const std::int64_t stride = ((layout.width() / loops_.lanes) | 1) * loops_.lanes;
        for (const PaddedMatrix& known : padded_) {
            if (known.slot == slot && same(known.given, given)) {
                return {known.rows.data(), given.stride == 0 ? 0 : stride};
            }
        }
        const std::int64_t rows = given.stride == 0 ? std::min<std::int64_t>(count, 1) : count;
        require_elements(rows, stride);
        T* const data = padded_.emplace_back(slot, given, Buffer<T>(rows * stride)).rows.data();
        cpu::schedule_rows(rows, {1, layout.width()}, threads_, [&](Range range) {
            for (std::int64_t row = range.begin; row < range.end; ++row) {
                layout.pad(static_cast<const T*>(given.data) + (row * given.stride),
                           data + (row * stride));
            }
        });
        return {data, given.stride == 0 ? 0 : stride};
    }

    /// Computes the derivative by the features of `end`.
    void sum_into(Slot end) {
        Pass<T> pass{job_, job_.neighbours(end), loops_, product_->into(end), padded_spline()};
        for (const Term& term : std::span(job_.terms, job_.term_count)) {
            if (term.differentiated[end]) {
                pass.terms.push_back({{},
                                      padded(opposite(end), term.operands[opposite(end)]),
                                      term.operands[edge],
                                      term.operands[weight]});
            }
        }
        const PaddedLayout& layout = pass.paths.own_layout();
        const std::int64_t width = layout.width();
        const auto result_of = [&](std::int64_t node) {
            return static_cast<T*>(job_.results[end]) + (node * job_.product.width[end]);
        };
        const cpu::TaskList work = tasks_of(pass.neighbours.mapping);
        require_elements(work.pieces, width);
        const Buffer<T> pieces(work.pieces * width);
        each_task(work, [&](const auto& span, Worker& worker) {
            const auto& [nodes, entries, piece] = span;
            const bool converts = piece < 0 && !layout.is_identity();
            if (converts && nodes.size() * width > worker.rows.capacity()) {
                require_elements(nodes.size(), width);
                worker.rows.reserve(nodes.size() * width);
            }
            T* const rows = piece >= 0 ? pieces.data() + (piece * width)
                                       : (converts ? worker.rows.data() : result_of(nodes.begin));
            std::fill_n(rows, nodes.size() * width, T{0});
            sum_messages(pass, nodes, entries, worker.workspace, rows);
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

    /// Computes the derivatives by the weights and by the edge attributes.
    void differentiate_by_edge() {
        Pass<T> pass{job_, job_.by_destination, loops_, product_->into(destination),
                     padded_spline()};
        for (const auto& [operands, differentiated] : std::span(job_.terms, job_.term_count)) {
            if (differentiated[edge] || differentiated[weight]) {
                add_edge_term(pass.terms, {padded(destination, operands[destination]),
                                           padded(source, operands[source]),
                                           differentiated[weight] ? operands[edge] : Input{},
                                           differentiated[edge] ? operands[weight] : Input{}});
            }
        }
        const cpu::TaskList work = tasks_of(pass.neighbours.mapping);
        // Edges of one rank have distinct types, so their tasks write distinct rows.
        for (int rank = 0; rank < job_.rank_count; ++rank) {
            each_task(work, [&](const auto& span, Worker& worker) {
                differentiate_edges(pass, span.groups, span.entries, rank, worker.workspace);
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
    std::shared_ptr<const PreparedProduct<T>> product_;
    std::vector<Worker> workers_;
    std::list<PaddedMatrix> padded_;
};

} // namespace
} // namespace keyreduce::detail::tensor_product

namespace keyreduce::detail::cpu {

void run(const tensor_product::ConvolutionJob& job, const Kernels& kernels, int threads) {
    tensor_product::with_loops(job.arithmetic, kernels, [&](const auto& loops) {
        tensor_product::Convolution(job, loops, threads).run();
    });
}

} // namespace keyreduce::detail::cpu
