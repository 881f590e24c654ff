#include "spmm/potential/model.hpp"

#include <algorithm>
#include <type_traits>

#include "spmm/potential/errors.hpp"
#include "spmm/potential/layers/by_element.hpp"
#include "spmm/potential/layers/contraction.hpp"
#include "spmm/potential/layers/convolution.hpp"
#include "spmm/potential/layers/density.hpp"
#include "spmm/potential/layers/gate.hpp"
#include "spmm/potential/layers/linear.hpp"
#include "spmm/potential/layers/screened_coulomb.hpp"

namespace keyreduce::detail::cpu {
KEYREDUCE_DECLARE_PER_ISA(extern const potential::LoopsByType potential_loops)
} // namespace keyreduce::detail::cpu

namespace keyreduce::detail::potential {
namespace {

/// These limits are far beyond any model, and keep every product of sizes from overflowing.
constexpr std::int64_t most_entries = 1 << 12;
constexpr std::int64_t most_channels = 1 << 14;
constexpr std::int64_t most_columns_of_a_value = 1 << 20;

template <class T> const Loops<T>& layer_loops_of(const cpu::Kernels& kernels) {
    const LoopsByType& loops = KEYREDUCE_OF_ISA(kernels, potential_loops);
    if constexpr (std::is_same_v<T, float>) {
        return loops.float32;
    } else {
        return loops.float64;
    }
}

std::vector<ValueLayout> layouts_of(const Field& values, std::int64_t line) {
    std::vector<ValueLayout> layouts;
    for (const Field& value : values.items(1, most_entries)) {
        ValueLayout& layout = layouts.emplace_back();
        for (const Field& block : value.items(1, most_entries)) {
            const std::int64_t channels = block["channels"].integer(1, most_channels);
            const std::int64_t degree = block["degree"].integer(0, max_components / 2);
            layout.blocks.push_back(
                {layout.width, channels, ceil_div(channels, line) * line, (2 * degree) + 1});
            layout.width += layout.blocks.back().padded * layout.blocks.back().components;
        }
        value.require(layout.width <= most_columns_of_a_value, "have at most 2**20 columns");
        layout.stride = ((layout.width / line) | 1) * line;
    }
    return layouts;
}

/// A new kind of layer needs only a line here.
template <class T>
std::unique_ptr<Layer<T>> layer_of(const Field& description, const ModelParts<T>& model) {
    const std::string& kind = description["kind"].text();
    if (kind == "embedding") {
        return std::make_unique<Embedding<T>>(description, model);
    }
    if (kind == "scale") {
        return std::make_unique<Scale<T>>(description, model);
    }
    if (kind == "linear") {
        return std::make_unique<Linear<T>>(description, model);
    }
    if (kind == "gate") {
        return std::make_unique<Gate<T>>(description, model);
    }
    if (kind == "convolution") {
        return std::make_unique<Convolution<T>>(description, model);
    }
    if (kind == "density") {
        return std::make_unique<Density<T>>(description, model);
    }
    if (kind == "contraction") {
        return std::make_unique<Contraction<T>>(description, model);
    }
    if (kind == "screened_coulomb") {
        return std::make_unique<ScreenedCoulomb<T>>(description, model);
    }
    refuse("the file has a layer of the kind '", kind, "', which this keyreduce does not know");
}

template <class T>
std::vector<std::unique_ptr<Layer<T>>> layers_of(const Field& layers, const ModelParts<T>& model) {
    std::vector<std::unique_ptr<Layer<T>>> result;
    for (const Field& layer : layers.items(1, most_entries)) {
        result.push_back(layer_of(layer, model));
    }
    return result;
}

Readout readout_of(const Field& energy, const std::vector<ValueLayout>& values,
                   std::int64_t elements) {
    const std::int64_t value = energy["value"].index(values.size());
    const std::vector<Block>& blocks = values[value].blocks;
    energy["value"].require(blocks.size() == 1 && blocks[0].channels * blocks[0].components == 1,
                            "be a single scalar");
    return {value, energy["scales"].tensor({elements}).as<double>(),
            energy["shifts"].tensor({elements}).as<double>()};
}

template <class T> Plan plan_of(const Model<T>& model) {
    std::vector<Connections> connections;
    for (const auto& layer : model.layers) {
        connections.push_back(layer->connections);
    }
    return {connections, model.values, model.readout.value};
}

} // namespace

Elements::Elements(const Field& description) {
    positions_.fill(-1);
    for (const Field& element : description["elements"].items(1, heaviest + 1)) {
        const std::int64_t number =
            element.integer(numbers_.empty() ? 0 : numbers_.back() + 1, heaviest);
        positions_.at(number) = static_cast<std::int32_t>(numbers_.size());
        numbers_.push_back(static_cast<std::int32_t>(number));
    }
    cutoffs_ = description["cutoffs"].tensor({count(), count()}).as<double>();
    largest_cutoff_ = std::ranges::max(cutoffs_);
    description["cutoffs"].require(std::ranges::min(cutoffs_) >= 1e-3 && largest_cutoff_ <= 1e3,
                                   "lie between 0.001 and 1000");
}

std::int32_t Elements::find(std::int32_t number, std::int64_t atom) const {
    if (number < 0 || number > heaviest || positions_.at(number) < 0) {
        std::string known;
        for (const std::int32_t one : numbers_) {
            known += (known.empty() ? "" : ", ") + std::to_string(one);
        }
        refuse("atom ", atom, " has the atomic number ", number,
               ", an element that the potential does not know. It knows ", known);
    }
    return positions_.at(number);
}

template <class T>
Model<T>::Model(const Field& description, const cpu::Kernels& kernels)
    : loops(layer_loops_of<T>(kernels)), elements(description), harmonics(description["harmonics"]),
      tables(description["radial"], elements.numbers(), layer_loops_of<double>(kernels)),
      values(layouts_of(description["values"], line_size<T>)),
      layers(layers_of<T>(description["layers"],
                          {values, harmonics, elements.count(), tables, kernels, loops})),
      readout(readout_of(description["energy"], values, elements.count())), plan(plan_of(*this)) {}

template class Model<float>;
template class Model<double>;

} // namespace keyreduce::detail::potential
