// Sums per-atom energies by system, with their stored position gradients.

#include <iostream>

#include <ATen/ops/tensor.h>
#include <keyreduce/keyreduce.hpp>

int main() {
    const at::Tensor energies = at::tensor({1.0, 2.0, 4.0});
    const at::Tensor keys = at::tensor({7, 0, 3, 0, 7, 1}).view({3, 2});
    // These are the gradients of rows 0 and 2 with respect to the position of atom 1 of system 7.
    // Each gradient row has the key (row, system, atom).
    const keyreduce::Gradient position_gradients(
        at::tensor({0.5, 0.0, 0.0, 0.25, 1.0, 0.0}).view({2, 3}),
        at::tensor({0, 7, 1, 2, 7, 1}).view({2, 3}));
    const keyreduce::Block atoms(energies, keys, {"system", "atom"},
                                 {{"positions", position_gradients}});

    const keyreduce::Block systems = atoms.reduce_by("system");
    for (int row = 0; row < systems.values().size(0); ++row) {
        std::cout << "system " << systems.keys()[row].item<int>() << " has the energy "
                  << systems.values()[row].item<double>() << '\n';
    }
    const at::Tensor force = systems.gradients().at("positions").values()[0].neg();
    std::cout << "the force on atom 1 of system 7 is "
              << at::ArrayRef(force.const_data_ptr<double>(), 3) << '\n';
}
