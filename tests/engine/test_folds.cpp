// The folds on every engine. The Python tests hold the special values. These give the loops buffers
// of exactly the right size, so that the sanitizers see any access beside them.

#include <cmath>

#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

using FoldFloats = std::vector<float>;

/// Small whole numbers in groups that are empty, short, longer than a block, and cut into pieces.
struct FoldInput {
    static constexpr std::int64_t groups = 40;

    OwnedMapping owned;
    std::int64_t width;
    FoldFloats values;

    FoldInput(std::int64_t columns, bool sorted) : owned(index(sorted), groups), width(columns) {
        values = Random(1).many<float>(std::ssize(owned.order) * width, -9, 9);
    }

    GroupedRows rows() const {
        const Mapping view = owned.view();
        return {{view.rows, view.groups, view.offsets},
                {view.order},
                {view.inverse},
                width,
                Type::float32,
                {values.data(), width}};
    }

    /// Calls `visit(position in a result, positions in the values)` for each group and column.
    template <class Visit> void each_column(Visit visit) const {
        for (std::int64_t i = 0; i < groups * width; ++i) {
            Integers positions;
            for (auto entry = owned.offsets[i / width]; entry < owned.offsets[(i / width) + 1];
                 ++entry) {
                positions.push_back((owned.order[entry] * width) + (i % width));
            }
            visit(i, positions);
        }
    }

private:
    static Integers index(bool sorted) {
        Integers result = Random(0).many(1100, -200, groups - 3);
        for (std::int64_t& group : result) {
            group = group >= 0 ? group + 1 : (group < -20 ? 20 : 7);
        }
        if (sorted) {
            std::ranges::sort(result);
        }
        return result;
    }
};

template <class Check> void on_each_fold_input(Check check) {
    for (const TestEngine& engine : engines()) {
        for (const std::int64_t width : {1, 2, 3, 4, 7, 37}) {
            CAPTURE(engine.name, width);
            check(engine, FoldInput(width, false));
            check(engine, FoldInput(width, true));
        }
    }
}

bool differs(double got, double wanted) {
    return !(std::abs(got - wanted) <= 1e-5 * (1 + std::abs(wanted)));
}

} // namespace

TEST_CASE("folds give statistics, positions and the gradient of a max") {
    on_each_fold_input([](const TestEngine& engine, const FoldInput& input) {
        const FoldFloats& x = input.values;
        FoldFloats sums(FoldInput::groups * input.width);
        FoldFloats greatest(sums.size());
        FoldFloats grad(x.size());
        Integers winners(sums.size());
        StatisticsJob forward{.rows = input.rows(), .empty = 77};
        forward.out[static_cast<int>(Op::sum)] = sums.data();
        forward.out[static_cast<int>(Op::max)] = greatest.data();
        engine.run_folds(forward);
        engine.run_folds(PositionJob{input.rows(), false, winners.data()});
        StatisticsGradientJob backward{.rows = input.rows(), .out = grad.data()};
        backward.grads[static_cast<int>(Op::max)] = {sums.data(), input.width};
        engine.run_folds(backward);

        int wrong = 0;
        input.each_column([&](std::int64_t i, const Integers& positions) {
            if (positions.empty()) {
                wrong += sums[i] != 77 || greatest[i] != 77 || winners[i] != -1 ? 1 : 0;
                return;
            }
            const auto value = [&](std::int64_t position) { return x[position]; };
            const std::int64_t first = *std::ranges::max_element(positions, {}, value);
            const auto ties = static_cast<double>(std::ranges::count(positions, x[first], value));
            double sum = 0;
            for (const std::int64_t at : positions) {
                sum += x[at];
                wrong += differs(grad[at], x[at] == x[first] ? sums[i] / ties : 0) ? 1 : 0;
            }
            wrong += sums[i] != sum || greatest[i] != x[first] ? 1 : 0;
            wrong += winners[i] != first / input.width ? 1 : 0;
        });
        CHECK(wrong == 0);
    });
}

TEST_CASE("folds give a softmax and its gradient") {
    on_each_fold_input([](const TestEngine& engine, const FoldInput& input) {
        const FoldFloats& x = input.values;
        FoldFloats y(x.size());
        FoldFloats grad(x.size());
        engine.run_folds(SoftmaxJob{.rows = input.rows(), .out = y.data()});
        SoftmaxGradientJob backward{input.rows(), {x.data(), input.width}, false, grad.data()};
        backward.rows.values.data = y.data();
        engine.run_folds(backward);

        int wrong = 0;
        input.each_column([&](std::int64_t /*i*/, const Integers& positions) {
            double total = 0;
            double weighted = 0;
            for (const std::int64_t at : positions) {
                total += std::exp(double{x[at]});
                weighted += std::exp(double{x[at]}) * x[at];
            }
            for (const std::int64_t at : positions) {
                const double share = std::exp(double{x[at]}) / total;
                wrong += differs(y[at], share) ? 1 : 0;
                wrong += differs(grad[at], share * (x[at] - (weighted / total))) ? 1 : 0;
            }
        });
        CHECK(wrong == 0);
    });
}

} // namespace keyreduce::detail::testing
