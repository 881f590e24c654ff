// The C functions that the package keyreduce_runtime calls through ctypes. They are private to it.
//
// The library does not link Python. The package hands over the few functions of the interpreter
// that release the GIL, look for Ctrl-C and set an exception, which ctypes then raises.

#include <algorithm>
#include <exception>
#include <memory>
#include <new>
#include <stdexcept>

#include "spmm/potential/python_interface.hpp"

using keyreduce::Potential;

namespace {

/// Says that a signal handler has set an exception already.
struct Interrupted : std::exception {};

/// Runs `body(poll)` without the GIL, and turns what it throws into a Python exception.
template <class Body> void without_gil(const KeyreduceInterpreter& python, Body body) {
    void* thread = python.save_thread();
    const auto raise = [&](void* type, const char* message) {
        python.restore_thread(thread);
        python.format_error(type, "keyreduce.Potential: %s", message);
    };
    try {
        body([&] {
            python.restore_thread(thread);
            const bool has_raised = python.check_signals() != 0;
            thread = python.save_thread();
            if (has_raised) {
                throw Interrupted();
            }
        });
        python.restore_thread(thread);
    } catch (const Interrupted&) {
        python.restore_thread(thread);
    } catch (const std::invalid_argument& error) {
        raise(python.value_error, error.what());
    } catch (const std::bad_alloc&) {
        raise(python.value_error, "it does not fit in the memory that this process can use");
    } catch (const std::exception& error) {
        raise(python.runtime_error, error.what());
    }
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

Potential* keyreduce_potential_new(const KeyreduceInterpreter* python, const std::byte* bytes,
                                   std::size_t size, int threads, KeyreduceProperties* properties) {
    std::unique_ptr<Potential> result;
    without_gil(*python, [&](const Potential::Poll& /*poll*/) {
        result = std::make_unique<Potential>(Potential::from_bytes({bytes, size}, threads));
        *properties = {result->bytes().data(),
                       result->bytes().size(),
                       result->elements().data(),
                       result->elements().size(),
                       result->origin().c_str(),
                       result->cutoff(),
                       result->dtype() == Potential::Dtype::float64};
    });
    return result.release();
}

void keyreduce_potential_delete(Potential* potential) { delete potential; }

void keyreduce_potential_compute(const KeyreduceInterpreter* python, const Potential* potential,
                                 KeyreduceCall* call) {
    without_gil(*python, [&](const Potential::Poll& poll) {
        const Potential::Result result = potential->compute(
            {{call->numbers, call->atoms}, {call->positions, call->atoms}, call->cell, call->pbc},
            call->handles_signals ? poll : Potential::Poll());
        call->energy = result.energy;
        call->stress = result.stress;
        std::ranges::copy(result.energies, call->energies);
        std::ranges::copy(result.forces, call->forces);
        std::ranges::copy(result.virials, call->virials);
    });
}

} // extern "C"
#pragma GCC visibility pop
