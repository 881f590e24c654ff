// The convolution and the contraction on small integers, for which every order of summation gives
// the same floats. Each array has exactly its size, so that the sanitizers see any overrun.

#include <array>
#include <bit>
#include <span>

#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

namespace tp = tensor_product;

template <class T> tp::List<T> list_of(const std::vector<T>& values) {
    return {values.data(), std::ssize(values)};
}

tp::Constant constant_of(std::int64_t value) {
    return {std::bit_cast<std::int64_t>(static_cast<double>(value))};
}

/// A random product with two blocks in each slot. Path p connects the blocks p, p and p.
struct RandomProduct {
    std::array<std::vector<tp::FeatureBlock>, tp::block_slot_count> blocks;
    std::vector<tp::Path> paths;
    std::vector<tp::Coefficient> coefficients;
    tp::Coefficients product;

    explicit RandomProduct(Random& random) {
        for (std::int64_t p = 0; p < 2; ++p) {
            const std::int64_t channels = random.between(1, 35);
            const Integers sizes{random.between(1, 5), random.between(1, 11), random.between(1, 4)};
            for (const tp::Slot slot : {tp::source, tp::edge, tp::destination}) {
                const std::int64_t own = slot == tp::edge ? 1 : channels;
                blocks.at(slot).push_back({product.width[slot], own, sizes[slot]});
                product.width[slot] += own * sizes[slot];
                product.blocks[slot] = list_of(blocks.at(slot));
            }
            const std::int64_t first = std::ssize(coefficients);
            for (std::int64_t j = 0; j < sizes[1]; ++j) {
                coefficients.push_back(
                    {{random.between(0, sizes[0] - 1), j, random.between(0, sizes[2] - 1)},
                     constant_of(random.between(1, 3))});
            }
            paths.push_back(
                {{p, p, p}, product.width[tp::weight], first, std::ssize(coefficients)});
            product.width[tp::weight] += channels;
        }
        product.paths = list_of(paths);
        product.coefficients = list_of(coefficients);
        product.mul_ir = random.between(0, 1) == 1;
    }
};

/// The edges, grouped by their ends `own`.
struct GroupedEdges {
    OwnedMapping mapping;
    Integers others;

    GroupedEdges(const Integers& own, const Integers& other, std::int64_t nodes)
        : mapping(own, nodes) {
        for (const std::int64_t edge : mapping.order) {
            others.push_back(other[edge]);
        }
    }

    tp::Neighbours view() const {
        const std::int64_t edges = std::ssize(others);
        const std::int64_t nodes = std::ssize(mapping.offsets) - 1;
        return {{edges, nodes, mapping.offsets.data()},
                {spmm::RowIds::Kind::int64, others.data(), nodes},
                {spmm::RowIds::Kind::int64, mapping.order.data(), edges}};
    }
};

using MatrixPerSlot = std::array<std::vector<float>, tp::slot_count>;

/// Adds the four partial derivatives of one edge's part of the form. `rows` are the edge's rows.
void add_naively(const tp::Coefficients& tensor_product, const MatrixPerSlot& operands,
                 const Integers& rows, MatrixPerSlot& results) {
    for (const tp::Path& path : std::span(tensor_product.paths.data, tensor_product.paths.size)) {
        const std::int64_t channels = tensor_product.block(path, tp::source).channels;
        for (std::int64_t at = path.first * channels; at < path.end * channels; ++at) {
            const tp::Coefficient& one = tensor_product.coefficients[at / channels];
            const std::int64_t u = at % channels;
            Integers places(tp::slot_count, path.weight_start + u);
            for (const tp::Slot slot : {tp::source, tp::edge, tp::destination}) {
                places[slot] = tensor_product.column(tensor_product.block(path, slot),
                                                     slot == tp::edge ? 0 : u, one.component[slot]);
            }
            auto product = one.value.as<float>();
            for (int slot = 0; slot < tp::slot_count; ++slot) {
                places[slot] += rows[slot] * tensor_product.width[slot];
                product *= operands.at(slot)[places[slot]];
            }
            for (int slot = 0; slot < tp::slot_count; ++slot) {
                results.at(slot)[places[slot]] += product / operands.at(slot)[places[slot]];
            }
        }
    }
}

} // namespace

