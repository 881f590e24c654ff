// Compares the 16-bit conversions at every vector length with the definition of the formats.

#include <cmath>
#include <limits>

#include "tests/catch.hpp"
#include "tests/engine/support.hpp"

namespace keyreduce::detail::testing {
namespace {

struct Format {
    Type type;
    int fraction_bits;

    int bias() const { return (1 << (14 - fraction_bits)) - 1; }
    int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }

    /// Returns the value of a bit pattern without a sign. Infinity is read as the next power of
    /// two.
    double size(int bits) const {
        const int exponent = bits >> fraction_bits;
        const int fraction = bits & ((1 << fraction_bits) - 1);
        return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                          std::max(exponent, 1) - bias() - fraction_bits);
    }

    float decode(std::uint16_t bits) const {
        const int unsigned_bits = bits & 0x7FFF;
        float value = std::numeric_limits<float>::quiet_NaN();
        if (unsigned_bits <= infinity()) {
            value = unsigned_bits == infinity() ? std::numeric_limits<float>::infinity()
                                                : static_cast<float>(size(unsigned_bits));
        }
        return bits == unsigned_bits ? value : -value;
    }

    /// Rounds to the nearest value of the format, and to the even one in a tie.
    float round(float value) const {
        if (!std::isfinite(value) || value == 0) {
            return value;
        }
        const int step = std::max(std::ilogb(value), 1 - bias()) - fraction_bits;
        const double nearest = std::ldexp(std::nearbyint(std::ldexp(double{value}, -step)), step);
        return std::abs(nearest) < size(infinity())
                   ? static_cast<float>(nearest)
                   : std::copysign(std::numeric_limits<float>::infinity(), value);
    }
};

} // namespace

TEST_CASE("the sum of two 16-bit floats is their float32 sum, rounded to nearest even") {
    const Format format = GENERATE(Format{Type::float16, 10}, Format{Type::bfloat16, 7});
    const std::int64_t width = GENERATE(1, 2, 4, 8, 64);
    constexpr std::int64_t patterns = 65536;
    const std::int64_t groups = patterns / width;

    // Every bit pattern is added to a number of about its size, so that the sum needs rounding.
    Random random(3);
    std::vector<std::uint16_t> values(2 * patterns);
    for (std::int64_t i = 0; i < patterns; ++i) {
        values[i] = static_cast<std::uint16_t>(i);
        values[patterns + i] =
            static_cast<std::uint16_t>(i + random.between(-3000, 3000) + (i % 2 * 0x8000));
    }
    Integers index(2 * groups);
    for (std::int64_t row = 0; row < 2 * groups; ++row) {
        index[row] = row % groups;
    }
    const OwnedMapping mapping(index, groups);

    for (const TestEngine& engine : engines()) {
        const auto out = reduced<std::uint16_t>(engine, mapping.view(), format.type, values, width);
        std::int64_t wrong = 0;
        for (std::int64_t i = 0; i < patterns; ++i) {
            const float expected =
                format.round(format.decode(values[i]) + format.decode(values[patterns + i]));
            const float got = format.decode(out[i]);
            wrong += got == expected || (std::isnan(got) && std::isnan(expected)) ? 0 : 1;
        }
        CAPTURE(engine.name, format.fraction_bits, width);
        CHECK(wrong == 0);
    }
}

} // namespace keyreduce::detail::testing
