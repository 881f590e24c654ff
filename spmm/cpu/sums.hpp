#pragma once

// The CPU's specialised loaders for the sums of SpMM and its gradients. Include this header only in
// files that are compiled once per instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/cpu/engine.hpp"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

template <class T, int factors> using Product = spmm::Product<T, factors, Engine::Guard>;
template <class Factors> using Scaled = spmm::Scaled<Factors, Engine::Guard>;

/// Adds the message `scale * product` of each edge straight to the accumulators of a sum.
///
/// - `T` is the element type of all operands that are not scalar.
/// - `factors` is the number of operands in the product.
/// - `forward_factors` is the number of operands in the product of the forward message, or 0 if the
///   job has no mask. With a mask, a message counts only where the forward message equals the
///   extremum.
/// - `fuses_dot` says whether the loader also adds `dot(product, dot_operand)` to the edge's fused
///   dot.
///
/// A relation's row is multiplied at every edge. It could be factored out of a run of edges of one
/// type, as `r * Σ x[u]`, but such runs are too short for the branch predictor. They average 3.6
/// edges on FB15k-237, where factoring is about a tenth slower on Zen 3.
template <class T, int factors, int forward_factors, bool fuses_dot> class FusedSumLoader {
public:
    static constexpr bool masked = forward_factors > 0;
    using Factors = Product<T, factors>;
    using ForwardMessage = Scaled<Product<T, forward_factors>>;
    using Extremum = Product<T, masked ? 1 : 0>;
    using DotOperand = Product<T, fuses_dot ? 1 : 0>;

    using Value = Arithmetic<T>;
    using Element = T;
    static constexpr bool branches = false;
    static constexpr int least_width = masked || fuses_dot ? 16 : Factors::least_width;
    static constexpr int forward_slot = Scaled<Factors>::slots;
    static constexpr int extremum_slot = forward_slot + (masked ? ForwardMessage::slots : 0);
    static constexpr int dot_operand_slot = extremum_slot + Extremum::slots;
    static constexpr int slots = dot_operand_slot + DotOperand::slots;

    static bool fits(const spmm::EdgeJob& job) {
        const auto is_vector = [](const spmm::Operand& operand) {
            return !operand.scalar && operand.type == type_of<T>;
        };
        // A head wider than `fine_columns` can be cut between two tasks, which would then race to
        // add to the same fused dot.
        return Factors::fits(job.message) && job.shape.width >= least_width &&
               job.masked == masked && (job.fused_dot.out != nullptr) == fuses_dot &&
               (!masked ||
                (ForwardMessage::fits(job.forward_message) && is_vector(job.extremum))) &&
               (!fuses_dot ||
                (is_vector(job.fused_dot.dot_operand) && job.shape.width <= fine_columns));
    }

    explicit FusedSumLoader(const spmm::EdgeJob& job)
        : message_(job, job.message), forward_message_(job, job.forward_message),
          extremum_(job, &job.extremum), dot_operand_(job, &job.fused_dot.dot_operand),
          dots_(static_cast<Value*>(job.fused_dot.out)), heads_(job.shape.heads) {}

    void stage(const Mapping& mapping, Range entries, StagedSlot* table) const {
        message_.stage(mapping, entries, table);
        if constexpr (masked) {
            forward_message_.stage(mapping, entries, table + forward_slot);
        }
        extremum_.stage(mapping, entries, table + extremum_slot);
        dot_operand_.stage(mapping, entries, table + dot_operand_slot);
    }

    template <class Fetch> void prefetch(Staged cursor, std::int64_t head, Fetch fetch) const {
        message_.prefetch(cursor, head, fetch);
        // In the gradient of a factor, the message reads the same gathered rows as the forward
        // message, and has just prefetched them. Only the count of ties has no message to do that.
        if constexpr (factors == 0) {
            forward_message_.prefetch(cursor.from(forward_slot), head, fetch);
        }
        extremum_.prefetch(cursor.from(extremum_slot), head, fetch);
    }

    /// Adds the message of the edge at `cursor` to one tile of accumulators.
    template <class Tile>
    void add_to(RegisterTile<Value, Tile>& total, Staged cursor, std::int64_t head,
                const Tile& at) const {
        using Part = Pack<Value, Tile::lanes>;
        Part scale = Part::all(message_.scale(cursor, head));
        const auto add_all = [&](auto&... dot) {
            unrolled<Tile::packs>([&](auto i) {
                const auto load = [&](const auto& loader, int slot) {
                    return loader.template load<Part>(cursor.from(slot), head, at.column(i));
                };
                // An edge that did not attain the extremum must give 0 even if its product is
                // infinite. The mask is therefore applied after the multiplication.
                const auto apply_mask = [&](Part value) {
                    if constexpr (masked) {
                        return if_winner(load(forward_message_, forward_slot),
                                         load(extremum_, extremum_slot), value);
                    } else {
                        return value;
                    }
                };
                Part product = load(static_cast<const Factors&>(message_), 0);
                total.parts[i] = masked ? total.parts[i] + apply_mask(product * scale)
                                        : product.fma(scale, total.parts[i]);
                (dot.add(at, i, apply_mask(product * load(dot_operand_, dot_operand_slot))), ...);
            });
        };
        if constexpr (fuses_dot) {
            with_column_sum<Value>(at, [&](auto dot) {
                add_all(dot);
                dots_[(cursor.row * heads_) + head] += dot.lanes().reduce_add();
            });
        } else {
            add_all();
        }
    }

private:
    Scaled<Factors> message_;
    ForwardMessage forward_message_;
    Extremum extremum_;
    DotOperand dot_operand_;
    Value* dots_;
    std::int64_t heads_;
};

