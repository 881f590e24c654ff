#pragma once

#include <algorithm>
#include <bit>
#include <iterator>
#include <memory>
#include <stdexcept>

#include "spmm/potential/layer.hpp"
#include "spmm/tensor_product/cpu/radial_product.hpp"

namespace keyreduce::detail::potential {

/// `out[c][k, u] += Σ_e w_p(r[e])[u] · Σ_ij C_p[i, j, k] · in[neighbour(e)][a][i, u] · y[e][b][j]`,
/// for each path p = (a, b, c). The weights w are a spline, and y are the harmonics.
template <class T> class Convolution final : public Layer<T> {
public:
    Convolution(const Field& description, const ModelParts<T>& model)
        : Layer<T>(connections_of(description, model.values)), harmonics_(model.harmonics) {
        this->connections.gathers = true;
        this->connections.reads_edges = true;
        Lists lists(model, this->connections);
        for (const Field& path : description["paths"].items(1, 1 << 12)) {
            lists.add_path(path);
        }
        try {
            product_ = std::make_unique<tensor_product::RadialProduct<T>>(
                lists.coefficients(), model.tables.lines(), model.kernels);
        } catch (const std::invalid_argument& error) {
            description.fail(std::string("be a convolution, but ") + error.what());
        }
        std::vector<std::int64_t> columns;
        for (const std::int64_t first : product_->weight_of_line()) {
            std::copy_n(&lists.columns[first], line_size<T>, std::back_inserter(columns));
        }
        model.tables.add(description["network"], lists.weights, columns);
    }

    void forward(const Tile<T>& tile) const override {
        product_->sum(range_of(tile), tile.values[this->connections.output], tile.scratch);
    }

    void backward(const Tile<T>& tile) const override {
        product_->differentiate(range_of(tile),
                                {to_read(tile.gradients[this->connections.output]),
                                 tile.neighbour_gradients,
                                 {tile.edges.gradients.data(), harmonics_.gradient_width()}},
                                tile.scratch);
    }

private:
    /// Collects the product in the form that the kernels read, with padded channels.
    struct Lists {
        const ValueLayout& input;
        const ValueLayout& output;
        std::vector<tensor_product::FeatureBlock> blocks[tensor_product::block_slot_count];
        std::vector<tensor_product::Path> paths;
        std::vector<tensor_product::Coefficient> nonzeros;
        std::int64_t attributes = 0;
        std::int64_t weights = 0;
        /// This gives the network's column for each padded weight, or -1.
        std::vector<std::int64_t> columns;

        Lists(const ModelParts<T>& model, const Connections& connections)
            : input(model.values[connections.inputs[0]]), output(model.values[connections.output]) {
            for (const Block& block : input.blocks) {
                blocks[tensor_product::source].push_back(
                    {block.start, block.padded, block.components});
            }
            for (const std::int64_t components : model.harmonics.blocks()) {
                blocks[tensor_product::edge].push_back({attributes, 1, components});
                attributes += components;
            }
            for (const Block& block : output.blocks) {
                blocks[tensor_product::destination].push_back(
                    {block.start, block.padded, block.components});
            }
        }

        void add_path(const Field& path) {
            const std::int64_t a = path["from"].index(input.blocks.size());
            const std::int64_t b = path["harmonics"].index(blocks[tensor_product::edge].size());
            const std::int64_t c = path["to"].index(output.blocks.size());
            path["to"].require(input.blocks[a].channels == output.blocks[c].channels,
                               "have the channels of 'from'");
            const std::int64_t sizes[] = {input.blocks[a].components,
                                          blocks[tensor_product::edge][b].components,
                                          output.blocks[c].components};
            const Tensor& values = path["coefficients"].tensor({sizes[0], sizes[1], sizes[2]});
            const std::int64_t first = std::ssize(nonzeros);
            for (std::int64_t j = 0; j < sizes[1]; ++j) {
                for (std::int64_t i = 0; i < sizes[0]; ++i) {
                    for (std::int64_t k = 0; k < sizes[2]; ++k) {
                        if (const double value = values[((i * sizes[1] + j) * sizes[2]) + k];
                            value != 0) {
                            nonzeros.push_back({{i, j, k}, {std::bit_cast<std::int64_t>(value)}});
                        }
                    }
                }
            }
            paths.push_back({{a, b, c}, std::ssize(columns), first, std::ssize(nonzeros)});
            for (std::int64_t u = 0; u < input.blocks[a].padded; ++u) {
                columns.push_back(u < input.blocks[a].channels ? weights++ : -1);
            }
            path.require(columns.size() <= (1 << 20), "have fewer channels");
        }

        tensor_product::Coefficients coefficients() const {
            return {.blocks = {list_of(blocks[0]), list_of(blocks[1]), list_of(blocks[2])},
                    .paths = list_of(paths),
                    .coefficients = list_of(nonzeros),
                    .width = {input.width, attributes, output.width, std::ssize(columns)},
                    .mul_ir = false};
        }
    };

    tensor_product::RadialRange<T> range_of(const Tile<T>& tile) const {
        const Strided<T> features = tile.values[this->connections.inputs[0]];
        return {tile.atoms,
                tile.edges.offsets.data(),
                tile.edges.edges.data(),
                {tile.edges.harmonics.data(), harmonics_.width()},
                {features[-tile.first_row], features.stride}};
    }

    const Harmonics<T>& harmonics_;
    std::unique_ptr<tensor_product::RadialProduct<T>> product_;
};

} // namespace keyreduce::detail::potential
