#pragma once

// A potential as its file describes it. It never changes once it is loaded.

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "spmm/potential/layer.hpp"
#include "spmm/potential/plan.hpp"

namespace keyreduce::detail::potential {

/// The elements that a model knows, and the cutoff of each pair of them.
class Elements {
public:
    explicit Elements(const Field& description);

    const std::vector<std::int32_t>& numbers() const { return numbers_; }
    std::int64_t count() const { return std::ssize(numbers_); }
    /// Returns the position in `numbers` of the element of this `atom`, or throws.
    std::int32_t find(std::int32_t number, std::int64_t atom) const;

    /// Returns the cutoffs of the edges into an atom of this element, by the neighbour's element.
    const double* cutoffs(std::int64_t centre) const { return &cutoffs_[centre * count()]; }
    double largest_cutoff() const { return largest_cutoff_; }

private:
    static constexpr std::int32_t heaviest = 255;

    std::vector<std::int32_t> numbers_;
    std::array<std::int32_t, heaviest + 1> positions_{};
    std::vector<double> cutoffs_;
    double largest_cutoff_;
};

/// An atom's energy is `scales[element] · value + shifts[element]`, in float64.
struct Readout {
    std::int64_t value;
    std::vector<double> scales;
    std::vector<double> shifts;
};

template <class T> class Model {
public:
    /// The file of `description` must outlive the model.
    Model(const Field& description, const cpu::Kernels& kernels);

    const Loops<T>& loops;
    Elements elements;
    Harmonics<T> harmonics;
    RadialTables<T> tables;
    std::vector<ValueLayout> values;
    std::vector<std::unique_ptr<Layer<T>>> layers;
    Readout readout;
    Plan plan;
};

} // namespace keyreduce::detail::potential
