// The assertion on an index guards memory accesses, so every build compiles this without NDEBUG.
#ifdef NDEBUG
#error "the device-side assertions would be compiled away"
#endif

#include "reduce/cuda/grouping.hpp"

#include <cassert>

#include "reduce/cuda/radix_sort.cuh"
#include "reduce/mapping.hpp"

namespace keyreduce::detail::cuda {
namespace {

/// Returns one column of some rows as it is stored.
template <int size>
__device__ Positions<size> stored_keys(const KeyColumns& keys, const Positions<size>& rows,
                                       std::int64_t column) {
    const auto read = [&](const auto* table) {
        return batch_of<size>([&](int i) -> std::int64_t {
            return table[(rows[i] * keys.row_stride) + (column * keys.column_stride)];
        });
    };
    return keys.is_int32 ? read(static_cast<const std::int32_t*>(keys.data))
                         : read(static_cast<const std::int64_t*>(keys.data));
}

__device__ bool is_position(const KeyColumns& keys, std::int64_t stored) {
    return stored >= 0 && stored < keys.renumbered;
}

/// Returns one column of some rows, renumbered if it has to be. A bad position counts as 0.
template <int size>
__device__ Positions<size> keys_at(const KeyColumns& keys, const Positions<size>& rows,
                                   std::int64_t column) {
    const Positions<size> stored = stored_keys(keys, rows, column);
    if (column > 0 || keys.renumbering == nullptr) {
        return stored;
    }
    return batch_of<size>(
        [&](int i) { return keys.renumbering[is_position(keys, stored[i]) ? stored[i] : 0]; });
}

/// The least and the greatest key of a column. CUDA's atomics take this type.
struct KeyRange {
    long long least;
    long long most;

    /// Returns the bits that a key needs once `least` is subtracted.
    __device__ int bits() const { return 64 - __clzll(static_cast<long long>(code_of(most))); }

    __device__ std::uint64_t code_of(std::int64_t key) const {
        return static_cast<std::uint64_t>(key) - static_cast<std::uint64_t>(least);
    }
};

/// The work of `group_index` or `group_keys`.
class Grouper {
public:
    /// `groups` is the number of groups of an index, or -1 for keys.
    static void enqueue(const KeyColumns& keys, std::int64_t groups, const GroupingArrays& out,
                        GroupingSummary* summary, Stream stream, AllocateScratch allocate);

    __device__ void run() const {
        prepare();
        sync_grid();
        survey();
        sync_grid();
        const bool is_index = groups_ >= 0;
        // The other threads may go on meanwhile, since no access below depends on the range.
        if (is_index && keys_.rows > 0 && thread_index() == 0) {
            assert(ranges_->least >= 0 && ranges_->most < groups_ &&
                   "keyreduce: an index is out of range");
        }
        // The sort may end in either pair of arrays. Null rows stand for the rows in their own
        // order.
        CodedRows sorted{nullptr, nullptr};
        if (summary_->is_unsorted != 0) {
            sorted = sort();
        }
        if (is_index) {
            finish_index(sorted);
        } else {
            finish_keys(sorted);
        }
    }

private:
    Grouper(const KeyColumns& keys, std::int64_t groups, const GroupingArrays& out,
            GroupingSummary* summary, std::int64_t blocks, AllocateScratch allocate)
        : keys_(keys), groups_(groups), out_(out), summary_(summary),
          ranges_(scratch_for<KeyRange>(keys.columns, allocate)),
          codes_(scratch_for<std::uint64_t>(2 * keys.rows, allocate)),
          groups_by_warp_(groups < 0 ? scratch_for<std::int64_t>(blocks * block_warps, allocate)
                                     : nullptr),
          sort_(keys.rows, blocks, allocate) {}

    __device__ void prepare() const {
        for (std::int64_t column = thread_index(); column < keys_.columns;
             column += thread_count()) {
            ranges_[column] = {INT64_MAX, INT64_MIN};
        }
        if (thread_index() == 0) {
            *summary_ = {};
        }
        sort_.prepare();
    }

