#include "spmm/potential/include/keyreduce/potential.hpp"

#include <fstream>
#include <variant>

#include "spmm/potential/engine.hpp"
#include "spmm/potential/errors.hpp"
#include "spmm/potential/forks.hpp"

// Not every compiler that checks this file has omp.h.
extern "C" int omp_get_max_threads();

namespace keyreduce {
namespace {

using namespace detail::potential;

constexpr int most_threads = 4096;

} // namespace

struct __attribute__((visibility("hidden"))) Potential::State {
    State(std::vector<std::byte> bytes, int wanted_threads)
        : file(std::move(bytes)), origin(file.description()["origin"].text()),
          engine(engine_of(file.description())), threads(wanted_threads) {
        if (threads < 0 || threads > most_threads) {
            refuse("threads must be from 1 to ", most_threads, ", got ", threads);
        }
    }

    int threads_now() const {
        return is_forked() ? 1 : (threads > 0 ? threads : omp_get_max_threads());
    }

    const Elements& elements() const {
        return std::visit([](const auto& one) -> const Elements& { return one.model.elements; },
                          engine);
    }

    File file;
    std::string origin;
    AnyEngine engine;
    int threads;
};

Potential::Potential(std::shared_ptr<State> state) : state_(std::move(state)) {}

Potential Potential::load(const std::filesystem::path& path, int threads) {
    try {
        std::error_code error;
        const std::uintmax_t size = std::filesystem::file_size(path, error);
        if (error) {
            refuse("the file cannot be read: ", error.message());
        }
        detail::tensor_product::require_memory(static_cast<double>(size), "the file");
        std::vector<std::byte> bytes(size);
        if (!std::ifstream(path, std::ios::binary)
                 .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
            refuse("the file cannot be read");
        }
        return Potential(std::make_shared<State>(std::move(bytes), threads));
    } catch (const std::invalid_argument& error) {
        refuse(path.string(), ": ", error.what());
    }
}

Potential Potential::from_bytes(std::span<const std::byte> bytes, int threads) {
    return Potential(std::make_shared<State>(std::vector(bytes.begin(), bytes.end()), threads));
}

std::span<const std::byte> Potential::bytes() const { return state_->file.bytes(); }

double Potential::cutoff() const { return state_->elements().largest_cutoff(); }

std::span<const std::int32_t> Potential::elements() const { return state_->elements().numbers(); }

Potential::Dtype Potential::dtype() const {
    return state_->engine.index() == 0 ? Dtype::float32 : Dtype::float64;
}

const std::string& Potential::origin() const { return state_->origin; }

std::vector<std::size_t> Potential::exchanged_bytes() const {
    const auto sizes_of = []<class T>(const Engine<T>& engine) {
        std::vector<std::size_t> sizes;
        for (const Stage& stage : engine.model.plan.stages) {
            if (stage.gathered >= 0 && engine.model.plan.is_exchanged[stage.gathered]) {
                sizes.push_back(engine.model.values[stage.gathered].width * sizeof(T));
            }
        }
        return sizes;
    };
    return std::visit(sizes_of, state_->engine);
}

Potential::Result Potential::compute(const Structure& structure, const Poll& poll) const {
    const auto body = [&](auto& caller) {
        return caller.evaluator.compute(caller.neighbours.update(structure, cutoff()), {},
                                        state_->threads_now(), poll);
    };
    return std::visit([&](auto& engine) { return engine.with_caller(body); }, state_->engine);
}

Potential::Result Potential::compute(const Domain& domain, const GhostExchange& exchange,
                                     const Poll& poll) const {
    const auto body = [&](auto& caller) {
        return caller.evaluator.compute(domain, exchange, state_->threads_now(), poll);
    };
    return std::visit([&](auto& engine) { return engine.with_caller(body); }, state_->engine);
}

} // namespace keyreduce
