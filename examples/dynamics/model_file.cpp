#include "model_file.hpp"

#include <iterator>
#include <memory>
#include <sstream>
#include <stdexcept>

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>

namespace {

template <class Value> std::vector<Value> split(const std::string& text) {
    std::istringstream stream(text);
    return {std::istream_iterator<Value>(stream), {}};
}

/// A package from `keyreduce.export_with_gradients` returns its gradients by itself.
ModelFile load_package(const std::string& path) {
    const auto package = std::make_shared<torch::inductor::AOTIModelPackageLoader>(path);
    const auto metadata = package->get_metadata();
    const auto entry = [&](const std::string& key) {
        if (!metadata.contains(key)) {
            throw std::runtime_error("it lacks the metadata '" + key + "'");
        }
        return metadata.at(key);
    };
    ModelFile file;
    file.cutoff = std::stod(entry("cutoff"));
    file.symbols = split<std::string>(entry("symbols"));
    file.masses = split<double>(entry("masses"));
    file.evaluate = [package](const std::vector<at::Tensor>& inputs) -> Energies {
        const std::vector<at::Tensor> outputs = package->run(inputs);
        return {outputs.at(0), outputs.at(1), outputs.at(2)};
    };
    return file;
}

/// A TorchScript model returns only the energies, and autograd gives their gradients.
ModelFile load_script(const std::string& path) {
    torch::jit::Module module = torch::jit::load(path);
    ModelFile file;
    file.cutoff = module.attr("cutoff").toDouble();
    file.symbols = module.attr("symbols").to<std::vector<std::string>>();
    file.masses = module.attr("masses").toDoubleVector();
    file.evaluate = [module](const std::vector<at::Tensor>& inputs) mutable -> Energies {
        const at::Tensor positions = inputs[2].detach().requires_grad_();
        const at::Tensor cells = inputs[3].detach().requires_grad_();
        const at::Tensor energies =
            module.forward({inputs[0], inputs[1], positions, cells, inputs[4], inputs[5]})
                .toTensor();
        const auto gradients = torch::autograd::grad({energies.sum()}, {positions, cells});
        return {energies.detach(), gradients[0], gradients[1]};
    };
    return file;
}

} // namespace

ModelFile load_model_file(const std::string& path) {
    try {
        return path.ends_with(".pt2") ? load_package(path) : load_script(path);
    } catch (const c10::Error& error) {
        throw std::runtime_error("cannot load " + path + ": " + error.what_without_backtrace());
    } catch (const std::runtime_error& error) {
        throw std::runtime_error("cannot load " + path + ": " + error.what());
    }
}
