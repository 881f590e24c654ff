#pragma once

// A graph as a list of tensors. Version 1 is
//
//   0                 the marker of stored_format.hpp, with the type of the caller's ids
//   1 to 4            `[n, 0]`, for the n sources, destinations, types and edges
//   each further 5    for sources, destinations and types in turn:
//                       the id of each edge, in the caller's order
//                       the offsets and the order of the *view* that groups the edges by that id
//                       the ids of the next axis and of the one after it, in the view's order
//   20                `[0, tile, partitions, 0]`: what the user fixed of the schedule, or 0
//   each further 4    for sources and destinations in turn: their view again, but *partitioned*.
//                     It has all its groups once for each range of the ids of the other end
//
// What is absent is stood in for by the marker. An order of the shape `[edges, 0]` says that the
// edges already stand in the view's order; only then can the ids of that axis be absent.

#include <cstdint>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>

#include "spmm/schedule.hpp"
#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

/// What the rows of a tensor stand for. Saved programs hold these numbers.
enum class Axis : std::uint8_t { src = 0, dst = 1, type = 2, edge = 3 };

/// A set of the things that a graph can derive. Saved programs hold these numbers.
using ViewSet = std::int64_t;

/// The view of an axis. For `Axis::edge`: the ids of all axes, in the caller's order.
constexpr ViewSet view_set(Axis axis) { return ViewSet{1} << static_cast<int>(axis); }

/// The partitioned views of the sources and destinations among `views`.
constexpr ViewSet partitioned(ViewSet views) {
    return (views & (view_set(Axis::src) | view_set(Axis::dst))) << 4;
}

/// Of a source or destination.
constexpr Axis other_end(Axis axis) { return axis == Axis::src ? Axis::dst : Axis::src; }

/// The edges, grouped by the ids of an axis.
struct View {
    Axis axis;
    bool partitioned = false;

    // NOLINTNEXTLINE(misc-explicit-constructor): an axis stands for its plain view
    constexpr View(Axis by, bool in_partitions = false) : axis(by), partitioned(in_partitions) {}
};

/// The metadata of a `Graph` fit together. Contents are checked whenever a kernel reads them.
class Graph {
public:
    /// Without ids so far. Each size is a tensor `[n, 0]`; that of the types may be undefined.
    Graph(const at::Tensor& sources, const at::Tensor& destinations, const at::Tensor& types,
          const c10::SymInt& edges);

    static Graph from_tensors(at::TensorList tensors);

    /// An edge from `src[row]` to the group of each row of `mapping`.
    static Graph from_mapping(const MappingTensors& mapping, const at::Tensor& src,
                              const c10::SymInt& sources);

    const std::vector<at::Tensor>& tensors() const { return *tensors_; }
    at::Device device() const { return tensors()[0].device(); }
    Graph to(at::Device device, bool non_blocking = false) const;

    bool has(Axis axis) const { return is_present(size_slot(axis)); }
    c10::SymInt size(Axis axis) const { return tensors()[size_slot(axis)].sym_size(0); }

    void set_ids(Axis axis, const at::Tensor& ids) { edit()[slot(axis, Slot::ids)] = ids; }
    /// Says that the edges stand in the order of this axis, and where each id starts.
    void set_offsets(Axis axis, const at::Tensor& offsets);

    /// What need not be derived any more. Partitions are left to graph_schedule.hpp.
    ViewSet cached_views() const;
    /// Derives those of `wanted` that are missing, in linear time.
    void build_views(ViewSet wanted);

    /// In the caller's order. Requires `view_set(Axis::edge)`.
    const at::Tensor& ids(Axis axis) const { return tensors()[slot(axis, Slot::ids)]; }

    /// Gives offsets that came as int32 the type in which kernels read them.
    void widen_offsets();

    // These require the `view`.

    const at::Tensor& offsets(View view) const { return tensors()[slot(view, Slot::offsets)]; }
    const at::Tensor& order(View view) const { return tensors()[slot(view, Slot::order)]; }
    bool compact(View view) const { return order(view).dim() == 2; }
    /// The ids of another axis, in the order of the view.
    const at::Tensor& ids_in(View view, Axis other) const;
    /// The edges of each id.
    at::Tensor degrees(Axis view) const;

    /// What the user fixed of the schedule. 0 stands for any.
    spmm::Schedule fixed_schedule() const;
    /// Drops the partitioned views.
    void fix_schedule(spmm::Schedule schedule);
    /// Of the partitioned view of `axis`, or 0 if that is absent.
    std::int64_t partitions(Axis axis) const;
    /// Derives that view. Requires real tensors.
    void partition(Axis axis, std::int64_t count);

    /// The edges that `mask` keeps, with every view that this graph has.
    Graph select(const at::Tensor& mask) const;

private:
    enum class Slot : std::uint8_t { ids, offsets, order, next_ids, last_ids };

    explicit Graph(std::vector<at::Tensor> tensors)
        : tensors_(std::make_shared<std::vector<at::Tensor>>(std::move(tensors))) {}

    std::vector<at::Tensor>& edit();

    static std::size_t size_slot(Axis axis) { return 1 + static_cast<std::size_t>(axis); }
    static std::size_t slot(View view, Slot part);
    static std::size_t slot_in(View view, Axis other);

    bool is_present(std::size_t position) const { return tensors()[position].dim() != 3; }
    bool fits_together() const;
    bool has_view(Axis axis) const;
    void build_ids(Axis axis);
    void build_view(Axis axis);
    void set_view(View view, const MappingTensors& mapping);
    void gather_ids(View view);

    /// Copies of a graph share it until one of them changes.
    std::shared_ptr<std::vector<at::Tensor>> tensors_;
};

} // namespace keyreduce::detail
