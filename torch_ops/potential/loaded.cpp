#include "torch_ops/potential/loaded.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

namespace keyreduce::detail {
namespace {

struct LoadedPotential {
    std::shared_ptr<const potential::GraphPotential> potential;
    /// This is the memory of the tensor that named it last.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
};

struct LoadedPotentials {
    std::mutex mutex;
    std::vector<LoadedPotential> all;
};

} // namespace

std::shared_ptr<const potential::GraphPotential> loaded_potential(const at::Tensor& file) {
    // This is never destroyed, because another thread may still compute when the process exits.
    static auto* const loaded = new LoadedPotentials;
    const std::span bytes(static_cast<const std::byte*>(file.const_data_ptr()), file.nbytes());
    const auto storage = file.storage().getWeakStorageImpl();

    const std::scoped_lock lock(loaded->mutex);
    const auto found = std::ranges::find_if(
        loaded->all, [&](const LoadedPotential& one) { return one.potential->has_file(bytes); });
    const auto result = found != loaded->all.end()
                            ? found->potential
                            : std::make_shared<const potential::GraphPotential>(bytes);
    std::erase_if(loaded->all, [&](const LoadedPotential& one) {
        return one.potential == result || one.storage.expired();
    });
    loaded->all.push_back({result, storage});
    return result;
}

} // namespace keyreduce::detail
