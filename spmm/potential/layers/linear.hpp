#pragma once

#include <deque>

#include "spmm/potential/layer.hpp"

namespace keyreduce::detail::potential {

/// An equivariant linear map: `out[b][m, v] += Σ_u in[a][m, u] · weights[u, v]`, for some pairs of
/// blocks a and b. The weights may depend on the atom's element.
template <class T> class Linear final : public Layer<T> {
public:
    Linear(const Field& description, const ModelParts<T>& model)
        : Layer<T>(connections_of(description, model.values)), loops_(model.loops),
          by_element_(description["by_element"].flag()) {
        const std::int64_t copies = by_element_ ? model.elements : 1;
        for (const Field& part : description["parts"].items(0, 1 << 16)) {
            const Block& in = block_of(model.values[this->connections.inputs[0]], part["from"]);
            const Block& out = block_of(model.values[this->connections.output], part["to"]);
            part["to"].require(in.components == out.components, "have the components of 'from'");
            const Tensor& weights = part["weights"].tensor({copies, in.channels, out.channels});
            forward_.add(in, out, {&weights, out.channels, 1});
            backward_.add(out, in, {&weights, 1, out.channels});
        }
        forward_.packed.resize(copies);
        backward_.packed.resize(copies);
    }

    void forward(const Tile<T>& tile) const override {
        apply(forward_, tile, tile.values[this->connections.inputs[0]],
              tile.values[this->connections.output]);
    }

    void backward(const Tile<T>& tile) const override {
        apply(backward_, tile, tile.gradients[this->connections.output],
              tile.gradients[this->connections.inputs[0]]);
    }

private:
    /// A matrix of the file, or its transpose.
    struct StoredMatrix {
        const Tensor* tensor;
        std::int64_t row_stride;
        std::int64_t column_stride;
    };

    struct Part {
        BlockProduct product;
        StoredMatrix matrix;
        std::int64_t columns;
        /// The part's panels start this many elements into the packed weights.
        std::int64_t start;
    };

    /// The map, or its transpose.
    struct Direction {
        std::vector<Part> parts;
        std::int64_t size = 0;
        std::deque<PackedWeights<T>> packed;

        void add(const Block& in, const Block& out, StoredMatrix matrix) {
            parts.push_back(
                {{in.components, in.start, in.padded, in.channels, out.start, out.padded},
                 matrix,
                 out.channels,
                 size});
            size += in.channels * out.padded;
        }
    };

    void pack(const Direction& direction, std::int64_t copy, T* to) const {
        for (const Part& part : direction.parts) {
            const StoredMatrix matrix = part.matrix;
            const std::int64_t first = copy * part.product.depth * part.columns;
            const auto entry = [&](std::int64_t u, std::int64_t v) {
                const std::int64_t at =
                    first + (u * matrix.row_stride) + (v * matrix.column_stride);
                return v < part.columns ? (*matrix.tensor)[at] : 0;
            };
            pack_panels(loops_, part.product, entry, to + part.start);
        }
    }

    void apply(const Direction& direction, const Tile<T>& tile, Strided<T> in,
               Strided<T> out) const {
        tile.each_element(by_element_, [&](std::int64_t copy, Range atoms) {
            const T* const weights = direction.packed[copy].get(
                direction.size, [&](T* to) { pack(direction, copy, to); });
            for (const Part& part : direction.parts) {
                loops_.multiply(part.product, weights + part.start, atoms.size(),
                                {in[atoms.begin], in.stride}, {out[atoms.begin], out.stride});
            }
        });
    }

    const Loops<T>& loops_;
    bool by_element_;
    Direction forward_;
    Direction backward_;
};

} // namespace keyreduce::detail::potential
