#pragma once

// A model is a list of layers that read and write *values*. A value has one row per atom, and
// starts at zero. Every layer adds to its output, and in the reverse pass to the gradients of its
// inputs. A sum, a bias or a residual connection is thus just a second layer with the same output.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "reduce/cpu/kernels.hpp"
#include "reduce/mapping.hpp"
#include "spmm/potential/file.hpp"
#include "spmm/potential/harmonics.hpp"
#include "spmm/potential/loops.hpp"
#include "spmm/potential/radial_tables.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"

namespace keyreduce::detail::potential {

using tensor_product::Buffer;

/// Some neighbouring columns of a value, as `[component][channel]`.
struct Block {
    std::int64_t start;
    std::int64_t channels;
    /// The channels are filled up to whole cache lines, whatever the processor's vectors hold.
    std::int64_t padded;
    std::int64_t components;
};

struct ValueLayout {
    std::vector<Block> blocks;
    std::int64_t width = 0;
    /// Rows lie an odd number of cache lines apart, so that they do not compete for the same sets.
    std::int64_t stride = 0;
};

/// The edges into the atoms of one tile. Those of its atom n are `offsets[n]` up to `offsets[n +
/// 1]`.
template <class T> struct TileEdges {
    std::vector<std::int32_t> offsets;
    /// An edge's `source` is its neighbour's row among all atoms. Its `gradient_row` is the
    /// neighbour's position among the tile's neighbours.
    std::vector<tensor_product::RadialEdge<T>> edges;
    EdgeVectors<T> vectors;
    /// These two have a row per edge, as `Harmonics` lays them out. All layers add to `gradients`.
    std::vector<T> harmonics;
    std::vector<T> gradients;
};

/// What a layer sees of the few atoms that one task computes.
template <class T> struct Tile {
    std::int64_t atoms;
    /// The tile's atoms have the rows from this one on.
    std::int64_t first_row;
    /// This gives the position in the model's list of elements for the row of every atom. Within a
    /// tile of local atoms, those of one element follow one another.
    const std::int32_t* elements;
    /// For each value, these start at the tile's first atom. A value that does not depend on the
    /// positions has a null gradient.
    std::span<const Strided<T>> values;
    std::span<const Strided<T>> gradients;
    TileEdges<T>& edges;
    /// A layer that gathers adds to these rows, one for each of the tile's neighbours.
    Strided<T> neighbour_gradients;
    /// A layer may add energies that are not scaled.
    double* energies;
    /// The reverse pass differentiates `Σ weights[atom] · energies[atom]`.
    const double* weights;
    Buffer<T>& scratch;

    std::int64_t element(std::int64_t atom) const { return elements[first_row + atom]; }

    /// Calls `body(element, atoms)` for each range of atoms that have one element. Unless
    /// `by_element`, all atoms count as the element 0.
    template <class Body> void each_element(bool by_element, Body body) const {
        for (std::int64_t first = 0, end = 0; first < atoms; first = end) {
            const std::int64_t own = by_element ? element(first) : 0;
            while (end < atoms && (!by_element || element(end) == own)) {
                ++end;
            }
            body(own, Range{first, end});
        }
    }
};

/// What a layer may know of its model while it is loaded. All of it outlives the layer.
template <class T> struct ModelParts {
    const std::vector<ValueLayout>& values;
    const Harmonics<T>& harmonics;
    std::int64_t elements;
    /// A layer that reads a radial network adds it to these tables.
    RadialTables<T>& tables;
    const cpu::Kernels& kernels;
    const Loops<T>& loops;
};

/// How a layer is connected. The stages and the memory of a model follow from these.
struct Connections {
    std::vector<std::int64_t> inputs{};
    /// This is -1 for a layer that only adds energies.
    std::int64_t output = -1;
    /// Whether it reads its first input at the neighbours, which must all have been computed.
    bool gathers = false;
    /// Whether it reads the edges. Its output then depends on the positions.
    bool reads_edges = false;
    /// Whether `backward` reads the inputs, which must then be kept.
    bool keeps_inputs = false;
    /// Whether `backward` reads the output, which then has no other writer.
    bool keeps_output = false;
};

/// A layer never changes once it is loaded, so several tiles may run it at once.
template <class T> class Layer {
public:
    explicit Layer(Connections given) : connections(std::move(given)) {}
    Layer(const Layer&) = delete;
    Layer& operator=(const Layer&) = delete;
    virtual ~Layer() = default;

    virtual void forward(const Tile<T>& tile) const = 0;
    /// This is called only if the layer's contribution depends on the positions.
    virtual void backward(const Tile<T>& /*tile*/) const {}

    Connections connections;
};

/// Returns the connections of a layer whose description has an `input` and an `output`.
inline Connections connections_of(const Field& description,
                                  const std::vector<ValueLayout>& values) {
    return {{description["input"].index(values.size())},
            description["output"].index(values.size())};
}

/// Returns the block of `value` that a field names.
inline const Block& block_of(const ValueLayout& value, const Field& field) {
    return value.blocks[field.index(value.blocks.size())];
}

/// Throws unless the input and the output of a layer have the same blocks.
inline void require_same_blocks(const Field& description, const Connections& connections,
                                const std::vector<ValueLayout>& values) {
    const auto sizes = [](const Block& block) {
        return std::pair(block.channels, block.components);
    };
    description["output"].require(std::ranges::equal(values[connections.inputs[0]].blocks,
                                                     values[connections.output].blocks, {}, sizes,
                                                     sizes),
                                  "have the blocks of the input");
}

/// Weights in the order that a loop reads them. They are arranged when they are first used, so
/// elements that never occur cost nothing.
template <class T> class PackedWeights {
public:
    /// Returns the weights. The first call has `fill(weights)` write all `size` of them.
    template <class Fill> const T* get(std::int64_t size, Fill fill) const {
        std::call_once(once_, [&] {
            tensor_product::require_memory(static_cast<double>(size) * sizeof(T),
                                           "the weights of a layer");
            fill(weights_.reserve(size));
        });
        return weights_.data();
    }

private:
    mutable std::once_flag once_;
    mutable Buffer<T> weights_;
};

template <class Row> List<Row> list_of(const std::vector<Row>& rows) {
    return {rows.data(), std::ssize(rows)};
}

template <class T> Strided<const T> to_read(Strided<T> rows) { return {rows.data, rows.stride}; }

} // namespace keyreduce::detail::potential
