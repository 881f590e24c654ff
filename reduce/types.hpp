#pragma once

#include <cstdint>
#include <type_traits>

namespace keyreduce::detail {

/// The value types of the engine.
enum class Type : std::uint8_t { float16, bfloat16, float32, float64, int32, int64 };

/// The two 16-bit formats are only for storage. Arithmetic on them happens in float.
struct Float16 {
    std::uint16_t bits;
};
struct BFloat16 {
    std::uint16_t bits;
};

template <class T>
inline constexpr bool is_16_bit_float = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The type in which kernels compute with stored elements of type `T`.
template <class T> using Arithmetic = std::conditional_t<is_16_bit_float<T>, float, T>;

template <class T>
inline constexpr Type type_of = std::is_same_v<T, Float16>        ? Type::float16
                                : std::is_same_v<T, BFloat16>     ? Type::bfloat16
                                : std::is_same_v<T, float>        ? Type::float32
                                : std::is_same_v<T, double>       ? Type::float64
                                : std::is_same_v<T, std::int32_t> ? Type::int32
                                                                  : Type::int64;

constexpr std::int64_t element_bytes(Type type) {
    if (type == Type::float16 || type == Type::bfloat16) {
        return 2;
    }
    return type == Type::float32 || type == Type::int32 ? 4 : 8;
}

/// Calls `body.operator()<T>()` with the element type that `type` names.
template <class Body> void with_type(Type type, const Body& body) {
    switch (type) {
    case Type::float16:
        return body.template operator()<Float16>();
    case Type::bfloat16:
        return body.template operator()<BFloat16>();
    case Type::float32:
        return body.template operator()<float>();
    case Type::float64:
        return body.template operator()<double>();
    case Type::int32:
        return body.template operator()<std::int32_t>();
    case Type::int64:
        return body.template operator()<std::int64_t>();
    }
}

} // namespace keyreduce::detail
