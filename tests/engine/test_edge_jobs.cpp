// Compares the edge job of every engine with a naive loop. The values are small integers, so all
// results are exact.

#include <stdexcept>

#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

using spmm::Aggregation;
using spmm::Formula;
using spmm::RowIds;

/// Random edges in groups. Each edge reads a row of `nodes`, a row of `relations` and a scale per
/// head.
struct EdgeProblem {
    static constexpr std::int64_t node_count = 7;
    static constexpr std::int64_t relation_count = 3;
    static constexpr std::int64_t groups = 6;

    Random random{4};
    std::int64_t edges;
    Shape shape;
    OwnedMapping mapping;
    Integers sources = random.many(edges, 0, node_count - 1);
    std::vector<std::int32_t> types = random.many<std::int32_t>(edges, 0, relation_count - 1);
    std::vector<float> nodes = random.many<float>(node_count * shape.size(), -4, 4);
    /// All heads share the same relations.
    std::vector<float> relations = random.many<float>(relation_count * shape.width, -4, 4);
    std::vector<float> scales = random.many<float>(edges * shape.heads, -2, 2);
    std::vector<float> extremum = random.many<float>(groups * shape.size(), -4, 4);

    /// Group 2 gets most of the edges, and the last group gets none.
    EdgeProblem(std::int64_t count, Shape given)
        : edges(count), shape(given), mapping(index(), groups) {}

    Integers index() {
        Integers result = random.many(edges, 0, 15);
        std::ranges::replace_if(result, [](std::int64_t group) { return group >= groups - 1; }, 2);
        std::ranges::sort(result);
        return result;
    }

    /// Returns the job. With `masked`, an edge counts only in the columns where its node's value
    /// equals its group's extremum.
    spmm::EdgeJob job(Formula formula, Aggregation aggregation, bool masked,
                      std::vector<float>& out) const {
        const std::int64_t row = shape.size();
        const spmm::Operand node{nodes.data(), row,
                                 shape.width,  Type::float32,
                                 false,        {RowIds::Kind::int64, sources.data(), node_count}};
        const spmm::Operand relation{
            relations.data(), shape.width, 0,
            Type::float32,    false,       {RowIds::Kind::int32, types.data(), relation_count}};
        const spmm::Operand scale{
            scales.data(), shape.heads, 1,
            Type::float32, true,        {RowIds::Kind::entry, nullptr, edges}};
        spmm::EdgeJob result;
        result.mapping = mapping.view();
        result.shape = shape;
        result.aggregation = aggregation;
        result.message = {formula, 2, {node, relation}, scale, aggregation != Aggregation::dot};
        result.masked = masked;
        result.forward_message = {Formula::mul, 1, {node}, {}, false};
        result.extremum = {extremum.data(), row,   shape.width,
                           Type::float32,   false, {RowIds::Kind::group, nullptr, groups}};
        result.out_stride = aggregation == Aggregation::dot ? shape.heads : row;
        out.assign(
            (aggregation == Aggregation::dot || aggregation == Aggregation::none ? edges : groups) *
                result.out_stride,
            -1);
        result.out = out.data();
        return result;
    }

    std::vector<float> expected(Formula formula, Aggregation aggregation, bool masked) const {
        std::vector<float> out;
        const std::int64_t stride = job(formula, aggregation, masked, out).out_stride;
        std::ranges::fill(out, 0);
        for (std::int64_t i = 0; i < edges * shape.size(); ++i) {
            const std::int64_t edge = i / shape.size();
            const std::int64_t column = i % shape.size();
            const std::int64_t head = column / shape.width;
            const std::int64_t group = mapping.inverse[edge];
            const float a = nodes[(sources[edge] * shape.size()) + column];
            const float b = relations[(types[edge] * shape.width) + (column % shape.width)];
            float value = formula == Formula::mul ? a * b : a - b;
            value = masked && a != extremum[(group * shape.size()) + column] ? 0 : value;
            if (aggregation == Aggregation::dot) {
                out[(edge * stride) + head] += value;
                continue;
            }
            value *= scales[(edge * shape.heads) + head];
            float& result =
                out[((aggregation == Aggregation::none ? edge : group) * stride) + column];
            if (aggregation == Aggregation::min) {
                result = edge == mapping.offsets[group] ? value : std::min(result, value);
            } else {
                result += value;
            }
        }
        return out;
    }
};

} // namespace

TEST_CASE("edge jobs equal a naive loop") {
    const auto [edges, shape] = GENERATE(table<std::int64_t, Shape>({{0, {1, 4}},
                                                                     {3000, {1, 1}},
                                                                     {200, {3, 3}},
                                                                     {150, {1, 20}},
                                                                     {30, {2, 13}},
                                                                     {30, {35, 8}},
                                                                     {300, {2, 68}},
                                                                     {12, {1, 1100}}}));
    const EdgeProblem problem(edges, shape);
    for (const Aggregation aggregation :
         {Aggregation::sum, Aggregation::min, Aggregation::none, Aggregation::dot}) {
        for (const int variant : {0, 1, 2}) {
            const Formula formula =
                variant == 1 && aggregation != Aggregation::dot ? Formula::sub : Formula::mul;
            const bool masked = variant == 2 && aggregation != Aggregation::min;
            const std::vector<float> expected = problem.expected(formula, aggregation, masked);
            for (const TestEngine& engine : engines()) {
                CAPTURE(engine.name, problem.edges, problem.shape.width, aggregation, variant);
                std::vector<float> out;
                engine.run_edges(problem.job(formula, aggregation, masked, out));
                REQUIRE((out == expected));
            }
        }
    }
}

TEST_CASE("a fused dot and tiles change no result") {
    const Shape shape = GENERATE(Shape{1, 5}, Shape{1, 20}, Shape{3, 16}, Shape{2, 84});
    const std::int64_t tile = GENERATE(0, 32);
    const bool masked = GENERATE(false, true);
    const EdgeProblem problem(40, shape);
    for (const TestEngine& engine : engines()) {
        CAPTURE(engine.name, shape.heads, shape.width, tile, masked);
        std::vector<float> sums[2];
        std::vector<float> dots[2];
        for (const int together : {0, 1}) {
            spmm::EdgeJob job = problem.job(Formula::mul, Aggregation::sum, masked, sums[together]);
            job.forward_message = job.message;
            dots[together].assign(problem.edges * shape.heads, -1);
            const spmm::FusedDot fused_dot{job.extremum, dots[together].data()};
            job.fused_dot = together == 1 ? fused_dot : spmm::FusedDot{};
            job.schedule.tile = together * tile;
            engine.run_edges(job);
            if (together == 0) {
                job.fused_dot = fused_dot;
                engine.run_edges(spmm::unfused_dot(job));
            }
        }
        REQUIRE((sums[0] == sums[1]));
        REQUIRE((dots[0] == dots[1]));
        REQUIRE(std::ranges::any_of(dots[0], [](float dot) { return dot > 0; }));
    }
}

TEST_CASE("an edge job refuses an id that is out of range") {
    EdgeProblem problem(50, {1, 16});
    if (GENERATE(true, false)) {
        problem.sources.back() = EdgeProblem::node_count;
    } else {
        problem.types.front() = -1;
    }
    for (const TestEngine& engine : engines()) {
        for (const Aggregation aggregation :
             {Aggregation::sum, Aggregation::none, Aggregation::dot}) {
            std::vector<float> out;
            CHECK_THROWS_AS(engine.run_edges(problem.job(Formula::mul, aggregation, false, out)),
                            std::exception);
        }
    }
}

} // namespace keyreduce::detail::testing