    /// Compares each of some entries with the one before it, and gives -1, 0 or 1. The first entry
    /// of all is compared with itself.
    __device__ Batch<int, grid_batch> compare_with_previous(const std::int64_t* order,
                                                            const Items& entries) const {
        const Items rows = ids_at(order, false, entries);
        const Items previous = ids_at(order, false, batch_of<grid_batch>([&](int i) {
                                          return greater<std::int64_t>(entries[i] - 1, 0);
                                      }));
        Batch<int, grid_batch> signs{};
        KEYREDUCE_UNROLL(1)
        for (std::int64_t column = keys_.columns - 1; column >= 0; --column) {
            const Items own = keys_at(keys_, rows, column);
            const Items other = keys_at(keys_, previous, column);
            unrolled<grid_batch>([&](int i) {
                signs[i] = own[i] == other[i] ? signs[i] : (own[i] < other[i] ? -1 : 1);
            });
        }
        return signs;
    }

    /// Finds the range of each column, and fills in the summary except for its groups.
    __device__ void survey() const {
        bool is_unsorted = false;
        bool has_bad_position = false;
        each_batch(keys_.rows, [&](const Items& rows, int /*present*/) {
            const auto signs = compare_with_previous(nullptr, rows);
            unrolled<grid_batch>([&](int i) { is_unsorted = is_unsorted || signs[i] < 0; });
            if (keys_.renumbering != nullptr) {
                const Items stored = stored_keys(keys_, rows, 0);
                unrolled<grid_batch>([&](int i) {
                    has_bad_position = has_bad_position || !is_position(keys_, stored[i]);
                });
            }
        });
        raise_if_any(is_unsorted, summary_->is_unsorted);
        raise_if_any(has_bad_position, summary_->has_bad_position);
        KEYREDUCE_UNROLL(1)
        for (std::int64_t column = 0; column < keys_.columns; ++column) {
            KeyRange range{INT64_MAX, INT64_MIN};
            each_batch(keys_.rows, [&](const Items& rows, int /*present*/) {
                const Items loaded = keys_at(keys_, rows, column);
                unrolled<grid_batch>([&](int i) {
                    range = {lesser<long long>(range.least, loaded[i]),
                             greater<long long>(range.most, loaded[i])};
                });
            });
            range = {warp_reduce(range.least, [](auto a, auto b) { return lesser(a, b); }),
                     warp_reduce(range.most, [](auto a, auto b) { return greater(a, b); })};
            if (lane_index() == 0) {
                atomicMin(&ranges_[column].least, range.least);
                atomicMax(&ranges_[column].most, range.most);
            }
        }
    }

    __device__ static void raise_if_any(bool condition, std::int64_t& flag) {
        if (__ballot_sync(whole_warp, condition) != 0 && lane_index() == 0) {
            atomicMax(reinterpret_cast<long long*>(&flag), 1LL);
        }
    }

    /// Packs as many columns as fit into one code of 64 bits, from the last column on, and sorts by
    /// that code. Only keys with very large ranges need a second code.
    __device__ CodedRows sort() const {
        // The inverse is written last, so its memory is free until then.
        CodedRows from{codes_, out_.order};
        CodedRows to{codes_ + keys_.rows, out_.inverse};
        int pass = 0;
        for (std::int64_t end = keys_.columns; end > 0;) {
            std::int64_t first = end;
            int bits = 0;
            KEYREDUCE_UNROLL(1)
            while (first > 0 && bits + ranges_[first - 1].bits() <= 64) {
                bits += ranges_[--first].bits();
            }
            pack(from, {first, end}, pass == 0);
            KEYREDUCE_UNROLL(1)
            for (int shift = 0; shift < bits; shift += RadixSort::digit_bits) {
                sort_.sort_digit(from, to, shift, pass++);
                const CodedRows spare = from;
                from = to;
                to = spare;
            }
            end = first;
        }
        return from;
    }

