#pragma once

// A graph as a list of tensors.
//
// An edge has a source, a destination and perhaps a type, and each of those is an *axis*. The
// *view* of an axis is the list of edges grouped by their id on that axis. The view by source is
// CSR, and the view by destination is CSC. A view consists of
//
//   offsets    where the edges of each id start
//   order      the position of each of its edges in the caller's list
//   next ids   the ids of its edges on the next axis, in the cycle source, destination, type
//   last ids   the ids of its edges on the remaining axis
//
// A *partitioned* view first groups the edges by the range in which their other end lies, and then
// by their id. It therefore has all its groups once per range.
//
// Version 1 of the list has 29 positions:
//
//   0          the marker of common/stored_format.hpp, with the type of the caller's ids
//   1 to 4     empty tensors `[n, 0]`, for the n sources, destinations, types and edges
//   5 to 9     the source of each edge in the caller's order, and then the view by source
//   10 to 14   the same for destinations
//   15 to 19   the same for types
//   20         an empty tensor `[0, tile, partitions, 0]` with the schedule that the user fixed
//   21 to 24   the partitioned view by source
//   25 to 28   the partitioned view by destination
//
// The marker stands in for any tensor that is absent. An order of the shape `[edges, 0]` makes a
// view *compact*: the caller's list is already in the view's order. Only then may the ids of that
// axis be absent, since the offsets imply them.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "spmm/jobs.hpp"
#include "spmm/schedule.hpp"
#include "torch_ops/common/mapping_tensors.hpp"

namespace keyreduce::detail {

/// What the rows of a tensor stand for. Saved programs hold these numbers.
enum class Axis : std::uint8_t { src = 0, dst = 1, type = 2, edge = 3 };

/// A set of views, with one bit for each. Saved programs hold these numbers, and
/// python/keyreduce/_graph.py repeats the next three definitions.
using ViewSet = std::int64_t;

/// Returns the set that holds only the view of `axis`. For `Axis::edge`, that "view" is the ids of
/// all axes in the caller's order, which is COO.
constexpr ViewSet view_set(Axis axis) { return ViewSet{1} << static_cast<int>(axis); }

/// Returns the partitioned forms of those `views` that are by source or by destination.
constexpr ViewSet partitioned(ViewSet views) {
    return (views & (view_set(Axis::src) | view_set(Axis::dst))) << 4;
}

/// Stands for whichever view a dot follows, which depends on the sizes of the graph. Only
/// `GraphAccess::get` understands this bit. See `dot_view` in schedule.hpp.
inline constexpr ViewSet view_for_dots = ViewSet{1} << 6;

/// Returns the destination axis for the source axis, and the reverse.
constexpr Axis other_end(Axis axis) { return axis == Axis::src ? Axis::dst : Axis::src; }

/// Names one view: the axis by which it groups the edges, and whether it is partitioned.
struct View {
    Axis axis;
    bool partitioned = false;

    // NOLINTNEXTLINE(misc-explicit-constructor): an axis stands for its unpartitioned view
    constexpr View(Axis by, bool in_partitions = false) : axis(by), partitioned(in_partitions) {}
};

inline constexpr std::array id_axes{Axis::src, Axis::dst, Axis::type};
inline constexpr std::array<View, 5> all_views{
    {Axis::src, Axis::dst, Axis::type, {Axis::src, true}, {Axis::dst, true}}};

/// A graph whose tensors have types, shapes and devices that fit together. Their contents are not
/// trusted, and are checked whenever a kernel reads them.
class Graph {
public:
    /// Creates a graph that has sizes but no ids yet. Each size is an empty tensor `[n, 0]`. For a
    /// graph without types, `types` is undefined.
    Graph(const at::Tensor& sources, const at::Tensor& destinations, const at::Tensor& types,
          const c10::SymInt& edges);

    /// Checks the version and the metadata of a stored list, and shares its tensors.
    static Graph from_tensors(at::TensorList tensors);

    /// Calls `check_loaded_order` for each view. That reads the edges, so only the public
    /// `from_tensors` does it, and not every operator.
    void check_orders(const char* owner) const;

    /// Returns the graph that has one edge per row of `mapping`, from `src[row]` to the row's
    /// group.
    static Graph from_mapping(const MappingTensors& mapping, const at::Tensor& src,
                              const c10::SymInt& sources);

    const std::vector<at::Tensor>& tensors() const { return *tensors_; }
    at::Device device() const { return tensors()[0].device(); }
    Graph to(at::Device device, bool non_blocking = false) const;

