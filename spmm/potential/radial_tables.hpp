#pragma once

// The splines of a model's radial networks. A model of 89 elements may have thousands of kinds of
// pairs, so each kind is fitted when an edge first needs it.

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "spmm/potential/radial_networks.hpp"
#include "spmm/potential/spline.hpp"
#include "spmm/tensor_product/cpu/buffer.hpp"

namespace keyreduce::detail::potential {

/// The results of all networks for one kind of pair. They share their knots, so an edge finds its
/// interval and its basis functions once for all layers.
template <class T> struct RadialTable {
    SplineBasis basis;
    /// These are laid out as `tensor_product::RadialEdge` says.
    tensor_product::Buffer<T> coefficients;
    std::int32_t stride;

    /// Sets the rows, the basis and the slopes of an edge whose `length` is at most its cutoff.
    void locate(double length, double inverse_cutoff, tensor_product::RadialEdge<T>& edge) const {
        const double x = std::min(length * inverse_cutoff, 1.0);
        const std::int64_t interval = basis.interval_of(x);
        basis.evaluate(x, interval, inverse_cutoff, edge.basis, edge.slopes);
        edge.rows = coefficients.data() + (interval * line_size<T>);
        edge.stride = stride;
    }
};

template <class T> class RadialTables {
public:
    /// `numbers` are those of the model's elements, and must outlive the tables.
    RadialTables(const Field& description, const std::vector<std::int32_t>& numbers,
                 const Loops<double>& loops);

    /// Returns how many cache lines of columns a table has.
    std::int64_t lines() const { return lines_; }
    /// Appends the `columns` of a network to the tables, while the model is loaded. See
    /// `RadialNetwork` for the arguments.
    void add(const Field& network, std::int64_t results, std::span<const std::int64_t> columns);

    /// Returns the table of the edges from one element into another. Any thread may call this.
    std::shared_ptr<const RadialTable<T>> of(std::int64_t centre, std::int64_t neighbour) const;

private:
    struct Entry {
        /// The thread that fits the table holds this, so other pairs can be fitted meanwhile.
        std::mutex fitting;
        std::unique_ptr<const RadialTable<T>> table;
        /// `mutex_` guards these two.
        std::int64_t bytes = 0;
        std::uint64_t last_use = 0;
    };

    RadialTable<T> fit(const PairKind& pair) const;
    /// Drops the idle tables that were used longest ago, and throws if memory is running out.
    void make_room() const;

    const std::vector<std::int32_t>& numbers_;
    const Loops<double>& loops_;
    RadialEmbedding embedding_;
    double tolerance_;
    std::vector<RadialNetwork> networks_;
    /// The hidden values of the networks lie side by side, from these columns on.
    std::vector<std::int64_t> starts_{0};
    std::int64_t lines_ = 0;
    bool reads_elements_ = false;

    mutable std::mutex mutex_;
    mutable std::map<PairKind, std::shared_ptr<Entry>> entries_;
    mutable std::uint64_t uses_ = 0;
};

} // namespace keyreduce::detail::potential
