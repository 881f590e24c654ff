// Compares the CPU's loops for common messages with its general engine, on seeded random jobs. The
// values are small integers, so both must agree exactly. Every array ends with its last element, so
// that the sanitizers see a vector that reads too far.

#include <array>
#include <stdexcept>

#include "spmm/cpu/kernels.hpp"
#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

template <class T> class RandomEdgeJob {
public:
    using Kind = spmm::RowIds::Kind;
    using Aggregation = spmm::Aggregation;

    RandomEdgeJob(Shape shape, std::uint64_t seed, const Integers& lengths)
        : random_(seed), offsets_(lengths.size() + 1) {
        std::partial_sum(lengths.begin(), lengths.end(), offsets_.begin() + 1);
        const std::int64_t edges = offsets_.back();
        // With many nodes, their rows are prefetched.
        const std::int64_t nodes =
            one_in(8) ? 300'000 / lesser<std::int64_t>(shape.size(), 128) : 9;
        sources_ = random_.many(edges, 0, nodes - 1);
        short_sources_.assign(sources_.begin(), sources_.end());
        order_.resize(edges);
        std::iota(order_.rbegin(), order_.rend(), 0);
        const spmm::RowIds source = one_in(2)
                                        ? spmm::RowIds{Kind::int64, sources_.data(), nodes}
                                        : spmm::RowIds{Kind::int32, short_sources_.data(), nodes};
        const spmm::RowIds edge = one_in(2) ? spmm::RowIds{Kind::entry, nullptr, edges}
                                            : spmm::RowIds{Kind::int32, order_.data(), edges};
        const spmm::RowIds group{Kind::group, nullptr, std::ssize(lengths)};

        job_.mapping = {edges, group.rows, offsets_.data()};
        job_.shape = shape;
        job_.arithmetic = job_.out_type = type_of<T>;
        constexpr std::array aggregations{Aggregation::sum,  Aggregation::sum, Aggregation::sum,
                                          Aggregation::mean, Aggregation::min, Aggregation::max,
                                          Aggregation::dot};
        job_.aggregation = aggregations.at(random_.between(0, std::ssize(aggregations) - 1));
        job_.empty = 7;
        job_.out_ids = edge;
        spmm::Message& message = job_.message;
        message.operands[message.count++] = operand(source, shape.width);
        if (one_in(3)) {
            message.operands[message.count++] = operand(edge, shape.width);
        }
        if (job_.aggregation == Aggregation::dot) {
            message.operands[message.count++] = operand(group, shape.width);
        } else if (!one_in(4)) {
            message.scale = operand(edge, 1);
            message.scale.scalar = message.scaled = true;
        }
        if (job_.aggregation == Aggregation::sum) {
            job_.masked = one_in(5);
            job_.forward_message = message;
            job_.extremum = operand(group, shape.width);
            job_.fused_dot.dot_operand = operand(group, shape.width);
            fuses_dot_ = one_in(2);
        }
    }

    /// Returns the result, and then the fused dots. With `general`, no loop of their own runs.
    std::array<std::vector<T>, 2> results(const cpu::Kernels& kernels, bool general) const {
        spmm::EdgeJob job = job_;
        const bool dot = job.aggregation == Aggregation::dot;
        job.out_stride = dot ? job.shape.heads : job.shape.size();
        std::array<std::vector<T>, 2> result;
        result[0].resize((dot ? job.mapping.rows : job.mapping.groups) * job.out_stride, -99);
        result[1].resize(job.mapping.rows * job.shape.heads, -99);
        job.out = result[0].data();
        if (general) {
            cpu::baseline::run_edges(job, 1);
        }
        job.fused_dot.out = fuses_dot_ ? result[1].data() : nullptr;
        if (!general) {
            cpu::run(job, kernels, 3);
        } else if (fuses_dot_) {
            cpu::baseline::run_edges(spmm::unfused_dot(job), 1);
        }
        return result;
    }

    void damage(std::int64_t entry, std::int64_t id) {
        sources_[entry] = id;
        short_sources_[entry] =
            static_cast<std::int32_t>(std::clamp<std::int64_t>(id, -1, INT32_MAX));
    }

private:
    bool one_in(int count) { return random_.between(1, count) == 1; }

    spmm::Operand operand(spmm::RowIds ids, std::int64_t width) {
        const std::int64_t heads = one_in(8) ? 1 : job_.shape.heads;
        const std::int64_t size = ids.rows * heads * width;
        const std::vector<T> period = random_.many<T>(lesser<std::int64_t>(size, 1009), -2, 2);
        std::vector<T>& values = arrays_.emplace_back(size);
        for (std::int64_t at = 0; at < size; at += std::ssize(period)) {
            std::copy_n(period.begin(), lesser(size - at, std::ssize(period)), values.begin() + at);
        }
        return {values.data(), heads * width, heads == 1 ? 0 : width, type_of<T>, false, ids};
    }

    Random random_;
    Integers offsets_;
    Integers sources_;
    std::vector<std::int32_t> short_sources_;
    std::vector<std::int32_t> order_;
    std::vector<std::vector<T>> arrays_;
    spmm::EdgeJob job_;
    bool fuses_dot_ = false;
};

