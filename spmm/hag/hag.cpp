#include "spmm/hag/hag.hpp"

#include <algorithm>
#include <numeric>

#include "spmm/hag/pair_search.hpp"

namespace keyreduce::detail::spmm {
namespace {

using Node = std::int32_t;

// The unit of these costs is the time for one edge.
constexpr std::int64_t per_stored_row = 3;
/// An extra node costs about as much as eight edges. The original graph's rows stay in a core's own
/// cache, but the extra rows (15,000 on ego-Facebook) do not. Each must be stored to a slower level
/// of the cache, and fetched from there again.
constexpr std::int64_t per_extra_row = 8;
constexpr std::int64_t per_level = 300;

/// Arranges the merged pairs in levels. If an extra node is not kept, each of its users reads the
/// node's parts directly.
class Layout {
public:
    /// Keeps the extra nodes that save at least `least` reads. With 0 it keeps every node that has
    /// several users, so that no saved addition is lost.
    Layout(const MergedGraph& merged, Node sources, std::int64_t least)
        : merged_(merged), sources_(sources), kept_(sources + merged.pairs.size(), true),
          rows_(kept_.size()) {
        std::iota(rows_.begin(), rows_.begin() + sources, 0);
        // Dropping a node makes its parts and its users save more, so the threshold rises one step
        // at a time.
        for (std::int64_t bar = 0; bar <= least; ++bar) {
            keep_those_that_save(bar);
        }
    }

    Levels levels() {
        std::vector<std::vector<Node>> by_level;
        std::vector<std::size_t> depths(kept_.size());
        for (Node node = sources_; node < std::ssize(kept_); ++node) {
            const auto& [a, b] = pair_of(node);
            depths[node] = std::max(depths[a], depths[b]);
            if (kept_[node]) {
                by_level.resize(std::max(by_level.size(), ++depths[node]));
                by_level[depths[node] - 1].push_back(node);
            }
        }
        Levels result;
        Node next_row = sources_;
        for (const std::vector<Node>& nodes : by_level) {
            Lists& level = result.emplace_back();
            for (const Node node : nodes) {
                append(pair_of(node), level);
                level.close();
                rows_[node] = next_row++;
            }
        }
        Lists& last = result.emplace_back();
        for (std::int64_t destination = 0; destination < merged_.destinations.size();
             ++destination) {
            append(merged_.destinations[destination], last);
            last.close();
        }
        return result;
    }

private:
    const std::array<Node, 2>& pair_of(Node node) const { return merged_.pairs[node - sources_]; }

    /// Keeps the nodes that save at least `bar` reads. A node with p parts and u users costs p + u
    /// reads, and replaces p * u reads.
    void keep_those_that_save(std::int64_t bar) {
        const auto nodes = static_cast<Node>(kept_.size());
        std::vector<std::int64_t> parts(nodes);
        for (Node node = sources_; node < nodes; ++node) {
            for (const Node part : pair_of(node)) {
                parts[node] += kept_[part] ? 1 : parts[part];
            }
        }
        std::vector<std::int64_t> uses(nodes);
        for (const Node node : merged_.destinations.ids) {
            ++uses[node];
        }
        for (Node node = nodes; node-- > sources_;) {
            kept_[node] = (parts[node] * uses[node]) - (parts[node] + uses[node]) >= bar;
            for (const Node part : pair_of(node)) {
                uses[part] += kept_[node] ? 1 : uses[node];
            }
        }
    }

    void append(std::span<const Node> nodes, Lists& level) const {
        for (const Node node : nodes) {
            if (!kept_[node]) {
                append(pair_of(node), level);
            } else {
                level.ids.push_back(rows_[node]);
            }
        }
    }