/// Sums the messages of SpMM (one factor) or relational SpMM (two), or of their gradients.
template <class T, int factors>
using UnmaskedSum = FusedSumLoader<T, factors, /*forward_factors=*/0, /*fuses_dot=*/false>;

/// Sums the gradient of a factor, and computes the gradient of the edge weights as a fused dot.
template <class T, int factors>
using UnmaskedSumAndDot = FusedSumLoader<T, factors, /*forward_factors=*/0, /*fuses_dot=*/true>;

/// Counts the edges that attained a min or max. Its message is the empty product, which is 1.
template <int forward_factors>
using TieCount = FusedSumLoader<float, /*factors=*/0, forward_factors, /*fuses_dot=*/false>;

/// Sums the gradient of a factor of a min or max. The incoming gradient takes the place of that
/// factor, so the message has as many factors as the forward message.
template <int factors>
using MaskedSum = FusedSumLoader<float, factors, /*forward_factors=*/factors, /*fuses_dot=*/false>;

/// Sums what `MaskedSum` does, and computes the gradient of the edge weights as a fused dot.
template <int factors>
using MaskedSumAndDot =
    FusedSumLoader<float, factors, /*forward_factors=*/factors, /*fuses_dot=*/true>;

/// An output that can combine new totals with the result that an earlier partition stored. It
/// recovers the earlier totals by applying `finish` to that result, so `finish` must be its own
/// inverse. That holds for a sum, and for the sign of a min.
template <class Combiner, class Base> struct Accumulating : Base {
    bool accumulate;

    bool keeps_empty() const { return accumulate; }

    template <class Pack, class At>
    void store(std::int64_t group, std::int64_t offset, const At& at, Pack total,
               std::int64_t count) const {
        if (accumulate) [[unlikely]] {
            using Value = decltype(Base::empty);
            const Rows<Value> held{static_cast<Value*>(Base::matrix.data), Base::matrix.stride};
            if constexpr (std::is_same_v<Combiner, Sum> && requires { At::largest; }) {
                if (At::largest && at.start[0] < at.first) {
                    // This tile overlaps the previous one, which has already added to the shared
                    // columns.
                    total = unless_zero(Pack::from([&](int i) {
                                            return at.template lanes_from<typename Pack::Value>(
                                                at.first, i);
                                        }),
                                        total);
                }
            }
            total = Combiner::combine(Base::finish(load_pack<Pack>(held, group, offset, at), count),
                                      total);
        }
        Base::store(group, offset, at, total, count);
    }
};

/// The CPU's replacement for `spmm::DefaultPolicy`.
struct CpuPolicy {
    /// Calls `take.operator()<Loader>()` with the first `FusedSumLoader` that fits the job, and
    /// returns whether there was one.
    template <class Value, class Take>
    static bool with_sum_loader(const spmm::EdgeJob& job, Take take) {
        const auto first_of = [&]<class... Loaders>() {
            return ((Loaders::fits(job) && (take.template operator()<Loaders>(), true)) || ...);
        };
        const auto sum_only = [&]<class T>() {
            return first_of.template operator()<UnmaskedSum<T, 1>, UnmaskedSum<T, 2>>();
        };
        const auto with_fused_dot = [&]<class T>() {
            return sum_only.template operator()<T>() ||
                   first_of.template operator()<UnmaskedSumAndDot<T, 1>, UnmaskedSumAndDot<T, 2>>();
        };
        if constexpr (!Engine::specialises) {
            return false;
        } else if constexpr (std::is_same_v<Value, double>) {
            return sum_only.template operator()<double>();
        } else {
            return with_fused_dot.template operator()<float>() ||
                   with_fused_dot.template operator()<Float16>() ||
                   with_fused_dot.template operator()<BFloat16>() ||
                   first_of
                       .template operator()<TieCount<1>, TieCount<2>, MaskedSum<1>, MaskedSum<2>,
                                            MaskedSumAndDot<1>, MaskedSumAndDot<2>>();
        }
    }

    template <class Value, class /*Engine*/, class Body>
    static bool try_sum(const spmm::EdgeJob& job, const Body& sum) {
        return with_sum_loader<Value>(job, [&]<class Loader>() { sum(Loader(job)); });
    }

    static bool can_fuse_dot(const spmm::EdgeJob& job) {
        return with_sum_loader<float>(job, []<class>() {});
    }

    template <class Combiner, class Output>
    static Accumulating<Combiner, Output> output_for(const spmm::EdgeJob& job,
                                                     const Output& output) {
        return {output, job.accumulate};
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