template <class T> void check_loops(Shape shape, int seeds, const Integers& lengths) {
    for (int turn = 0; turn < seeds; ++turn) {
        const std::int64_t seed = (((shape.heads * 10'000) + shape.width) * 100) + turn;
        const RandomEdgeJob<T> job(shape, seed, lengths);
        const auto expected = job.results(cpu::kernels(), /*general=*/true);
        for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
            CAPTURE(kernels.name, shape.heads, shape.width, sizeof(T), seed);
            REQUIRE((job.results(kernels, /*general=*/false) == expected));
        }
    }
}

} // namespace

TEST_CASE("the edge loops equal the general engine at every width") {
    for (std::int64_t width = 1; width <= 150; ++width) {
        check_loops<float>({1, width}, 16, {3, 0, 1, 40, 0});
        check_loops<double>({1, width}, 4, {3, 0, 1, 9});
    }
    // Only a few seeds give the sum of two single numbers without a scale.
    check_loops<float>({1, 1}, 99, {3, 0, 1, 200});
    for (const std::int64_t width : {1024, 1025, 2100}) {
        check_loops<float>({1, width}, 8, {3, 0, 40});
    }
}

TEST_CASE("the edge loops equal the general engine for every number of heads") {
    for (const std::int64_t heads : {2, 3, 4, 7, 8, 9, 16, 17, 33}) {
        for (const std::int64_t width : {1, 2, 3, 4, 5, 8, 10, 12, 16, 24, 31, 32, 63, 64}) {
            check_loops<float>({heads, width}, 10, {3, 0, 1, 9});
        }
        check_loops<double>({heads, 8}, 4, {3, 0, 1, 9});
    }
}

TEST_CASE("the edge loops equal the general engine around the limits of a block and of a run") {
    Integers lengths{127, 128, 129, 0, 1, 128, 128, 87, 1, 343, 344, 345, 2048, 2049, 2};
    lengths.resize(400, 1);
    for (const Shape shape : {Shape{1, 3}, Shape{1, 20}, Shape{4, 4}, Shape{3, 7}}) {
        check_loops<float>(shape, 12, lengths);
    }
    check_loops<float>({1, 130}, 12, {127, 128, 129, 0, 400});
}

TEST_CASE("the edge loops equal the general engine on both sides of streaming the rows",
          "[large]") {
    // A job streams if it has more than 256 columns and 2²² elements, and an operand per edge.
    const Integers lengths{7, 8, 9, 0, 1, 1, 128, 129, 15'900, 3};
    for (const Shape shape : {Shape{1, 259}, Shape{1, 260}, Shape{3, 100}, Shape{33, 8}}) {
        check_loops<float>(shape, 6, lengths);
    }
    check_loops<double>({2, 130}, 6, lengths);
}

TEST_CASE("the edge loops refuse an id that is out of range") {
    for (std::int64_t seed = 0; seed < 24; ++seed) {
        for (const std::int64_t id : {std::int64_t{-1}, std::int64_t{1} << 32, INT64_MAX}) {
            RandomEdgeJob<float> job({1, 20}, seed, {3, 200, 40});
            job.damage(seed * 10, id);
            for (const cpu::Kernels& kernels : cpu::supported_kernels()) {
                CHECK_THROWS_AS(job.results(kernels, /*general=*/false), std::out_of_range);
            }
        }
    }
}

} // namespace keyreduce::detail::testing
