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

/// The scaled product of `factors` operands of type `T`. With `entrant_factors`, it counts only
/// where the product of so many is a winner. With `taps`, it also adds to the job's tap.
template <class T, int factors, int entrant_factors, bool taps> class Summand {
public:
    static constexpr bool contested = entrant_factors > 0;
    using Factors = Product<T, factors>;
    using Entrant = Scaled<Product<T, entrant_factors>>;
    using Best = Product<T, contested ? 1 : 0>;
    using Partner = Product<T, taps ? 1 : 0>;

    using Value = Arithmetic<T>;
    using Element = T;
    static constexpr bool branches = false;
    static constexpr int least_width = contested || taps ? 16 : Factors::least_width;
    static constexpr int entrant_slot = Scaled<Factors>::slots;
    static constexpr int best_slot = entrant_slot + (contested ? Entrant::slots : 0);
    static constexpr int partner_slot = best_slot + Best::slots;
    static constexpr int slots = partner_slot + Partner::slots;

    static bool fits(const spmm::EdgeJob& job) {
        const auto is_vector = [](const spmm::Operand& operand) {
            return !operand.scalar && operand.type == type_of<T>;
        };
        // Two tasks must not add to one number of the tap.
        return Factors::fits(job.message) && job.shape.width >= least_width &&
               job.contested == contested && (job.tap.out != nullptr) == taps &&
               (!contested || (Entrant::fits(job.entrant) && is_vector(job.best))) &&
               (!taps || (is_vector(job.tap.partner) && job.shape.width <= fine_columns));
    }

    explicit Summand(const spmm::EdgeJob& job)
        : message_(job, job.message), entrant_(job, job.entrant), best_(job, &job.best),
          partner_(job, &job.tap.partner), dots_(static_cast<Value*>(job.tap.out)),
          heads_(job.shape.heads) {}

    void stage(const Mapping& mapping, Range entries, StagedSlot* table) const {
        message_.stage(mapping, entries, table);
        if constexpr (contested) {
            entrant_.stage(mapping, entries, table + entrant_slot);
        }
        best_.stage(mapping, entries, table + best_slot);
        partner_.stage(mapping, entries, table + partner_slot);
    }

    template <class Fetch> void prefetch(Staged cursor, std::int64_t head, Fetch fetch) const {
        message_.prefetch(cursor, head, fetch);
        // In the gradient of a factor, the entrant's other rows are those of the message.
        if constexpr (factors == 0) {
            entrant_.prefetch(cursor.from(entrant_slot), head, fetch);
        }
        best_.prefetch(cursor.from(best_slot), head, fetch);
    }

    template <class Tile>
    void add_to(Block<Value, Tile>& total, Staged cursor, std::int64_t head, const Tile& at) const {
        using Part = Pack<Value, Tile::lanes>;
        Part scale = Part::all(message_.scale(cursor, head));
        const auto add_all = [&](auto&... dot) {
            unrolled<Tile::packs>([&](auto i) {
                const auto load = [&](const auto& loader, int slot) {
                    return loader.template load<Part>(cursor.from(slot), head, at.column(i));
                };
                // A loser gives 0 even where it is infinite, so this comes after each product.
                const auto if_won = [&](Part value) {
                    if constexpr (contested) {
                        return if_winner(load(entrant_, entrant_slot), load(best_, best_slot),
                                         value);
                    } else {
                        return value;
                    }
                };
                Part product = load(static_cast<const Factors&>(message_), 0);
                total.parts[i] = contested ? total.parts[i] + if_won(product * scale)
                                           : product.times_plus(scale, total.parts[i]);
                (dot.add(at, i, if_won(product * load(partner_, partner_slot))), ...);
            });
        };
        if constexpr (taps) {
            with_column_sum<Value>(at, [&](auto dot) {
                add_all(dot);
                dots_[(cursor.row * heads_) + head] += dot.lanes().total();
            });
        } else {
            add_all();
        }
    }

private:
    Scaled<Factors> message_;
    Entrant entrant_;
    Best best_;
    Partner partner_;
    Value* dots_;
    std::int64_t heads_;
};

/// An output that can go on from the result that it holds. `Finish` must then undo itself.
template <class Combiner, class Base> struct Resuming : Base {
    bool resumes;

    bool keeps_empty() const { return resumes; }

    template <class Pack, class At>
    void store(std::int64_t group, std::int64_t offset, const At& at, Pack total,
               std::int64_t count) const {
        if (resumes) [[unlikely]] {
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

/// The CPU's version of `spmm::Defaults`.
struct CpuWays {
    /// Calls `take.operator()<Summand>()` with the first that fits, and says whether one did.
    template <class Value, class Take>
    static bool with_summand(const spmm::EdgeJob& job, Take take) {
        const auto first_of = [&]<class... Loaders>() {
            return ((Loaders::fits(job) && (take.template operator()<Loaders>(), true)) || ...);
        };
        const auto plain = [&]<class T>() {
            return first_of.template operator()<Summand<T, 1, 0, false>, Summand<T, 2, 0, false>>();
        };
        const auto tapped = [&]<class T>() {
            return plain.template operator()<T>() ||
                   first_of.template operator()<Summand<T, 1, 0, true>, Summand<T, 2, 0, true>>();
        };
        if constexpr (!Engine::specialises) {
            return false;
        } else if constexpr (std::is_same_v<Value, double>) {
            return plain.template operator()<double>();
        } else {
            // The last six count the ties of a min or max, and give its gradients.
            return tapped.template operator()<float>() || tapped.template operator()<Float16>() ||
                   tapped.template operator()<BFloat16>() ||
                   first_of.template
                   operator()<Summand<float, 0, 1, false>, Summand<float, 0, 2, false>,
                              Summand<float, 1, 1, false>, Summand<float, 2, 2, false>,
                              Summand<float, 1, 1, true>, Summand<float, 2, 2, true>>();
        }
    }

    template <class Value, class /*Engine*/, class Body>
    static bool try_sum(const spmm::EdgeJob& job, const Body& sum) {
        return with_summand<Value>(job, [&]<class Loader>() { sum(Loader(job)); });
    }

    static bool takes_tap(const spmm::EdgeJob& job) {
        return with_summand<float>(job, []<class>() {});
    }

    template <class Combiner, class Output>
    static Resuming<Combiner, Output> output_for(const spmm::EdgeJob& job, const Output& output) {
        return {output, job.resumes};
    }
};

} // namespace keyreduce::detail::cpu::KEYREDUCE_ISA
