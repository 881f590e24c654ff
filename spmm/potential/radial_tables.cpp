#include "spmm/potential/radial_tables.hpp"

#include <algorithm>

#include "spmm/potential/errors.hpp"
#include "spmm/potential/forks.hpp"

namespace keyreduce::detail::potential {
namespace {

/// The tables that no call uses may take this many bytes. A run over many compounds would otherwise
/// keep gigabytes.
constexpr std::int64_t most_idle_bytes = std::int64_t{128} << 20;

} // namespace

template <class T>
RadialTables<T>::RadialTables(const Field& description, const std::vector<std::int32_t>& numbers,
                              const Loops<double>& loops)
    : numbers_(numbers), loops_(loops), embedding_(description, std::ssize(numbers)),
      tolerance_(description["tolerance"].number()) {
    description["tolerance"].require(tolerance_ >= 1e-10 && tolerance_ <= 1,
                                     "lie between 1e-10 and 1");
}

template <class T>
void RadialTables<T>::add(const Field& network, std::int64_t results,
                          std::span<const std::int64_t> columns) {
    network.require(networks_.size() < 64, "be one of at most 64 networks");
    const RadialNetwork& added = networks_.emplace_back(
        network, embedding_.width(), std::ssize(numbers_), results, columns, loops_);
    starts_.push_back(starts_.back() + added.hidden_width());
    lines_ += std::ssize(columns) / line_size<T>;
    reads_elements_ = reads_elements_ || added.reads_elements();
}

template <class T>
std::shared_ptr<const RadialTable<T>> RadialTables<T>::of(std::int64_t centre,
                                                          std::int64_t neighbour) const {
    const PairKind pair{embedding_.radius_of(centre, neighbour), reads_elements_ ? centre : 0,
                        reads_elements_ ? neighbour : 0};
    const auto no_fork = delay_forks();
    std::shared_ptr<Entry> entry;
    {
        const std::scoped_lock lock(mutex_);
        std::shared_ptr<Entry>& stored = entries_[pair];
        entry = stored = stored ? stored : std::make_shared<Entry>();
        entry->last_use = ++uses_;
    }
    const std::scoped_lock fitting(entry->fitting);
    if (!entry->table) {
        try {
            entry->table = std::make_unique<RadialTable<T>>(fit(pair));
        } catch (const std::invalid_argument& error) {
            refuse("the radial networks cannot be tabulated for the atomic numbers ",
                   numbers_[centre], " and ", numbers_[neighbour], ": ", error.what());
        }
        const std::scoped_lock lock(mutex_);
        entry->bytes = entry->table->coefficients.capacity() * std::int64_t{sizeof(T)};
        make_room();
    }
    return {entry, entry->table.get()};
}

template <class T> RadialTable<T> RadialTables<T>::fit(const PairKind& pair) const {
    const std::int64_t width = starts_.back();
    const auto evaluate = [&](std::span<const double> places) {
        std::vector<double> inputs(places.size() * embedding_.width());
        std::vector<double> factors;
        for (const double x : places) {
            double* const own = &inputs[factors.size() * embedding_.width()];
            factors.push_back(embedding_.evaluate(x, pair.radius, own));
        }
        std::vector<double> hidden(places.size() * width);
        for (std::size_t at = 0; at < networks_.size(); ++at) {
            networks_[at].evaluate({inputs.data(), embedding_.width()}, pair, factors,
                                   {&hidden[starts_[at]], width});
        }
        return hidden;
    };
    const auto norms = [&](std::int64_t at, std::span<const double> hidden) {
        return networks_[at].norms_of({&hidden[starts_[at]], width}, std::ssize(hidden) / width);
    };
    auto [basis, hidden] = fit_spline(
        {width, evaluate, std::ssize(networks_), norms, embedding_.breaks()}, tolerance_);

    constexpr std::int64_t line = line_size<T>;
    const std::int64_t rows = basis.rows();
    // Lines that lie an odd number of rows apart do not compete for the same cache sets.
    const std::int64_t stride = (rows | 1) * line;
    const std::int64_t size = stride * (lines_ + tensor_product::most_sum_vectors);
    tensor_product::require_memory(static_cast<double>(size) * sizeof(T), "the spline");
    RadialTable<T> table{std::move(basis), tensor_product::Buffer<T>(size),
                         static_cast<std::int32_t>(stride)};
    T* first = table.coefficients.data();
    for (std::size_t at = 0; at < networks_.size(); ++at) {
        const std::int64_t lines = networks_[at].columns() / line;
        for (std::int64_t row = 0; row < rows; row += max_tile_atoms) {
            const std::int64_t count = std::min(max_tile_atoms, rows - row);
            const std::vector<double> results =
                networks_[at].results_of({&hidden[(row * width) + starts_[at]], width}, count);
            for (std::int64_t piece = 0; piece < count * lines; ++piece) {
                std::copy_n(&results[piece * line], line,
                            first + (piece % lines * stride) + ((row + (piece / lines)) * line));
            }
        }
        first += lines * stride;
    }
    return table;
}

template <class T> void RadialTables<T>::make_room() const {
    std::vector<typename decltype(entries_)::iterator> idle;
    std::int64_t in_use = 0;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
        if (entry->second.use_count() == 1) {
            idle.push_back(entry);
        } else {
            in_use += entry->second->bytes;
        }
    }
    std::ranges::sort(idle, std::greater(), [](auto entry) { return entry->second->last_use; });
    std::int64_t bytes = 0;
    for (const auto entry : idle) {
        if (bytes += entry->second->bytes; bytes > most_idle_bytes) {
            entries_.erase(entry);
        }
    }
    // One table is too small to ask the system about, but a call may need thousands.
    tensor_product::require_memory(static_cast<double>(std::min(in_use, most_idle_bytes)),
                                   "the tables for more pairs of elements");
}

template class RadialTables<float>;
template class RadialTables<double>;

} // namespace keyreduce::detail::potential
