#pragma once

// The CPU's loaders for the sums of SpMM and its gradients. Only for files that are compiled once
// per instruction set.

#include <cstdint>
#include <type_traits>

#include "reduce/cpu/engine.hpp"
#include "spmm/operations.hpp"

namespace keyreduce::detail::cpu::KEYREDUCE_ISA {

template <class T, int factors> using Product = spmm::Product<T, factors, Engine::Guard>;
template <class Factors> using Scaled = spmm::Scaled<Factors, Engine::Guard>;

/// The scaled product of `factors` operands of type `T`. With `forward_factors`, it counts only
/// where the product of so many is a winner. With `fuses_dot`, it also adds to the job's tap.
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
        // Two tasks must not add to one number of the tap.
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
        // In the gradient of a factor, the entrant's other rows are those of the message.
        if constexpr (factors == 0) {
            forward_message_.prefetch(cursor.from(forward_slot), head, fetch);
        }
        extremum_.prefetch(cursor.from(extremum_slot), head, fetch);
    }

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
                // A loser gives 0 even where it is infinite, so this comes after each product.
                const auto if_won = [&](Part value) {
                    if constexpr (masked) {
                        return if_winner(load(forward_message_, forward_slot),
                                         load(extremum_, extremum_slot), value);
                    } else {
                        return value;
                    }
                };
                Part product = load(static_cast<const Factors&>(message_), 0);
                total.parts[i] = masked ? total.parts[i] + if_won(product * scale)
                                        : product.fma(scale, total.parts[i]);
                (dot.add(at, i, if_won(product * load(dot_operand_, dot_operand_slot))), ...);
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

/// An output that can go on from the result that it holds. `Finish` must then undo itself.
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
                    // An earlier tile has added to some of these columns.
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

/// The CPU's version of `spmm::DefaultPolicy`.
struct CpuPolicy {
    /// Calls `take.operator()<FusedSumLoader>()` with the first that fits, and says whether one
    /// did.
    template <class Value, class Take>
    static bool with_sum_loader(const spmm::EdgeJob& job, Take take) {
        const auto first_of = [&]<class... Loaders>() {
            return ((Loaders::fits(job) && (take.template operator()<Loaders>(), true)) || ...);
        };
        const auto sum_only = [&]<class T>() {
            return first_of.template
            operator()<FusedSumLoader<T, 1, 0, false>, FusedSumLoader<T, 2, 0, false>>();
        };
        const auto with_fused_dot = [&]<class T>() {
            return sum_only.template operator()<T>() ||
                   first_of.template
                   operator()<FusedSumLoader<T, 1, 0, true>, FusedSumLoader<T, 2, 0, true>>();
        };
        if constexpr (!Engine::specialises) {
            return false;
        } else if constexpr (std::is_same_v<Value, double>) {
            return sum_only.template operator()<double>();
        } else {
            // The last six count the ties of a min or max, and give its gradients.
            return with_fused_dot.template operator()<float>() ||
                   with_fused_dot.template operator()<Float16>() ||
                   with_fused_dot.template operator()<BFloat16>() ||
                   first_of.template operator()<
                       FusedSumLoader<float, 0, 1, false>, FusedSumLoader<float, 0, 2, false>,
                       FusedSumLoader<float, 1, 1, false>, FusedSumLoader<float, 2, 2, false>,
                       FusedSumLoader<float, 1, 1, true>, FusedSumLoader<float, 2, 2, true>>();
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
