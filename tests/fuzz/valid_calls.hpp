#pragma once

// At least one valid call of every operator, private ones included, since saved programs can hold
// any arguments for those too.

#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/stack.h>

#include "tests/fuzz/stored.hpp"

namespace keyreduce::fuzz {

using Stack = std::vector<c10::IValue>;

struct Call {
    /// The name without its namespace, and with the overload after a dot.
    std::string name;
    Stack arguments;

    c10::OperatorHandle handle() const {
        const std::size_t dot = std::min(name.find('.'), name.size());
        const std::string overload = name.substr(std::min(dot + 1, name.size()));
        return c10::Dispatcher::singleton().findSchemaOrThrow(
            ("reduce::" + name.substr(0, dot)).c_str(), overload.c_str());
    }

    Stack results() const {
        Stack stack = arguments;
        handle().callBoxed(stack);
        return stack;
    }
};

/// Makes the calls, with floating-point rows of one width.
class ValidCalls {
public:
    explicit ValidCalls(std::int64_t width)
        : width_(width), x_(numbers(nodes, width)), rows_(numbers(edges, width)) {
        add_reductions();
        add_blocks();
        add_scatters();
        for (const at::Tensor& ids : {index_, std::get<0>(index_.sort())}) {
            add_mappings(ids);
        }
        add_plans(Plan::from_index(index_, nodes).tensors());
        add_plans(Plan::from_offsets(offsets_).tensors());
        add_plans(Plan(index_, {0}).tensors());
        add_new_graphs();
        for (const std::int64_t form : {0, 3, 4}) {
            add_graphs(stored_graph(form).tensors());
        }
        add_convolutions("mul_ir");
        add_convolutions("ir_mul");
        add_contractions();
        add_potentials();
    }

    const std::vector<Call>& all() const { return calls_; }

private:
    using Names = std::vector<std::string>;

    template <class... Arguments> Stack add(const char* name, const Arguments&... arguments) {
        calls_.push_back({name, {c10::IValue(arguments)...}});
        return calls_.back().results();
    }

    void add_reductions() {
        const Tensors gradients{rows_.unsqueeze(1)};
        for (const char* op : {"sum", "std", "max", "prod", "logsumexp"}) {
            add("by_key", rows_, table_, Integers{0}, op, gradients, Tensors{table_}, none_);
            add("by_index", rows_, index_, nodes, op, 0, none_);
            add("by_offsets", rows_, offsets_, op, 0, none_);
        }
        add("by_key.dtype", rows_, table_, Integers{1, 0}, "mean", gradients, Tensors{table_},
            at::kDouble);
        add("by_index.dtype", rows_, index_, nodes, "sum", 0, at::kDouble);
        add("by_offsets.dtype", rows_, offsets_, "mean", 0, at::kDouble);
        for (const char* name : {"reduce", "reduce_custom_autograd"}) {
            add(name, rows_, table_, 0, gradients[0], table_, none_, none_);
        }
        add("_group", table_, Integers{1, 0}, true);
        add("_group_gradient", table_, index_, true, "keys");
        add("_checked_size", index_, nodes, "ids");
        add("_checked_offsets", offsets_, edges, "offsets");
        add("_plan", table_, Integers{0}, Tensors{table_});
        add("_plan_from_index", index_, nodes);
        add("_plan_from_offsets", offsets_, edges);
        add("_trace_size", index_[0], "size");
        add("_check_signals", index_);
        add("_program_input", index_, index_.scalar_type(), index_.sizes().vec(), "input",
            index_.eq(index_).all(), "", index_.device());
        add("_build_info");
        add("_max_narrow_width");
    }

    void add_blocks() {
        const Tensors values{rows_, rows_.unsqueeze(1)};
        const Tensors keys{table_, table_};
        const Names columns{"sample", "atom"};
        const Names gradients{"positions"};
        add("_gradient", values[1], table_, columns);
        add("_gradient_text", values[1], table_, columns);
        add("_block", values, keys, columns, gradients);
        add("_block_reduce", values, keys, columns, gradients, Names{"atom"}, "mean");
        add("_block_text", values, keys, columns, gradients, std::vector<Names>{columns});
    }

