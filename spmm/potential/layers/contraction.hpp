#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "spmm/potential/layer.hpp"

namespace keyreduce::detail::potential {

/// MACE's symmetric contraction. A term t is a component o of the output, followed by the
/// components i, j, … of the input, which are numbered through all blocks. It adds
///
///   out[o, u] += (Σ_k mixing[t, k] · weights[element, k, u]) · in[i, u] · in[j, u] · …
///
/// The sum over k is taken once for each element that occurs.
template <class T> class Contraction final : public Layer<T> {
public:
    Contraction(const Field& description, const ModelParts<T>& model)
        : Layer<T>(connections_of(description, model.values)), loops_(model.loops),
          by_element_(description["by_element"].flag()),
          block_(model.values[this->connections.inputs[0]].blocks[0]),
          weights_(description["weights"].tensor(
              {by_element_ ? model.elements : 1, -1, block_.channels})),
          mixing_(description["mixing"].tensor({-1, weights_.shape[1]})),
          packed_(weights_.shape[0]) {
        this->connections.keeps_inputs = true;
        const auto components_of = [&](std::int64_t value) {
            for (const Block& block : model.values[value].blocks) {
                description.require(block.channels == block_.channels,
                                    "have the same channels in all blocks");
            }
            return model.values[value].width / block_.padded;
        };
        components_ = components_of(this->connections.inputs[0]);
        read_terms(description["terms"], components_of(this->connections.output));
    }

    void forward(const Tile<T>& tile) const override {
        const Strided<T> out = tile.values[this->connections.output];
        tile.each_element(by_element_, [&](std::int64_t copy, Range atoms) {
            loops_.contract(polynomial(), rows_of(tile, copy, atoms),
                            {out[atoms.begin], out.stride});
        });
    }

    void backward(const Tile<T>& tile) const override {
        const Strided<T> grad_out = tile.gradients[this->connections.output];
        const Strided<T> grad_in = tile.gradients[this->connections.inputs[0]];
        tile.each_element(by_element_, [&](std::int64_t copy, Range atoms) {
            loops_.differentiate_contraction(polynomial(), rows_of(tile, copy, atoms),
                                             {grad_out[atoms.begin], grad_out.stride},
                                             {grad_in[atoms.begin], grad_in.stride});
        });
    }

private:
    static constexpr std::int64_t most_factors = 8;

    /// The terms that agree in their output and in their last factor form a group. The other
    /// factors of a term form its monomial.
    void read_terms(const Field& terms, std::int64_t outputs) {
        using Pair = std::pair<std::int32_t, std::int32_t>;
        std::map<Pair, std::int32_t> monomials;
        const auto times = [&](std::int32_t left, std::int32_t right) {
            if (left == 0) {
                return right;
            }
            const auto next = static_cast<std::int32_t>(1 + components_ + std::ssize(products_));
            const auto [found, is_new] = monomials.try_emplace({left, right}, next);
            if (is_new) {
                products_.push_back({left, right});
            }
            return found->second;
        };
        std::map<Pair, std::vector<Pair>> groups;
        std::int32_t row = 0;
        for (const Field& term : terms.items(mixing_.shape[0], mixing_.shape[0])) {
            const std::vector<Field> entries = term.items(2, 1 + most_factors);
            std::int32_t monomial = 0;
            std::int32_t last = 0;
            for (const Field& entry : std::span(entries).subspan(1)) {
                monomial = times(monomial, last);
                last = static_cast<std::int32_t>(1 + entry.index(components_));
            }
            groups[{last, entries[0].index(outputs)}].emplace_back(monomial, row++);
        }
        for (auto& [key, own] : groups) {
            own.resize(own.size() + (own.size() % 2), {0, -1});
            groups_.push_back({key.second, key.first, static_cast<std::int32_t>(own.size())});
            for (const auto& [monomial, mixing_row] : own) {
                terms_.push_back(monomial);
                mixing_rows_.push_back(mixing_row);
            }
        }
    }

    void pack(std::int64_t copy, T* packed) const {
        const std::int64_t paths = weights_.shape[1];
        std::vector<double> sums(block_.padded);
        for (std::int64_t term = 0; term < std::ssize(terms_); ++term) {
            std::ranges::fill(sums, 0);
            for (std::int64_t k = 0; k < paths && mixing_rows_[term] >= 0; ++k) {
                const double factor = mixing_[(mixing_rows_[term] * paths) + k];
                for (std::int64_t u = 0; u < block_.channels && factor != 0; ++u) {
                    sums[u] += factor * weights_[(((copy * paths) + k) * block_.channels) + u];
                }
            }
            for (std::int64_t u = 0; u < block_.padded; u += loops_.lanes) {
                std::copy_n(&sums[u], loops_.lanes,
                            packed + (u * std::ssize(terms_)) + (term * loops_.lanes));
            }
        }
    }

    Polynomial polynomial() const {
        return {block_.padded, components_, list_of(products_), list_of(groups_), list_of(terms_)};
    }

    PolynomialRows<T> rows_of(const Tile<T>& tile, std::int64_t copy, Range atoms) const {
        const Strided<T> in = tile.values[this->connections.inputs[0]];
        return {atoms.size(),
                packed_[copy].get(std::ssize(terms_) * block_.padded,
                                  [&](T* packed) { pack(copy, packed); }),
                {in[atoms.begin], in.stride},
                tile.scratch.reserve(2 * (1 + components_ + std::ssize(products_)) * loops_.lanes)};
    }

    const Loops<T>& loops_;
    bool by_element_;
    Block block_;
    const Tensor& weights_;
    const Tensor& mixing_;
    std::deque<PackedWeights<T>> packed_;
    std::int64_t components_ = 0;
    std::vector<Polynomial::Product> products_;
    std::vector<Polynomial::Group> groups_;
    std::vector<std::int32_t> terms_;
    /// This gives each term's row of `mixing`. It is -1 for a term that only fills up its group.
    std::vector<std::int32_t> mixing_rows_;
};

} // namespace keyreduce::detail::potential
