#pragma once

// Loads the potential of examples/message_passing from either of its two formats.

#include <functional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

/// The energy of each system, and the gradients of their sum.
struct Energies {
    at::Tensor values;
    at::Tensor by_positions;
    at::Tensor by_cells;
};

struct ModelFile {
    double cutoff = 0;
    /// The element and the mass of each species.
    std::vector<std::string> symbols;
    std::vector<double> masses;
    /// Takes the six arguments of `Potential.forward`.
    std::function<Energies(const std::vector<at::Tensor>&)> evaluate;
};

/// Loads an AOTInductor package if the name ends in `.pt2`, and otherwise a TorchScript file.
ModelFile load_model_file(const std::string& path);