    void add_scatters() {
        const at::Tensor each = index_.unsqueeze(1).repeat({1, width_});
        for (const char* op : {"sum", "mean", "max", "prod", "argmin"}) {
            add("_scatter", rows_, index_, 0, nodes, op, 0, "f", none_);
            add("_scatter", rows_.t(), each.t(), 1, nodes, op, 0, "f", none_);
            add("_segment_csr", rows_, offsets_, op, "f");
        }
        add("_gather", x_, index_, 0, edges, "f");
        add("_gather", x_.t(), each.t(), 1, edges, "f");
        add("_scatter_counts", rows_, each, 0, nodes, "f");
        add("_sorted_softmax", rows_, index_, nodes, false, "f");
        add("_segment_csr", rows_.t(), offsets_.slice(0, 1).unsqueeze(0), "min", "f");
        add("_gather_csr", x_, offsets_, edges, "f");
        add("_gather_csr", x_.t(), offsets_.unsqueeze(0), edges + 1, "f");
        add("_extreme_csr", rows_, offsets_, true, "f");
        add("_take_winners", rows_, add("_segment_csr", rows_, offsets_, "argmax", "f")[0], 0, "f");
    }

    void add_mappings(const at::Tensor& ids) {
        const Stack mapping = add("_group_index", ids, nodes, true, "index");
        const auto over = [&](const char* name, Stack before, const Stack& after) {
            before.insert(before.end(), mapping.begin(), mapping.end());
            before.insert(before.end(), after.begin(), after.end());
            calls_.push_back({name, before});
        };
        for (const char* op : {"sum", "argmax", "prod", "logsumexp"}) {
            over("_segment_reduce", {rows_}, {op, 0});
        }
        over("_widening_reduce", {rows_}, {"mean", 0, at::kDouble});
        over("_row_weights", {rows_}, {"std"});
        over("_broadcast", {x_}, {});
        over("_statistics", {rows_}, {"mean,std,min,max", 0});
        over("_reduction_gradient", {rows_, Tensors{x_, x_}}, {"max,std"});
        over("_segment_softmax", {rows_}, {false});
        over("_softmax_gradient", {rows_, rows_}, {true});
        over("_product_derivative", {rows_.unsqueeze(2).repeat({1, 1, 2})}, {});
    }

    void add_plans(const Tensors& plan) {
        for (const char* name :
             {"_plan_load", "_plan_keys", "_plan_gradient_keys", "_plan_counts", "_plan_inverse"}) {
            add(name, plan);
        }
        add("_plan_broadcast", plan, add("_plan_reduce", plan, rows_, "max", none_)[0]);
        add("_plan_reduce.dtype", plan, rows_, "sum", none_, at::kDouble);
        add("_plan_reduce_with_empty", plan, rows_, "prod", none_, none_, 2);
        add("_plan_reduce_many", plan, rows_, "mean,std,min,logsumexp", 0);
        add("_plan_softmax", plan, rows_, false);
    }

    void add_new_graphs() {
        const at::Tensor types = index_.remainder(2);
        add("_graph", nodes, nodes, index_, none_, none_, offsets_, types, 2);
        add("_graph_of_edge_index", table_.t(), nodes, types, 2);
        add("generalized_rspmm", table_.t(), types, rows_.select(1, 0), x_, x_, "max", "mul");
    }

    void add_graphs(const Tensors& graph) {
        for (const char* name :
             {"_graph_load", "_graph_reverse", "_graph_coo", "_graph_edge_type", "_graph_sizes"}) {
            add(name, graph);
        }
        for (const char* name : {"_graph_prepare", "_graph_degrees", "_graph_compressed"}) {
            add(name, graph, true);
        }
        add("_graph_keep", graph, 3, 64);
        add("_graph_schedule", graph, width_, at::kFloat, "spmm");
        add("_graph_with_schedule", graph, 16, 2);
        add("_graph_select", graph, index_.gt(0));
        const at::Tensor heads = x_.unsqueeze(1);
        add("_edge_product", graph, Tensors{heads, rows_.unsqueeze(1)}, Integers{0, 0},
            Integers{0, 3}, "mul", "sum", 1, "", at::kFloat, 0.0, false);
        // The gradient of a maximum, of which the last two operands decide where it flows.
        add("_edge_product", graph, Tensors{heads, heads, heads}, Integers{0, 2, 4},
            Integers{1, 0, 1}, "mul", "sum", 0, "mul", at::kFloat, 0.0, true);
        add("rspmm", graph, x_.slice(0, 0, 2), x_, rows_.select(1, 0), "mul", "max");
        add("gspmm", graph, "mul", "sum", x_, rows_.slice(1, 0, 1));
        add("gsddmm", graph, "dot", x_, x_, "u", "v");
        add("edge_softmax", graph, rows_);
        const c10::IValue hag = add("_hag", graph, 3, true)[0];
        add("_hag_load", hag);
        add("_hag_reduce", hag, x_, "sum", false, at::kFloat);
        add("hag_aggregate", hag, x_, "mean");
    }

