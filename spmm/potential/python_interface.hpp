#pragma once

// The arguments of python_interface.cpp. python/keyreduce_runtime/_library.py repeats them.

#include "spmm/potential/include/keyreduce/potential.hpp"

struct KeyreduceInterpreter {
    void* (*save_thread)();
    void (*restore_thread)(void*);
    int (*check_signals)();
    void* (*format_error)(void* type, const char* format, ...);
    void* value_error;
    void* runtime_error;
};

struct KeyreduceProperties {
    const std::byte* bytes;
    std::size_t size;
    const std::int32_t* elements;
    std::size_t element_count;
    const char* origin;
    double cutoff;
    bool is_float64;
};

struct KeyreduceCall {
    std::size_t atoms;
    const std::int32_t* numbers;
    const keyreduce::Potential::Vector* positions;
    keyreduce::Potential::Matrix cell;
    std::array<bool, 3> pbc;
    /// Only Python's main thread handles signals. Another must not take the GIL during a call: at
    /// exit that ends the thread, which within a team of OpenMP aborts the process.
    bool handles_signals;
    double energy;
    std::array<double, 6> stress;
    double* energies;
    keyreduce::Potential::Vector* forces;
    keyreduce::Potential::Matrix* virials;
};
