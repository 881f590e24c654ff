#pragma once

#include <memory>
#include <mutex>
#include <new>
#include <variant>
#include <vector>

#include "spmm/potential/errors.hpp"
#include "spmm/potential/evaluator.hpp"
#include "spmm/potential/forks.hpp"
#include "spmm/potential/neighbour_list.hpp"

namespace keyreduce::detail::potential {

/// A model, and the memory of the calls that have finished. Each running call takes one `Caller`.
template <class T> class Engine {
public:
    explicit Engine(const Field& description) : model(description, detail::cpu::kernels()) {}

    struct Caller {
        explicit Caller(const Model<T>& model) : evaluator(model) {}

        Evaluator<T> evaluator;
        NeighbourList neighbours;
    };

    /// Returns `body(caller)`. The memory of a call that fails is released.
    template <class Body> Potential::Result with_caller(Body body) {
        std::unique_ptr<Caller> caller = take_idle();
        try {
            caller = caller ? std::move(caller) : std::make_unique<Caller>(model);
            Potential::Result result = body(*caller);
            const auto no_fork = delay_forks();
            const std::scoped_lock lock(mutex_);
            idle_.push_back(std::move(caller));
            return result;
        } catch (const std::bad_alloc&) {
            caller.reset();
            refuse("the system does not fit in the memory that this process can use");
        }
    }

    Model<T> model;

private:
    std::unique_ptr<Caller> take_idle() {
        const auto no_fork = delay_forks();
        const std::scoped_lock lock(mutex_);
        std::unique_ptr<Caller> caller;
        if (!idle_.empty()) {
            caller = std::move(idle_.back());
            idle_.pop_back();
        }
        return caller;
    }

    std::mutex mutex_;
    std::vector<std::unique_ptr<Caller>> idle_;
};

using AnyEngine = std::variant<Engine<float>, Engine<double>>;

inline AnyEngine engine_of(const Field& description) {
    const std::string& dtype = description["dtype"].text();
    description["dtype"].require(dtype == "float32" || dtype == "float64", "be float32 or float64");
    if (dtype == "float32") {
        return AnyEngine(std::in_place_index<0>, description);
    }
    return AnyEngine(std::in_place_index<1>, description);
}

} // namespace keyreduce::detail::potential
