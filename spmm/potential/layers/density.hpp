#pragma once

#include "spmm/potential/layer.hpp"

namespace keyreduce::detail::potential {

/// `out = in / (offset + factor · Σ_e ρ(r[e]))`, where ρ is a radial network with one result. MACE
/// normalises its messages by this density of neighbours.
template <class T> class Density final : public Layer<T> {
public:
    Density(const Field& description, const ModelParts<T>& model)
        : Layer<T>(connections_of(description, model.values)), loops_(model.loops),
          width_(model.values[this->connections.output].width),
          gradient_width_(model.harmonics.gradient_width()), line_(model.tables.lines()),
          offset_(description["offset"].number()), factor_(description["factor"].number()) {
        this->connections.reads_edges = true;
        this->connections.keeps_output = true;
        require_same_blocks(description, this->connections, model.values);
        std::vector<std::int64_t> columns(line_size<T>, -1);
        columns[0] = 0;
        model.tables.add(description["network"], 1, columns);
    }

    void forward(const Tile<T>& tile) const override {
        for (std::int64_t atom = 0; atom < tile.atoms; ++atom) {
            loops_.add_scaled(width_, scale_of(tile.edges, atom),
                              tile.values[this->connections.inputs[0]][atom],
                              tile.values[this->connections.output][atom]);
        }
    }

    void backward(const Tile<T>& tile) const override {
        TileEdges<T>& edges = tile.edges;
        const Strided<T> grad_in = tile.gradients[this->connections.inputs[0]];
        for (std::int64_t atom = 0; atom < tile.atoms; ++atom) {
            const T* const grad_out = tile.gradients[this->connections.output][atom];
            const T scale = scale_of(edges, atom);
            if (grad_in.data != nullptr) {
                loops_.add_scaled(width_, scale, grad_out, grad_in[atom]);
            }
            const T grad_density =
                static_cast<T>(-factor_) * scale *
                loops_.dot(width_, grad_out, tile.values[this->connections.output][atom]);
            for (std::int64_t e = edges.offsets[atom]; e < edges.offsets[atom + 1]; ++e) {
                edges.gradients[e * gradient_width_] +=
                    grad_density * spline_of(edges.edges[e], edges.edges[e].slopes);
            }
        }
    }

private:
    T spline_of(const tensor_product::RadialEdge<T>& edge, const T* basis) const {
        T sum = 0;
        for (int m = 0; m < tensor_product::radial_order; ++m) {
            sum += basis[m] * edge.line(line_)[m * line_size<T>];
        }
        return sum;
    }

    T scale_of(const TileEdges<T>& edges, std::int64_t atom) const {
        double density = 0;
        for (std::int64_t e = edges.offsets[atom]; e < edges.offsets[atom + 1]; ++e) {
            density += spline_of(edges.edges[e], edges.edges[e].basis);
        }
        return static_cast<T>(1 / (offset_ + (factor_ * density)));
    }

    const Loops<T>& loops_;
    std::int64_t width_;
    std::int64_t gradient_width_;
    std::int64_t line_;
    double offset_;
    double factor_;
};

} // namespace keyreduce::detail::potential
