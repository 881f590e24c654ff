#include "spmm/hag/pair_search.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace keyreduce::detail::spmm {
namespace {

using Node = std::int32_t;
using Nodes = std::vector<Node>;

/// The sorted sources of each destination are cut into *windows*, and pairs are counted only within
/// a window. Returns the greatest window length that keeps the number of pairs linear in the number
/// of edges, which bounds both time and memory.
std::int64_t window_length(const Lists& graph) {
    const auto budget = std::max<std::int64_t>(1 << 24, 16 * std::ssize(graph.ids));
    for (std::int64_t length = 1024;; length /= 2) {
        std::int64_t pairs = 0;
        for (std::int64_t list = 0; list < graph.size(); ++list) {
            const std::int64_t degree = std::ssize(graph[list]);
            pairs += degree * std::min(degree, length) / 2;
        }
        if (pairs <= budget) {
            return length;
        }
    }
}

/// The greedy search. Pairs wait in one queue per count, and the queues are emptied from the
/// highest count down.
class Search {
public:
    Search(const Lists& graph, Node sources, const Poll& poll)
        : graph_(graph), poll_(poll), holders_(sources), depths_(sources), tally_(sources) {
        cut_windows();
        for (Node node = 0; node < sources; ++node) {
            count_partners(node);
            list_partners(node);
        }
    }

    MergedGraph run(std::int64_t capacity) {
        for (std::size_t count = queues_.size(); count-- > 2;) {
            // A merge can add to this queue, but to no higher one.
            for (std::size_t i = 0; i < queues_[count].size(); ++i) {
                const std::int64_t waiting = queues_[count][i];
                const Pair pair = pairs_[waiting];
                if (std::cmp_less(pair.count, count)) {
                    enqueue(waiting);
                } else if (std::ssize(result_.pairs) < capacity) {
                    merge(pair.earlier, pair.later);
                }
            }
            queues_.pop_back();
        }
        for (std::int64_t destination = 0; destination < graph_.size(); ++destination) {
            Nodes& ids = result_.destinations.ids;
            for (std::size_t i = first_window_[destination]; i < first_window_[destination + 1];
                 ++i) {
                ids.insert(ids.end(), windows_[i].begin(), windows_[i].end());
            }
            ids.insert(ids.end(), repeats_[destination].begin(), repeats_[destination].end());
            result_.destinations.close();
        }
        return std::move(result_);
    }

private:
    struct Pair {
        Node earlier;
        Node later;
        /// The number of windows that hold both nodes.
        std::int32_t count;
    };

    void cut_windows() {
        const std::int64_t length = window_length(graph_);
        Nodes sorted;
        for (std::int64_t destination = 0; destination < graph_.size(); ++destination) {
            sorted.assign(graph_[destination].begin(), graph_[destination].end());
            std::ranges::sort(sorted);
            for (std::size_t i = 0; i < sorted.size(); ++i) {
                if (i > 0 && sorted[i] == sorted[i - 1]) {
                    repeats_.ids.push_back(sorted[i]);
                    continue;
                }
                if (i == 0 || std::ssize(windows_.back()) == length) {
                    windows_.emplace_back();
                }
                windows_.back().push_back(sorted[i]);
                holders_[sorted[i]].push_back(static_cast<std::int32_t>(windows_.size() - 1));
            }
            repeats_.close();
            first_window_.push_back(windows_.size());
        }
    }

    /// Counts in `tally_` how many windows each earlier node shares with `node`.
    void count_partners(Node node) {
        poll_();
        for (const std::int32_t window : holders_[node]) {
            for (const Node other : windows_[window]) {
                if (other >= node) {
                    break;
                }
                if (tally_[other]++ == 0) {
                    tallied_.push_back(other);
                }
            }
        }
    }

    /// Turns the tally into the pairs of `node`, and queues them. A pair that only one window holds
    /// is left out, because counts never rise.
    void list_partners(Node node) {
        const std::int64_t first = std::ssize(pairs_);
        for (const Node other : tallied_) {
            const std::int32_t count = std::exchange(tally_[other], 0);
            if (count > 1 && std::max(depths_[node], depths_[other]) < max_hag_depth) {
                pairs_.push_back({other, node, count});
            }
        }
        tallied_.clear();
        std::ranges::sort(pairs_.begin() + first, pairs_.end(), {}, &Pair::earlier);
        first_pair_.push_back(std::ssize(pairs_));
        for (std::int64_t pair = first; pair < std::ssize(pairs_); ++pair) {
            enqueue(pair);
        }
    }

    /// A pair stays in the queue of its count until its turn, even if that count has fallen.
    void enqueue(std::int64_t pair) {
        if (const auto count = static_cast<std::size_t>(pairs_[pair].count); count > 1) {
            queues_.resize(std::max(queues_.size(), count + 1));
            queues_[count].push_back(pair);
        }
    }

    /// Subtracts `by` from the count of the pair of `a` and `b`, if that pair is listed.
    void lower(Node a, Node b, std::int32_t by) {
        const auto [earlier, later] = std::minmax(a, b);
        const auto end = pairs_.begin() + first_pair_[later + 1];
        const auto found = std::ranges::lower_bound(pairs_.begin() + first_pair_[later], end,
                                                    earlier, {}, &Pair::earlier);
        if (found != end && found->earlier == earlier) {
            found->count -= by;
        }
    }

    /// Replaces `a` and `b` by a new node, in every window that holds both.
    void merge(Node a, Node b) {
        const auto node = static_cast<Node>(holders_.size());
        Nodes shared;
        // Only the shorter list of windows is searched, since a hub's list is too long. The other
        // list keeps its stale entries, so each entry is checked against its window.
        const Node rarer = holders_[a].size() < holders_[b].size() ? a : b;
        std::erase_if(holders_[rarer], [&](std::int32_t index) {
            Nodes& window = windows_[index];
            const bool holds = std::ranges::binary_search(window, rarer);
            if (!holds || !std::ranges::binary_search(window, rarer == a ? b : a)) {
                return !holds;
            }
            std::erase_if(window, [&](Node member) { return member == a || member == b; });
            window.push_back(node);
            shared.push_back(index);
            return true;
        });
        result_.pairs.push_back({a, b});
        holders_.push_back(std::move(shared));
        depths_.push_back(1 + std::max(depths_[a], depths_[b]));
        tally_.push_back(0);

        count_partners(node);
        for (const Node other : tallied_) {
            lower(a, other, tally_[other]);
            lower(b, other, tally_[other]);
        }
        list_partners(node);
    }

    const Lists& graph_;
    const Poll& poll_;
    /// Each window is sorted. The windows of destination d start at `first_window_[d]`. The second
    /// and later copies of a repeated edge are kept apart, in `repeats_`.
    std::vector<Nodes> windows_;
    std::vector<std::size_t> first_window_{0};
    Lists repeats_;

    // For each node, these hold its windows, its depth, its current tally, and where its pairs
    // start in `pairs_`.
    std::vector<std::vector<std::int32_t>> holders_;
    std::vector<int> depths_;
    std::vector<std::int32_t> tally_;
    std::vector<std::int64_t> first_pair_{0};

    Nodes tallied_;
    /// The pairs are sorted by their later node, and then by their earlier node.
    std::vector<Pair> pairs_;
    std::vector<std::vector<std::int64_t>> queues_;
    MergedGraph result_;
};

} // namespace

MergedGraph merge_pairs(const Lists& graph, std::int32_t sources, std::int64_t capacity,
                        const Poll& poll) {
    return Search(graph, sources, poll).run(capacity);
}

} // namespace keyreduce::detail::spmm
