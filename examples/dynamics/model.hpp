#pragma once

#include <memory>
#include <string>
#include <vector>

#include "xyz.hpp"

/// Evaluates the saved potential of examples/message_passing for a fixed list of atoms.
class Model {
public:
    /// Throws if the model does not know one of the `symbols`.
    Model(const std::string& path, const std::vector<std::string>& symbols);
    ~Model();
    Model(const Model&) = delete;
    Model& operator=(const Model&) = delete;

    /// Returns the mass of each atom, in atomic mass units.
    const std::vector<double>& masses() const { return masses_; }

    /// Returns the energy, forces and virial. Throws if two atoms overlap or a force is not finite.
    Prediction predict(const Structure& structure);

private:
    struct Loaded;

    std::unique_ptr<Loaded> loaded_;
    std::vector<double> masses_;
};
