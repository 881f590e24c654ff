#pragma once

// The two layers that only look up numbers by an atom's element.

#include "spmm/potential/layer.hpp"

namespace keyreduce::detail::potential {

/// `out[u] += rows[element, u]`, for one block of scalars. This is also how a bias is added.
template <class T> class Embedding final : public Layer<T> {
public:
    Embedding(const Field& description, const ModelParts<T>& model)
        : Layer<T>({.output = description["output"].index(model.values.size())}),
          loops_(model.loops),
          block_(block_of(model.values[this->connections.output], description["block"])) {
        description["block"].require(block_.components == 1, "be a block of scalars");
        const Tensor& rows = description["rows"].tensor({model.elements, block_.channels});
        rows_.resize(model.elements * block_.padded);
        for (std::int64_t index = 0; index < rows.size; ++index) {
            rows_[(index / block_.channels * block_.padded) + (index % block_.channels)] =
                static_cast<T>(rows[index]);
        }
    }

    void forward(const Tile<T>& tile) const override {
        for (std::int64_t atom = 0; atom < tile.atoms; ++atom) {
            loops_.add_scaled(block_.padded, 1, &rows_[tile.element(atom) * block_.padded],
                              tile.values[this->connections.output][atom] + block_.start);
        }
    }

private:
    const Loops<T>& loops_;
    Block block_;
    std::vector<T> rows_;
};

/// `out += factors[element] · in`, between values with the same blocks.
template <class T> class Scale final : public Layer<T> {
public:
    Scale(const Field& description, const ModelParts<T>& model)
        : Layer<T>(connections_of(description, model.values)), loops_(model.loops),
          width_(model.values[this->connections.output].width),
          factors_(description["factors"].tensor({model.elements}).template as<T>()) {
        require_same_blocks(description, this->connections, model.values);
    }

    void forward(const Tile<T>& tile) const override {
        add(tile, tile.values[this->connections.inputs[0]], tile.values[this->connections.output]);
    }

    void backward(const Tile<T>& tile) const override {
        add(tile, tile.gradients[this->connections.output],
            tile.gradients[this->connections.inputs[0]]);
    }

private:
    void add(const Tile<T>& tile, Strided<T> from, Strided<T> to) const {
        for (std::int64_t atom = 0; atom < tile.atoms; ++atom) {
            loops_.add_scaled(width_, factors_[tile.element(atom)], from[atom], to[atom]);
        }
    }

    const Loops<T>& loops_;
    std::int64_t width_;
    std::vector<T> factors_;
};

} // namespace keyreduce::detail::potential
