#include "torch_ops/backend/stream_order.hpp"

#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch_ops/backend/devices.hpp"

namespace keyreduce::detail {
namespace {

/// The latest time that one stream built a view. Waiting for its event also covers all views that
/// the stream built before.
struct ViewBuild {
    c10::Event done{c10::DeviceType::CUDA};
    std::unordered_set<c10::Stream> awaited_by;
};

struct ViewBuilds {
    std::mutex mutex;
    std::unordered_map<c10::Stream, ViewBuild> by_stream;
};

ViewBuilds& view_builds() {
    // The table is never destroyed, because CUDA may have shut down by the time the process ends.
    static auto* const all = new ViewBuilds;
    return *all;
}

bool runs_on_a_stream(const at::Tensor& tensor) {
    return tensor.is_cuda() && !at::isTensorSubclassLike(tensor) && !is_capturing(tensor.device());
}

} // namespace

void publish_views(at::TensorList stored) {
    if (!runs_on_a_stream(stored.front())) {
        return;
    }
    const c10::impl::VirtualGuardImpl device(c10::DeviceType::CUDA);
    const c10::Stream current = device.getStream(stored.front().device());
    const std::scoped_lock lock(view_builds().mutex);
    ViewBuild& latest = view_builds().by_stream[current];
    latest.done.record(current);
    latest.awaited_by.clear();
}

void await_views(at::TensorList stored) {
    if (!runs_on_a_stream(stored.front())) {
        return;
    }
    const c10::impl::VirtualGuardImpl device(c10::DeviceType::CUDA);
    const c10::Stream current = device.getStream(stored.front().device());
    bool built_elsewhere = false;
    const std::scoped_lock lock(view_builds().mutex);
    for (auto& [stream, latest] : view_builds().by_stream) {
        if (stream != current && stream.device() == current.device()) {
            built_elsewhere = true;
            if (latest.awaited_by.insert(current).second) {
                latest.done.block(current);
            }
        }
    }
    for (const at::Tensor& tensor : built_elsewhere ? stored : at::TensorList()) {
        if (!at::isTensorSubclassLike(tensor)) {
            device.recordDataPtrOnStream(tensor.storage().data_ptr(), current);
        }
    }
}

} // namespace keyreduce::detail
