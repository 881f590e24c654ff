#include "spmm/cpu/passes.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <limits>
#include <memory>
#include <vector>

#include "reduce/cpu/memory.hpp"
#include "reduce/cpu/parallel.hpp"
#include "reduce/cpu/schedule.hpp"
#include "reduce/cpu/validation.hpp"
#include "spmm/cpu/tuning.hpp"

namespace keyreduce::detail::cpu {
namespace {

using spmm::Aggregation;
using spmm::EdgeJob;
using spmm::Operand;
using spmm::RowIds;

constexpr std::int64_t line_bytes = 64;

/// A reusable buffer that starts on a cache line.
class Scratch {
public:
    /// Returns at least `bytes` of memory. The earlier contents of the buffer may be lost.
    std::byte* reserve(std::int64_t bytes) {
        if (bytes > size_ || !memory_) {
            auto space = static_cast<std::size_t>(bytes + line_bytes);
            memory_ = std::make_unique_for_overwrite<std::byte[]>(space);
            advise_huge_pages(memory_.get(), space);
            void* start = memory_.get();
            start_ = static_cast<std::byte*>(std::align(line_bytes, bytes, start, space));
            size_ = bytes;
        }
        return start_;
    }

private:
    std::unique_ptr<std::byte[]> memory_;
    std::byte* start_ = nullptr;
    std::int64_t size_ = 0;
};

/// Calls `visit(i)` for each `i` below `count`, in parallel.
template <class Visit>
void each_of(std::int64_t count, int threads, std::int64_t grain, Visit visit) {
    Chunks(count, threads, grain).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
        const Visit local = visit;
        for (std::int64_t i = begin; i < end; ++i) {
            local(i);
        }
    });
}

/// Calls `visit(entry, row)` for each of the `count` ids of a list, in parallel.
template <class Visit>
void each_listed(const RowIds& ids, std::int64_t count, int threads, Visit visit) {
    const auto each_in = [&](const auto* list) {
        each_of(count, threads, Chunks::default_grain, [=, rows = ids.rows](std::int64_t entry) {
            visit(entry, checked(list[entry], rows));
        });
    };
    if (ids.kind == RowIds::Kind::int32) {
        each_in(static_cast<const std::int32_t*>(ids.data));
    } else {
        each_in(static_cast<const std::int64_t*>(ids.data));
    }
}

/// Cuts a row into tiles of about `tile` columns. Narrow heads share a tile, and a wide head is cut
/// into several.
std::vector<Part> tiles_of(Shape shape, std::int64_t tile) {
    std::vector<Part> tiles;
    const std::int64_t heads = std::max<std::int64_t>(tile / shape.width, 1);
    // A narrow last tile would still cost a whole pass, so the columns are shared out evenly, in
    // units of 16 floats (one cache line) where the tile allows it.
    const std::int64_t unit = tile % 16 == 0 ? 16 : 1;
    const std::int64_t units = ceil_div(shape.width, unit);
    const std::int64_t cuts = ceil_div(shape.width, tile);
    const auto start = [&](std::int64_t cut) {
        return std::min(unit * ((cut * (units / cuts)) +
                                std::max<std::int64_t>(cut - cuts + (units % cuts), 0)),
                        shape.width);
    };
    for (std::int64_t head = 0; head < shape.heads; head += heads) {
        for (std::int64_t cut = 0; cut < cuts; ++cut) {
            tiles.push_back(
                {{head, std::min(head + heads, shape.heads)}, {start(cut), start(cut + 1)}});
        }
    }
    return tiles;
}

/// Owns copies of a job's operands. An operand that stands in several slots is copied only once.
class Copies {
public:
    /// Replaces each operand that `wanted(operand)` picks by `copy(operand, scratch)`.
    template <class Wanted, class Copy> void make(EdgeJob& job, Wanted wanted, Copy copy) {
        std::vector<std::pair<Operand, Operand>> made;
        spmm::each_operand(job, [&](Operand& operand, int slot) {
            if (!wanted(operand)) {
                return;
            }
            const auto known =
                std::ranges::find(made, operand, &std::pair<Operand, Operand>::first);
            if (known == made.end()) {
                made.emplace_back(operand, copy(operand, scratch_[slot]));
                operand = made.back().second;
            } else {
                operand = known->second;
            }
        });
    }

private:
    Scratch scratch_[spmm::dot_operand_slot + 1];
};

