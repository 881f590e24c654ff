// Sums per-atom energies by system, with their stored position gradients.

#include <iostream>

#include <ATen/ops/tensor.h>
#include <keyreduce/keyreduce.hpp>

int main() {
    const at::Tensor energies = at::tensor({1.0, 2.0, 4.0});
    const at::Tensor keys = at::tensor({7, 0, 3, 0, 7, 1}).view({3, 2});
    // The derivatives of rows 0 and 2 by the position of atom 1 of system 7.
    const keyreduce::Gradient positions(at::tensor({0.5, 0.0, 0.0, 0.25, 1.0, 0.0}).view({2, 3}),
                                        at::tensor({0, 7, 1, 2, 7, 1}).view({2, 3}));
    const keyreduce::Block atoms(energies, keys, {"system", "atom"}, {{"positions", positions}});

    const keyreduce::Block systems = atoms.reduce_by("system");
    for (int row = 0; row < systems.values().size(0); ++row) {
        std::cout << "system " << systems.keys()[row].item<int>() << " has the energy "
                  << systems.values()[row].item<double>() << '\n';
    }
    const at::Tensor force = systems.gradients().at("positions").values()[0].neg();
    std::cout << "the force on atom 1 of system 7 is "
              << at::ArrayRef(force.const_data_ptr<double>(), 3) << '\n';
}
