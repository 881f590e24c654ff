#pragma once

#include <cmath>

#include "spmm/potential/layer.hpp"

namespace keyreduce::detail::potential {

/// The repulsion of two nuclei, as in the potential of Ziegler, Biersack and Littmark. Each edge of
/// length r adds this to the energy of its centre, with numbers for its pair of elements:
///
///   strength / r · Σ_k weights[k] · exp(−decays[k] · screening · r) · envelope(r / cutoff)
///
/// The envelope is `polynomial_envelope`.
template <class T> class ScreenedCoulomb final : public Layer<T> {
public:
    ScreenedCoulomb(const Field& description, const ModelParts<T>& model)
        : Layer<T>({.reads_edges = true}), elements_(model.elements),
          gradient_width_(model.harmonics.gradient_width()), power_(description["power"].number()),
          weights_(description["weights"].tensor({-1})),
          decays_(description["decays"].tensor({weights_.size})),
          strengths_(description["strengths"].tensor({elements_, elements_})),
          screenings_(description["screenings"].tensor({elements_, elements_})),
          cutoffs_(description["cutoffs"].tensor({elements_, elements_})) {}

    /// No later layer changes these energies, so their derivative is added here already.
    void forward(const Tile<T>& tile) const override {
        TileEdges<T>& edges = tile.edges;
        for (std::int64_t atom = 0; atom < tile.atoms; ++atom) {
            for (std::int64_t e = edges.offsets[atom]; e < edges.offsets[atom + 1]; ++e) {
                const std::int64_t pair =
                    (tile.element(atom) * elements_) + tile.elements[edges.edges[e].source];
                const double r = edges.vectors.length[e];
                if (r < cutoffs_[pair]) {
                    const auto [energy, slope] = evaluate(pair, r);
                    tile.energies[atom] += energy;
                    edges.gradients[e * gradient_width_] +=
                        static_cast<T>(tile.weights[atom] * slope);
                }
            }
        }
    }

private:
    /// Returns the energy and its derivative by r.
    std::pair<double, double> evaluate(std::int64_t pair, double r) const {
        double sum = 0;
        double sum_slope = 0;
        for (std::int64_t k = 0; k < weights_.size; ++k) {
            const double rate = -decays_[k] * screenings_[pair];
            const double term = weights_[k] * std::exp(rate * r);
            sum += term;
            sum_slope += rate * term;
        }
        const double p = power_;
        const double x = r / cutoffs_[pair];
        const double rest = 1 - x;
        const double envelope = polynomial_envelope(x, p);
        const double envelope_slope = -p * (p + 1) * (p + 2) / 2 * std::pow(x, p) * rest * rest / r;
        const double coulomb = strengths_[pair] / r;
        return {coulomb * sum * envelope,
                coulomb * (((sum_slope - (sum / r)) * envelope) + (sum * envelope_slope))};
    }

    std::int64_t elements_;
    std::int64_t gradient_width_;
    double power_;
    const Tensor& weights_;
    const Tensor& decays_;
    const Tensor& strengths_;
    const Tensor& screenings_;
    const Tensor& cutoffs_;
};

} // namespace keyreduce::detail::potential