    __device__ void pack(const CodedRows& into, Range columns, bool is_first) const {
        each_batch(keys_.rows, [&](const Items& entries, int present) {
            const Items rows = ids_at(is_first ? nullptr : into.rows, false, entries);
            Batch<std::uint64_t, grid_batch> codes{};
            KEYREDUCE_UNROLL(1)
            for (std::int64_t column = columns.begin; column < columns.end; ++column) {
                const KeyRange range = ranges_[column];
                const Items loaded = keys_at(keys_, rows, column);
                // A column of 64 bits follows only constant ones, so it needs no shift.
                unrolled<grid_batch>([&](int i) {
                    codes[i] = (codes[i] << (range.bits() % 64)) | range.code_of(loaded[i]);
                });
            }
            unrolled<grid_batch>([&](int i) {
                if (i < present) {
                    into.codes[entries[i]] = codes[i];
                }
                if (i < present && is_first) {
                    into.rows[entries[i]] = entries[i];
                }
            });
        });
    }

    /// Stores the order of the thread's own `entries`, unless the sort has ended there.
    __device__ void store_order(const CodedRows& sorted, const Items& entries, int present) const {
        if (sorted.rows == out_.order) {
            return;
        }
        const auto rows = batch_of<grid_batch>([&](int i) {
            return sorted.rows != nullptr && i < present ? sorted.rows[entries[i]] : entries[i];
        });
        unrolled<grid_batch>([&](int i) {
            if (i < present) {
                out_.order[entries[i]] = rows[i];
            }
        });
    }

    __device__ void finish_index(const CodedRows& sorted) const {
        each_batch(keys_.rows, [&](const Items& entries, int present) {
            const Items index = stored_keys(keys_, entries, 0);
            store_order(sorted, entries, present);
            unrolled<grid_batch>([&](int i) {
                if (i < present) {
                    out_.inverse[entries[i]] = index[i];
                }
            });
        });
        // The offset of a group is the number of entries with a lower index, which a search finds.
        const std::int64_t least = ranges_->least;
        each_batch(groups_ + 1, [&](const Items& groups, int present) {
            Items lower{};
            KEYREDUCE_UNROLL(1)
            for (std::int64_t step = first_step(); step > 0; step /= 2) {
                const auto probes = batch_of<grid_batch>(
                    [&](int i) { return lesser(lower[i] + step, keys_.rows) - 1; });
                const Items found =
                    sorted.codes == nullptr
                        ? stored_keys(keys_, probes, 0)
                        : batch_of<grid_batch>([&](int i) {
                              return static_cast<std::int64_t>(sorted.codes[probes[i]] + least);
                          });
                unrolled<grid_batch>(
                    [&](int i) { lower[i] = found[i] < groups[i] ? probes[i] + 1 : lower[i]; });
            }
            unrolled<grid_batch>([&](int i) {
                if (i < present) {
                    out_.offsets[groups[i]] = lower[i];
                }
            });
        });
    }

    /// Returns the greatest power of two that is at most the number of rows, or 0 if there are
    /// none.
    __device__ std::int64_t first_step() const {
        return keys_.rows == 0 ? 0 : std::int64_t{1} << (63 - __clzll(keys_.rows));
    }

