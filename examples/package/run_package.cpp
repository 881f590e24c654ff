// Runs an AOTInductor package without Python. It reads a list of input tensors that `torch.save`
// wrote, and writes the outputs to a file that `torch.load` reads.

#include <exception>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/pickle.h>

namespace {

std::vector<at::Tensor> read_tensors(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) {
        throw std::runtime_error("cannot open " + path);
    }
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    const c10::IValue list = torch::jit::pickle_load(bytes);
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& item : list.toListRef()) {
        tensors.push_back(item.toTensor());
    }
    return tensors;
}

} // namespace

int main(int count, char** arguments) {
    if (count != 4) {
        std::cerr << "usage: run_package PACKAGE.pt2 INPUTS.pt OUTPUTS.pt\n";
        return 2;
    }
    try {
        torch::inductor::AOTIModelPackageLoader package(arguments[1]);
        const std::vector<at::Tensor> outputs = package.run(read_tensors(arguments[2]));
        // The outputs are saved as a tuple, because `torch.load(weights_only=True)` refuses a list
        // that C++ wrote.
        const std::vector<char> bytes = torch::jit::pickle_save(
            c10::ivalue::Tuple::create(std::vector<c10::IValue>(outputs.begin(), outputs.end())));
        std::ofstream file(arguments[3], std::ios::binary);
        if (!file.write(bytes.data(), std::ssize(bytes)).flush()) {
            throw std::runtime_error(std::string("cannot write ") + arguments[3]);
        }
    } catch (const std::exception& error) {
        std::cerr << "run_package: " << error.what() << '\n';
        return 1;
    }
}