    bool has(Axis axis) const { return is_present(size_slot(axis)); }
    c10::SymInt size(Axis axis) const { return tensors()[size_slot(axis)].sym_size(0); }

    void set_ids(Axis axis, const at::Tensor& ids) { edit()[slot(axis, Slot::ids)] = ids; }
    /// Replaces the ids, which must have been checked, by copies that an edit by the caller cannot
    /// reach.
    void copy_ids();
    /// Makes the view of `axis` compact: the edges already stand in its order, and `offsets` says
    /// where each id starts.
    void set_offsets(Axis axis, const at::Tensor& offsets);

    /// Returns the views that need not be built, because the graph has them or lacks their axis.
    /// For partitioned views, see `ready_partitions` in schedule.hpp.
    ViewSet cached_views() const;
    /// Builds those of the `wanted` views that are missing, in linear time.
    void build_views(ViewSet wanted);

    /// Returns the id of each edge on `axis`, in the caller's order. The graph must have
    /// `view_set(Axis::edge)`.
    const at::Tensor& ids(Axis axis) const { return tensors()[slot(axis, Slot::ids)]; }

    /// Converts offsets that the caller gave as int32 to int64, which is what kernels read.
    void widen_offsets();

    // The next five functions require that the graph has the view.

    const at::Tensor& offsets(View view) const { return tensors()[slot(view, Slot::offsets)]; }
    const at::Tensor& order(View view) const { return tensors()[slot(view, Slot::order)]; }
    bool compact(View view) const { return order(view).dim() == 2; }
    /// Returns the id of each edge on the axis `other`, in the order of the view.
    const at::Tensor& ids_in(View view, Axis other) const;
    /// Returns the number of edges that have each id.
    at::Tensor degrees(Axis view) const;

    /// Returns the parts of the schedule that the user fixed. A field of 0 is left to the cost
    /// model.
    spmm::Schedule fixed_schedule() const;
    /// Fixes the schedule, and drops the partitioned views, which may no longer fit it.
    void fix_schedule(spmm::Schedule schedule);
    /// Returns the number of partitions in the partitioned view of `axis`, or 0 if there is none.
    std::int64_t partitions(Axis axis) const;
    /// Builds the partitioned view of `axis` with `count` partitions. The tensors must hold real
    /// data.
    void partition(Axis axis, std::int64_t count);

    /// Returns the graph of the edges for which `mask` is true. It has every view that this graph
    /// has, and nothing is sorted again.
    Graph select(const at::Tensor& mask) const;

    /// Returns the graph whose sources and destinations have changed places. It shares all tensors.
    Graph reversed() const;

private:
    /// The positions of an axis's tensors, counted from its first. A partitioned view has no `ids`.
    enum class Slot : std::uint8_t { ids, offsets, order, next_ids, last_ids };

    explicit Graph(std::vector<at::Tensor> tensors)
        : tensors_(std::make_shared<std::vector<at::Tensor>>(std::move(tensors))) {}

    std::vector<at::Tensor>& edit();

    static std::size_t size_slot(Axis axis) { return 1 + static_cast<std::size_t>(axis); }
    static std::size_t slot(View view, Slot part);
    static std::size_t slot_in(View view, Axis other);

    /// The marker, which stands in for absent tensors, is the only one with three dimensions.
    bool is_present(std::size_t position) const { return tensors()[position].dim() != 3; }
    bool fits_together() const;
    bool has_view(Axis axis) const;
    void build_ids(Axis axis);
    void build_view(Axis axis);
    void set_view(View view, const MappingTensors& mapping);
    /// Stores the ids of the other axes in the order of `view`.
    void gather_ids(View view);

    // The next methods are in on_host.cpp. Those that do some work return whether they did. If not,
    // the graph is unchanged, and their caller does the same work with primitives.

    /// Returns whether host code can read the tensors now, there are edges, and all ids fit in
    /// int32.
    bool is_on_host() const;
    spmm::RowIds host_ids(const at::Tensor& vector, Axis axis) const;
    bool copy_ids_on_host();
    /// Builds the whole view of `axis`. The graph must have the ids of all axes.
    bool sort_on_host(Axis axis);
    bool partition_on_host(Axis axis, std::int64_t count);
    std::optional<Graph> select_on_host(const at::Tensor& mask) const;

    /// Copies of a graph share this list until one of them changes it.
    std::shared_ptr<std::vector<at::Tensor>> tensors_;
};

} // namespace keyreduce::detail