    const MergedGraph& merged_;
    Node sources_;
    std::vector<bool> kept_;
    std::vector<Node> rows_;
};

/// Returns the levels of the backward pass. They run in reverse, and each row sums its users.
Levels transposed(const Levels& levels, Node inputs) {
    std::vector<Node> first_rows{0, inputs};
    for (const Lists& level : levels) {
        first_rows.push_back(first_rows.back() + static_cast<Node>(level.size()));
    }
    std::vector<std::vector<Node>> users(first_rows[levels.size()]);
    Levels result;
    Node user = 0;
    for (std::size_t i = levels.size(); i-- > 0;) {
        for (std::int64_t list = 0; list < levels[i].size(); ++list, ++user) {
            for (const Node row : levels[i][list]) {
                users[row].push_back(user);
            }
        }
        Lists& level = result.emplace_back();
        for (Node row = first_rows[i]; row < first_rows[i + 1]; ++row) {
            level.ids.insert(level.ids.end(), users[row].begin(), users[row].end());
            level.close();
        }
    }
    return result;
}

/// Sorts the extra rows of each level by their number of parts, so that the processor can predict
/// where each loop ends.
Levels by_length(const Levels& levels, Node inputs) {
    std::vector<Node> moved(inputs);
    std::iota(moved.begin(), moved.end(), 0);
    Levels result;
    for (const Lists& level : levels) {
        std::vector<Node> order(level.size());
        std::iota(order.begin(), order.end(), 0);
        if (&level != &levels.back()) {
            std::ranges::stable_sort(order, {}, [&](Node list) { return level[list].size(); });
        }
        const auto first = static_cast<Node>(moved.size());
        moved.resize(moved.size() + order.size());
        Lists& sorted = result.emplace_back();
        for (const Node list : order) {
            moved[first + list] = first + static_cast<Node>(sorted.size());
            for (const Node row : level[list]) {
                sorted.ids.push_back(moved[row]);
            }
            sorted.close();
        }
    }
    return result;
}

std::int64_t additions_of(const Lists& lists) {
    std::int64_t additions = 0;
    for (std::int64_t list = 0; list < lists.size(); ++list) {
        additions += std::max<std::int64_t>(std::ssize(lists[list]) - 1, 0);
    }
    return additions;
}

std::int64_t additions_of(const Levels& levels) {
    std::int64_t additions = 0;
    for (const Lists& level : levels) {
        additions += additions_of(level);
    }
    return additions;
}

/// Compares the estimated time of the levels with that of the original graph. The levels always pay
/// below a third of its time, and pay for wide rows below four fifths.
Pays expected_gain(const Levels& levels, const Lists& graph, Node sources) {
    const std::int64_t original = std::ssize(graph.ids) + (per_stored_row * graph.size());
    // The input rows are copied, so that they and the extra rows form one matrix.
    std::int64_t cost = per_stored_row * sources;
    for (const Lists& level : levels) {
        const std::int64_t per_row = &level == &levels.back() ? per_stored_row : per_extra_row;
        cost += std::ssize(level.ids) + (per_row * level.size()) + per_level;
    }
    if (3 * cost < original) {
        return Pays::always;
    }
    return 5 * cost < 4 * original ? Pays::for_wide_rows : Pays::never;
}

} // namespace

Hag build_hag(const Lists& graph, std::int32_t sources, std::int64_t capacity, bool always,
              const Poll& poll) {
    const MergedGraph merged = merge_pairs(graph, sources, capacity, poll);
    Hag hag;
    Levels levels = Layout(merged, sources, 0).levels();
    poll();
    hag.additions = additions_of(levels);
    hag.original_additions = additions_of(graph);
    if (!always) {
        levels = Layout(merged, sources, per_extra_row).levels();
    }
    hag.pays = always ? Pays::always : expected_gain(levels, graph, sources);
    if (hag.pays == Pays::never) {
        hag.used_additions = hag.original_additions;
        return hag;
    }
    poll();
    hag.used_additions = additions_of(levels);
    hag.forward = by_length(levels, sources);
    hag.backward = by_length(transposed(levels, sources), static_cast<Node>(graph.size()));
    return hag;
}

} // namespace keyreduce::detail::spmm