    /// The product has the node blocks `[width, 1]` and `[width, 3]`, and two paths.
    void add_convolutions(const char* layout) {
        const Integers blocks{width_, 1, width_, 3};
        const Tensors coefficients{numbers(3, 3).view({1, 3, 3}), numbers(3, 3).view({3, 3, 1})};
        const c10::IValue product = add("_tensor_product", blocks, Integers{1, 3}, blocks,
                                        Integers{0, 1, 1, 1, 1, 0}, coefficients, layout)[0];
        const Tensors graph = stored_graph(2).tensors();
        const at::Tensor x = numbers(nodes, 4 * width_);
        const at::Tensor y = numbers(edges, 4);
        const at::Tensor w = numbers(edges, 2 * width_);
        add("_tensor_product_load", product);
        add("convolve", graph, product, x, y, w, false);
        add("convolve", graph, product, x, y, w.slice(0, 0, 2), true);
        add("_convolve", graph, product, Tensors{}, Tensors{x, y, w},
            Integers{0, 1, 0, 2, 15, 0, 1, -1, 2, 4}, false, at::kFloat);

        const at::Tensor distances = y.select(1, 0);
        for (const std::int64_t types : {1, 2}) {
            const Tensors table =
                add("_radial_table", at::arange(0, 7, 2, at::kDouble),
                    numbers(3, 16).view({3, 4, 4}),
                    numbers(types * 6, 2 * width_).view({types, 6, -1}), types > 1)[0]
                    .toTensorVector();
            add("_radial_table_load", table);
            add("convolve_radial", graph, product, x, y, distances, table);
            const Stack basis = add("_spline_basis", table[2], table[3], distances, 1);
            add("_convolve", graph, product, Tensors{table[5].flatten(0, 1), basis[1].toTensor()},
                Tensors{x, y, basis[0].toTensor()}, Integers{0, 1, 0, 2, 15}, false, at::kFloat);
        }
    }

    void add_contractions() {
        const Tensors coefficients{numbers(2, 3).view({2, 3, 1}),
                                   numbers(2, 54).view({2, 3, 3, 3, 2})};
        const c10::IValue polynomial = add("_polynomial", coefficients)[0];
        const at::Tensor x = numbers(edges, 3 * width_).view({edges, width_, 3});
        const at::Tensor w = numbers(nodes, 3 * width_).view({nodes, 3, width_});
        add("_polynomial_load", polynomial);
        const at::Tensor out = add("contract", polynomial, x, w, index_)[0].toTensor();
        add("_contract", polynomial, index_, Tensors{x, w, out, x}, 7);
    }

    void add_potentials() {
        std::ifstream stream(KEYREDUCE_FIXTURES "/potential-1/nequip.safetensors",
                             std::ios::binary);
        const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(stream), {});
        const at::Tensor file = at::tensor(bytes);
        const at::Tensor elements = ids_of({1, 8, 14, 6});
        const at::Tensor vectors = numbers(edges, 3).sin().add(1.5);
        const at::Tensor weights = numbers(nodes, 1).flatten();
        add("potential", file, elements, table_.t(), vectors);
        add("_potential", file, elements, table_.t(), vectors, true, none_, none_);
        add("_potential", file, elements, table_.t(), vectors, true, weights, vectors);
    }

    std::int64_t width_;
    at::Tensor x_;
    at::Tensor rows_;
    at::Tensor index_ = ids_of({2, 0, 2, 3, 0, 0, 3, 2, 2, 0, 3, 2});
    at::Tensor offsets_ = ids_of({0, 4, 4, 9, 12});
    at::Tensor table_ = at::stack({index_, index_.flip(0)}, 1);
    c10::IValue none_;
    std::vector<Call> calls_;
};

} // namespace keyreduce::fuzz
