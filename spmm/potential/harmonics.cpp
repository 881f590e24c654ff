#include "spmm/potential/harmonics.hpp"

#include <algorithm>

#include "spmm/tensor_product/cpu/radial_loops.hpp"

namespace keyreduce::detail::potential {
namespace {

/// Edges are taken this many at a time, in loops that the compiler vectorises.
constexpr std::int64_t batch_size = 32;
/// No row has more columns than this. The derivatives of all five degrees take 37.
constexpr std::int64_t most_columns = 80;

} // namespace

/// The powers of the coordinates of up to `batch_size` edges.
template <class T> class Harmonics<T>::Batch {
public:
    Batch(const EdgeVectors<T>& edges, std::int64_t first, bool normalize)
        : count(std::min(batch_size, static_cast<std::int64_t>(edges.length.size()) - first)) {
        for (int axis = 0; axis < 3; ++axis) {
            auto& powers = powers_[axis];
            std::ranges::fill(powers[0], T{1});
            std::ranges::fill(powers[1], T{0});
            for (std::int64_t e = 0; e < count; ++e) {
                powers[1][e] =
                    edges.direction[axis][first + e] * (normalize ? 1 : edges.length[first + e]);
            }
            for (int power = 2; power <= max_degree; ++power) {
                for (std::int64_t e = 0; e < batch_size; ++e) {
                    powers[power][e] = powers[power - 1][e] * powers[1][e];
                }
            }
        }
    }

    T value(const Term& term, std::int64_t e) const {
        return term.coefficient * powers_[0][term.powers[0]][e] * powers_[1][term.powers[1]][e] *
               powers_[2][term.powers[2]][e];
    }

    std::int64_t count;

private:
    T powers_[3][max_degree + 1][batch_size];
};

template <class T>
Harmonics<T>::Harmonics(const Field& description) : normalize_(description["normalize"].flag()) {
    for (const Field& block : description["blocks"].items(1, max_degree + 1)) {
        const auto degree = static_cast<int>(block["degree"].integer(0, max_degree));
        const std::int64_t components = (2 * degree) + 1;
        const Tensor& coefficients =
            block["coefficients"].tensor({components, degree + 1, degree + 1});
        for (std::int64_t index = 0; index < coefficients.size; ++index) {
            if (coefficients[index] == 0) {
                continue;
            }
            const std::int64_t j = index / (degree + 1) / (degree + 1);
            const auto a = static_cast<int>(index / (degree + 1) % (degree + 1));
            const auto b = static_cast<int>(index % (degree + 1));
            block["coefficients"].require(a + b <= degree, "have no term above its degree");
            const Term term{
                width_ + j, {a, b, degree - a - b}, static_cast<T>(coefficients[index])};
            terms_.push_back(term);
            for (int axis = 0; axis < 3; ++axis) {
                Term slope{gradient_width_ + 1 + j, term.powers,
                           term.coefficient * static_cast<T>(term.powers[axis])};
                if (--slope.powers[axis] >= 0) {
                    slopes_[axis].push_back(slope);
                }
            }
        }
        blocks_.push_back(components);
        radial_columns_.push_back(gradient_width_);
        width_ += components;
        gradient_width_ += tensor_product::gradient_size(components);
    }
}

template <class T> void Harmonics<T>::evaluate(const EdgeVectors<T>& edges, T* rows) const {
    for (std::int64_t first = 0; first < std::ssize(edges.length); first += batch_size) {
        const Batch batch(edges, first, normalize_);
        T columns[most_columns][batch_size];
        std::for_each_n(columns, width_, [](auto& column) { std::ranges::fill(column, T{0}); });
        for (const Term term : terms_) {
            for (std::int64_t e = 0; e < batch_size; ++e) {
                columns[term.column][e] += batch.value(term, e);
            }
        }
        for (std::int64_t j = 0; j < width_; ++j) {
            for (std::int64_t e = 0; e < batch.count; ++e) {
                rows[((first + e) * width_) + j] = columns[j][e];
            }
        }
    }
}

// With g = Σ_j dE/dy[j] · ∇y[j] and the direction n, the derivative by the vector is
// dE/dr · n + (g − (g · n) n) / r. For harmonics of the vector itself, it is dE/dr · n + g.
template <class T>
void Harmonics<T>::differentiate(const EdgeVectors<T>& edges, const T* rows,
                                 std::array<T, 3>* results) const {
    for (std::int64_t first = 0; first < std::ssize(edges.length); first += batch_size) {
        const Batch batch(edges, first, normalize_);
        T columns[most_columns][batch_size];
        for (std::int64_t j = 0; j < gradient_width_; ++j) {
            std::fill(columns[j] + batch.count, columns[j] + batch_size, T{0});
            for (std::int64_t e = 0; e < batch.count; ++e) {
                columns[j][e] = rows[((first + e) * gradient_width_) + j];
            }
        }
        T g[3][batch_size] = {};
        for (int axis = 0; axis < 3; ++axis) {
            for (const Term term : slopes_[axis]) {
                for (std::int64_t e = 0; e < batch_size; ++e) {
                    g[axis][e] += batch.value(term, e) * columns[term.column][e];
                }
            }
        }
        for (std::int64_t e = 0; e < batch.count; ++e) {
            const T n[3] = {edges.direction[0][first + e], edges.direction[1][first + e],
                            edges.direction[2][first + e]};
            const T scale = normalize_ ? 1 / edges.length[first + e] : 1;
            T along = normalize_ ? -scale * (g[0][e] * n[0] + g[1][e] * n[1] + g[2][e] * n[2]) : 0;
            for (const std::int64_t column : radial_columns_) {
                along += columns[column][e];
            }
            for (int axis = 0; axis < 3; ++axis) {
                results[first + e][axis] = (along * n[axis]) + (scale * g[axis][e]);
            }
        }
    }
}

template class Harmonics<float>;
template class Harmonics<double>;

} // namespace keyreduce::detail::potential