TEST_CASE("a convolution job gives all four derivatives of its form") {
    constexpr std::int64_t nodes = 4;
    const std::int64_t edges = GENERATE(1, 9, 20, 300);
    Random random(edges);
    const RandomProduct owned(random);
    const Integers src = random.many(edges, 0, nodes - 1);
    const Integers dst = random.many(edges, 1, edges < 100 ? nodes - 1 : 1);
    const GroupedEdges by_destination(dst, src, nodes);
    const GroupedEdges by_source(src, dst, nodes);

    tp::ConvolutionJob job{.product = owned.product,
                           .terms = {},
                           .term_count = 1,
                           .by_destination = by_destination.view(),
                           .by_source = by_source.view(),
                           .weights = {}};
    MatrixPerSlot operands;
    MatrixPerSlot expected;
    for (int slot = 0; slot < tp::slot_count; ++slot) {
        const bool per_node = slot == tp::source || slot == tp::destination;
        const std::int64_t width = job.product.width[slot];
        operands.at(slot) = random.many<float>((per_node ? nodes : edges) * width, 1, 3);
        expected.at(slot).resize(operands.at(slot).size());
        job.terms[0].operands[slot] = {operands.at(slot).data(), width};
        job.terms[0].differentiated[slot] = true;
    }
    for (std::int64_t e = 0; e < edges; ++e) {
        add_naively(job.product, operands, {src[e], e, dst[e], e}, expected);
    }
    for (const TestEngine& engine : engines()) {
        CAPTURE(engine.name, edges);
        MatrixPerSlot results = operands;
        for (int slot = 0; slot < tp::slot_count; ++slot) {
            job.results[slot] = results.at(slot).data();
        }
        engine.convolve(job);
        CHECK(results == expected);
    }
}

TEST_CASE("a contraction job gives all three derivatives of its polynomial") {
    // F = W · g · 5 x₀ x₁², through the monomials 1, x₀, x₀ x₁ and x₀ x₁².
    const std::vector<tp::Monomial> monomials{{0, 0}, {0, 0}, {1, 1}, {2, 1}};
    const std::vector<tp::PolynomialTerm> terms{{3, constant_of(5)}};
    const Integers offsets{0, 1};
    const Integers species{1, 0, 1};
    const std::int64_t channels = GENERATE(1, 19, 70);
    const std::int64_t count = std::ssize(species) * channels;
    Random random(channels);
    std::vector<float> x = random.many<float>(2 * count, -3, 3);
    std::vector<float> w = random.many<float>(2 * channels, -3, 3);
    std::vector<float> g = random.many<float>(count, -3, 3);
    std::array<std::vector<float>, 3> expected;
    for (std::int64_t at = 0; at < count; ++at) {
        const float weight = w[(species[at / channels] * channels) + (at % channels)];
        const float x0 = x[2 * at];
        const float x1 = x[(2 * at) + 1];
        expected[0].push_back(weight * g[at] * 5 * x1 * x1);
        expected[0].push_back(weight * g[at] * 10 * x0 * x1);
        expected[1].push_back(g[at] * 5 * x0 * x1 * x1);
        expected[2].push_back(weight * 5 * x0 * x1 * x1);
    }
    const auto array_of = [&](std::vector<float>& values, std::int64_t components) {
        return tp::ChannelArray{values.data(), channels * components, components, 1};
    };
    for (const TestEngine& engine : engines()) {
        CAPTURE(engine.name, channels);
        std::array results{x, g, g};
        engine.contract(
            {.polynomial = {2, 1, 1, list_of(monomials), list_of(offsets), list_of(terms)},
             .nodes = std::ssize(species),
             .channels = channels,
             .species = {spmm::RowIds::Kind::int64, species.data(), 2},
             .features = array_of(x, 2),
             .weights = array_of(w, 1),
             .cotangent = array_of(g, 1),
             .directions = {},
             .grad_features = array_of(results[0], 2),
             .grad_weights = array_of(results[1], 1),
             .grad_cotangent = array_of(results[2], 1)});
        CHECK(results == expected);
    }
}

} // namespace keyreduce::detail::testing
