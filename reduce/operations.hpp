#pragma once

// Each job as loaders and combiners, written once for all back ends. An engine has
//
//   reduce<Combiner>(mapping, width, loader, output)   one output row per group
//   map(mapping, width, loader, rows)                  one output row per input row

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "reduce/combiners.hpp"
#include "reduce/jobs.hpp"
#include "reduce/loaders.hpp"
#include "reduce/output.hpp"
#include "reduce/types.hpp"

namespace keyreduce::detail {

template <class Stored, class Lane, Per per>
KEYREDUCE_INLINE Load<Stored, Lane, per> load_from(const Input& input) {
    return {{static_cast<const Stored*>(input.data), input.stride}};
}

template <class Stored> KEYREDUCE_INLINE Output<Stored> output_of(const ReduceJob& job) {
    Output<Stored> output{{static_cast<Stored*>(job.out), job.width}, {}};
    std::memcpy(&output.empty, job.empty, sizeof(Stored));
    return output;
}

template <class Engine> void run_one(const Engine& engine, const ReduceJob& job) {
    with_type(job.type, [&]<class T>() {
        // Unsigned lanes wrap around where signed ones would be undefined.
        using Lane = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Arithmetic<T>>;
        using Result = std::conditional_t<std::is_integral_v<T>, std::int64_t, T>;
        engine.template reduce<Sum>(job.mapping, job.width,
                                    load_from<T, Lane, Per::row>(job.values),
                                    output_of<Result>(job));
    });
}

template <class Engine> void run_one(const Engine& engine, const BroadcastJob& job) {
    const auto copy = [&]<class Bits>(Bits) {
        engine.map(job.mapping, job.width, load_from<Bits, Bits, Per::group>(job.reduced),
                   Rows<Bits>{static_cast<Bits*>(job.out), job.width});
    };
    switch (job.element_bytes) {
    case 1:
        return copy(std::uint8_t{});
    case 2:
        return copy(std::uint16_t{});
    case 4:
        return copy(std::uint32_t{});
    default:
        return copy(std::uint64_t{});
    }
}

template <class Engine> void run(const Engine& engine, const Job& job) {
    std::visit([&](const auto& chosen) { run_one(engine, chosen); }, job);
}

} // namespace keyreduce::detail