    /// An entry *starts* a group if its key differs from the one before. Each warp first counts
    /// those in its run, and the counts of the earlier warps then give the number of each group.
    __device__ void finish_keys(const CodedRows& sorted) const {
        // The codes are no longer needed. Each now becomes twice the starts in its run up to and
        // including its entry, plus one if that entry is a start.
        std::uint64_t* const marks = codes_;
        std::int64_t starts = 0;
        each_batch(keys_.rows, [&](const Items& entries, int present) {
            const auto signs = compare_with_previous(sorted.rows, entries);
            store_order(sorted, entries, present);
            unrolled<grid_batch>([&](int i) {
                const int own = i < present && (signs[i] != 0 || entries[i] == 0) ? 1 : 0;
                const unsigned votes = __ballot_sync(whole_warp, own);
                if (i < present) {
                    marks[entries[i]] = (2 * (starts + votes_before(votes) + own)) + own;
                }
                starts += __popc(votes);
            });
        });
        if (lane_index() == 0) {
            groups_by_warp_[warp_in_grid()] = starts;
        }
        sync_grid();

        std::int64_t earlier = 0;
        KEYREDUCE_UNROLL(4)
        for (int warp = lane_index(); warp < warp_in_grid(); warp += warp_threads) {
            earlier += groups_by_warp_[warp];
        }
        earlier = warp_reduce(earlier, [](auto a, auto b) { return a + b; });
        each_batch(keys_.rows, [&](const Items& entries, int present) {
            const auto loaded = batch_of<grid_batch>([&](int i) { return marks[entries[i]]; });
            const Items rows = ids_at(out_.order, false, entries);
            unrolled<grid_batch>([&](int i) {
                const std::int64_t group = earlier + static_cast<std::int64_t>(loaded[i] / 2) - 1;
                if (i < present) {
                    out_.inverse[rows[i]] = group;
                }
                if (i < present && loaded[i] % 2 != 0) {
                    out_.offsets[group] = entries[i];
                }
            });
        });
        if (thread_index() == thread_count() - 1) {
            summary_->groups = earlier + starts;
        }
    }

    KeyColumns keys_;
    std::int64_t groups_;
    GroupingArrays out_;
    GroupingSummary* summary_;
    KeyRange* ranges_;
    std::uint64_t* codes_;
    std::int64_t* groups_by_warp_;
    RadixSort sort_;
};

__global__ void __launch_bounds__(block_threads, resident_blocks) group_rows(const Grouper work) {
    work.run();
}

void Grouper::enqueue(const KeyColumns& keys, std::int64_t groups, const GroupingArrays& out,
                      GroupingSummary* summary, Stream stream, AllocateScratch allocate) {
    const std::int64_t blocks = cooperative_blocks(greater(keys.rows, groups));
    launch_cooperative(group_rows, blocks, stream,
                       Grouper(keys, groups, out, summary, blocks, allocate));
}

/// A thread takes one group, and one more thread the offset that follows the last.
__global__ void __launch_bounds__(block_threads, resident_blocks)
    copy_groups(const KeyColumns keys, const GroupingArrays found, std::int64_t groups,
                std::int64_t* offsets, void* distinct) {
    const std::int64_t group = thread_index();
    if (group <= groups) {
        offsets[group] = group < groups ? found.offsets[group] : keys.rows;
    }
    if (group >= groups) {
        return;
    }
    const Positions<1> row{{found.order[found.offsets[group]]}};
    KEYREDUCE_UNROLL(1)
    for (std::int64_t column = 0; column < keys.columns; ++column) {
        const std::int64_t key = keys_at(keys, row, column)[0];
        const std::int64_t place = (group * keys.columns) + column;
        if (keys.is_int32) {
            static_cast<std::int32_t*>(distinct)[place] = static_cast<std::int32_t>(key);
        } else {
            static_cast<std::int64_t*>(distinct)[place] = key;
        }
    }
}

} // namespace

void group_index(const KeyColumns& index, std::int64_t groups, const GroupingArrays& out,
                 Stream stream, AllocateScratch allocate) {
    Grouper::enqueue(index, groups, out, scratch_for<GroupingSummary>(1, allocate), stream,
                     allocate);
}

void group_keys(const KeyColumns& keys, const GroupingArrays& out, GroupingSummary* summary,
                Stream stream, AllocateScratch allocate) {
    Grouper::enqueue(keys, -1, out, summary, stream, allocate);
}

void collect_groups(const KeyColumns& keys, const GroupingArrays& found, std::int64_t groups,
                    std::int64_t* offsets, void* distinct, Stream stream) {
    launch(copy_groups, ceil_div<std::int64_t>(groups + 1, block_threads), stream, keys, found,
           groups, offsets, distinct);
}

} // namespace keyreduce::detail::cuda
