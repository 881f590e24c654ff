#pragma once

#include "spmm/potential/activation.hpp"
#include "spmm/potential/layer.hpp"

namespace keyreduce::detail::potential {

/// Each part applies an activation to a block of scalars. It gives the result itself, or multiplies
/// another block by it, channel by channel.
template <class T> class Gate final : public Layer<T> {
public:
    Gate(const Field& description, const ModelParts<T>& model)
        : Layer<T>(connections_of(description, model.values)), loops_(model.loops) {
        this->connections.keeps_inputs = true;
        const ValueLayout& input = model.values[this->connections.inputs[0]];
        for (const Field& part : description["parts"].items(1, 1 << 16)) {
            const Block& scalars = block_of(input, part["scalars"]);
            const Block& gated = part.has("gated") ? block_of(input, part["gated"]) : scalars;
            const Block& out = block_of(model.values[this->connections.output], part["to"]);
            part.require(scalars.components == 1 && gated.components == out.components &&
                             scalars.channels == out.channels && gated.channels == out.channels,
                         "name blocks whose sizes fit together");
            parts_.push_back({activation_of(part["activation"]), part["factor"].number(),
                              out.padded, out.components, scalars.start,
                              part.has("gated") ? gated.start : -1, out.start});
        }
    }

    void forward(const Tile<T>& tile) const override {
        const Strided<T> in = tile.values[this->connections.inputs[0]];
        for (std::int64_t atom = 0; atom < tile.atoms; ++atom) {
            for (const GatePart& part : parts_) {
                loops_.gate(part, in[atom], tile.values[this->connections.output][atom]);
            }
        }
    }

    void backward(const Tile<T>& tile) const override {
        const std::int64_t input = this->connections.inputs[0];
        for (std::int64_t atom = 0; atom < tile.atoms; ++atom) {
            for (const GatePart& part : parts_) {
                loops_.differentiate_gate(part, tile.values[input][atom],
                                          tile.gradients[this->connections.output][atom],
                                          tile.gradients[input][atom]);
            }
        }
    }

private:
    const Loops<T>& loops_;
    std::vector<GatePart> parts_;
};

} // namespace keyreduce::detail::potential