/// Runs one job as a pass over the edges for each column tile and each partition. `Value` is the
/// job's arithmetic type.
template <class Value> class Passes {
public:
    Passes(const EdgeJob& job, int threads, FunctionRef<void(const EdgeJob&)> run)
        : job_(job), threads_(threads), run_(run), partitions_(job.schedule.partitions),
          groups_(job.mapping.groups / partitions_), dot_(job.aggregation == Aggregation::dot) {}

    void run() {
        const Shape shape = job_.shape;
        const bool has_dots = dot_ || job_.fused_dot.out != nullptr;
        const std::int64_t tile =
            std::max(job_.schedule.tile == 0 ? shape.size() : job_.schedule.tile,
                     has_dots ? ceil_div(shape.width, tuning::max_dot_tiles) : 1);
        const std::vector<Part> tiles = tiles_of(shape, tile);
        tiled_ = tiles.size() > 1;
        if (tiled_) {
            line_up_scalars();
        }
        adds_dots_ = has_dots && tiled_;
        for (const Part& part : tiles) {
            // The dots of a run of heads accumulate over its tiles, and are stored after the last
            // one.
            if (adds_dots_ && part.columns.begin == 0) {
                start_dots(part.heads);
            }
            run_tile(part);
            if (adds_dots_ && part.columns.end == shape.width) {
                place_dots(part.heads);
            }
        }
    }

private:
    /// Copies scalar operands, such as edge weights, into the order of the entries. The passes then
    /// read them sequentially, instead of each gathering them again.
    void line_up_scalars() {
        const std::int64_t entries = job_.mapping.rows;
        scalars_.make(
            job_, [](const Operand& operand) { return operand.scalar && is_listed(operand.ids); },
            [&](Operand operand, Scratch& scratch) {
                const std::int64_t heads = operand.head_stride == 0 ? 1 : job_.shape.heads;
                Value* const to = values(scratch, entries * heads);
                const auto* const from = static_cast<const Value*>(operand.data);
                each_listed(
                    operand.ids, entries, threads_, [=](std::int64_t entry, std::int64_t row) {
                        to[entry * heads] = from[row * operand.row_stride];
                        for (std::int64_t head = 1; head < heads; ++head) {
                            to[(entry * heads) + head] =
                                from[(row * operand.row_stride) + (head * operand.head_stride)];
                        }
                    });
                return Operand{.data = to,
                               .row_stride = heads,
                               .head_stride = heads > 1 ? 1 : 0,
                               .type = operand.type,
                               .scalar = true,
                               .ids = {.kind = RowIds::Kind::entry, .rows = entries}};
            });
    }

    static Value* values(Scratch& scratch, std::int64_t count) {
        return reinterpret_cast<Value*>(scratch.reserve(count * std::int64_t{sizeof(Value)}));
    }

    Value* final_dots() const { return static_cast<Value*>(dot_ ? job_.out : job_.fused_dot.out); }

    /// Points `dots_` at zeros for these heads. It uses the result itself if the layouts agree.
    void start_dots(Range heads) {
        const std::int64_t count = job_.mapping.rows * heads.size();
        const bool in_place = !is_listed(job_.out_ids) && heads.size() == job_.shape.heads;
        Value* const dots = dots_ = in_place ? final_dots() : values(dot_scratch_, count);
        Chunks(count, threads_).each([&](std::int64_t, std::int64_t begin, std::int64_t end) {
            std::fill(dots + begin, dots + end, Value{0});
        });
    }

    /// Moves the finished dots of these heads from the order of the entries to their output rows.
    void place_dots(Range heads) const {
        if (job_.mapping.rows == 0) {
            return;
        }
        const auto place = [from = dots_, to = final_dots() + heads.begin, count = heads.size(),
                            stride = job_.shape.heads](std::int64_t entry, std::int64_t row) {
            to[row * stride] = from[entry * count];
            for (std::int64_t head = 1; head < count; ++head) {
                to[(row * stride) + head] = from[(entry * count) + head];
            }
        };
        if (is_listed(job_.out_ids)) {
            each_listed(job_.out_ids, job_.mapping.rows, threads_, place);
        } else if (dots_ != final_dots()) {
            each_of(job_.mapping.rows, threads_, Chunks::default_grain,
                    [=](std::int64_t entry) { place(entry, entry); });
        }
    }

    /// Returns the job restricted to the columns of `part`. It still reads the original arrays.
    EdgeJob cut_to(Part part) const {
        EdgeJob tile = job_;
        tile.schedule = {};
        tile.shape = {part.heads.size(), part.columns.size()};
        tile.mapping.groups = groups_;
        spmm::each_operand(tile, [&](Operand& operand, int /*slot*/) {
            const std::int64_t offset = (part.heads.begin * operand.head_stride) +
                                        (operand.scalar ? 0 : part.columns.begin);
            operand.data = advanced(operand.data, offset * element_bytes(operand.type));
        });
        const std::int64_t offset = (part.heads.begin * job_.shape.width) + part.columns.begin;
        if (!dot_) {
            tile.out = advanced(tile.out, offset * element_bytes(tile.out_type));
        }
        if (adds_dots_) {
            tile.out_ids = {RowIds::Kind::entry, nullptr, job_.mapping.rows};
            (dot_ ? tile.out : tile.fused_dot.out) = dots_;
            tile.out_stride = dot_ ? tile.shape.heads : tile.out_stride;
            (dot_ ? tile.accumulate : tile.fused_dot.accumulate) = true;
        }
        return tile;
    }

    /// Copies one tile of these `rows` into contiguous memory, and returns the copy as an operand.
    /// Rows of more than half a cache line are padded, so that each starts on a line.
    Operand packed(Operand operand, Shape shape, Range rows, Scratch& scratch) const {
        const std::int64_t size = element_bytes(operand.type);
        const std::int64_t bytes = (((shape.heads - 1) * operand.head_stride) + shape.width) * size;
        const std::int64_t stride =
            bytes > line_bytes / 2 ? ceil_div(bytes, line_bytes) * line_bytes : bytes;
        const std::int64_t from_stride = operand.row_stride * size;
        const auto* const from =
            static_cast<const std::byte*>(operand.data) + (rows.begin * from_stride);
        std::byte* const to = scratch.reserve(rows.size() * stride);
        each_of(rows.size(), threads_, 1024, [=, last = rows.size() - 1](std::int64_t row) {
            const std::byte* const ahead = from + (std::min(row + 16, last) * from_stride);
            for (std::int64_t at = 0; at < bytes; at += line_bytes) {
                prefetch_line(ahead + at);
            }
            std::memcpy(to + (row * stride), from + (row * from_stride), bytes);
        });
        operand.data = to;
        operand.row_stride = stride / size;
        operand.ids.first = rows.begin;
        operand.ids.rows = rows.size();
        return operand;
    }

    /// Runs the passes of one column tile, one for each partition.
    void run_tile(Part part) {
        EdgeJob tile = cut_to(part);
        // Only an operand whose rows are read several times is copied, since the others gain
        // nothing.
        const auto is_reused = [&](const Operand& operand) {
            return tiled_ && !operand.scalar && operand.ids.kind != RowIds::Kind::entry &&
                   (operand.ids.kind == RowIds::Kind::group ||
                    operand.ids.rows < job_.mapping.rows);
        };
        const auto is_partitioned = [&](const Operand& operand) {
            return partitions_ > 1 && operand.ids == job_.partitioned;
        };
        packs_.make(
            tile,
            [&](const Operand& operand) { return is_reused(operand) && !is_partitioned(operand); },
            [&](const Operand& operand, Scratch& scratch) {
                return packed(operand, tile.shape, {0, operand.ids.rows}, scratch);
            });

        const EdgeJob whole = tile;
        const bool merges = partitions_ > 1 && !dot_;
        if (merges) {
            aggregate_unfinished(tile);
        }
        const std::int64_t rows = job_.partitioned.rows;
        const std::int64_t length = ceil_div(rows, partitions_);
        for (std::int64_t partition = 0; partition < partitions_; ++partition) {
            EdgeJob pass = tile;
            pass.mapping.offsets += partition * groups_;
            pass.accumulate = tile.accumulate || (merges && partition > 0);
            const Range range{std::min(partition * length, rows),
                              std::min((partition + 1) * length, rows)};
            ranges_.make(
                pass,
                [&](const Operand& operand) {
                    return is_reused(operand) && is_partitioned(operand);
                },
                [&](const Operand& operand, Scratch& scratch) {
                    return packed(operand, tile.shape, range, scratch);
                });
            run_(pass);
        }
        if (merges) {
            finish(tile, whole);
        }
    }

    /// Changes `tile` so that a later partition can continue from its output. A mean becomes a sum,
    /// an empty group gets the identity of the reduction, and the totals stay in the arithmetic
    /// type.
    void aggregate_unfinished(EdgeJob& tile) {
        constexpr double infinity = std::numeric_limits<double>::infinity();
        tile.aggregation =
            tile.aggregation == Aggregation::mean ? Aggregation::sum : tile.aggregation;
        tile.empty = tile.aggregation == Aggregation::sum
                         ? 0
                         : (tile.aggregation == Aggregation::min ? infinity : -infinity);
        if (tile.out_type != tile.arithmetic) {
            tile.out_stride = tile.shape.size();
            tile.out = values(totals_, groups_ * tile.out_stride);
            tile.out_type = tile.arithmetic;
        }
    }

    /// Turns the totals that `tile` left into the result that `whole` asks for. It divides a mean
    /// by its count, fills the empty groups, and converts to the output type.
    void finish(const EdgeJob& tile, const EdgeJob& whole) const {
        const bool divides = whole.aggregation == Aggregation::mean;
        if (divides || whole.empty != tile.empty) {
            each_of(groups_, threads_, 1024, [&](std::int64_t group) {
                std::int64_t count = 0;
                for (std::int64_t partition = 0; partition < partitions_; ++partition) {
                    count += job_.mapping.count((partition * groups_) + group);
                }
                Value* const row = static_cast<Value*>(tile.out) + (group * tile.out_stride);
                if (count == 0) {
                    std::fill_n(row, tile.shape.size(), static_cast<Value>(whole.empty));
                } else if (divides) {
                    std::for_each_n(
                        row, tile.shape.size(),
                        [divisor = static_cast<Value>(count)](Value& sum) { sum /= divisor; });
                }
            });
        }
        if (tile.out != whole.out) {
            EdgeJob copy;
            copy.mapping = {groups_, 1};
            copy.shape = {1, tile.shape.size()};
            copy.aggregation = Aggregation::none;
            copy.message.operands[copy.message.count++] = {
                .data = tile.out, .row_stride = tile.out_stride, .type = tile.out_type, .ids = {}};
            copy.out = whole.out;
            copy.out_stride = whole.out_stride;
            copy.out_type = whole.out_type;
            run_(copy);
        }
    }

    EdgeJob job_;
    int threads_;
    FunctionRef<void(const EdgeJob&)> run_;
    std::int64_t partitions_;
    /// The number of output rows. The job's mapping lists each of them once per partition.
    std::int64_t groups_;
    bool dot_;
    bool tiled_ = false;
    /// Whether dots accumulate in `dots_` over several passes.
    bool adds_dots_ = false;
    Value* dots_ = nullptr;
    // These hold the reordered scalars, the packed tiles of whole operands, and the packed tiles of
    // one partition's rows.
    Copies scalars_;
    Copies packs_;
    Copies ranges_;
    Scratch dot_scratch_;
    Scratch totals_;
};

} // namespace

void run_passes(const EdgeJob& job, int threads, FunctionRef<void(const EdgeJob&)> run) {
    const bool single_pass = job.schedule.tile == 0 && job.schedule.partitions == 1;
    if (job.shape.size() == 0 || single_pass) {
        run(job);
    } else if (job.arithmetic == Type::float64) {
        Passes<double>(job, threads, run).run();
    } else {
        Passes<float>(job, threads, run).run();
    }
}

} // namespace keyreduce::detail::cpu
