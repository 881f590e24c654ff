#pragma once

#include <cstdint>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/kernels.hpp"
#include "reduce/cuda/launch.cuh"
#include "reduce/cuda/map_kernel.cuh"
#include "reduce/cuda/reduce_kernels.cuh"

namespace keyreduce::detail::cuda {

struct Engine {
    /// Kernels read indices without checks, because their job first enqueues assertions on them.
    struct Guard {
        KEYREDUCE_INLINE static std::int64_t checked(std::int64_t index, std::int64_t /*bound*/) {
            return index;
        }
    };

    static constexpr bool specialises = true;

    Stream stream;
    AllocateScratch allocate;

    template <class Combiner, class Loader, class Output>
    void reduce(const Mapping& mapping, Shape shape, const Loader& loader,
                const Output& output) const {
        const std::int64_t width = shape.size();
        if (mapping.groups == 0 || width == 0) {
            return;
        }
        with_lanes(shape, loader, output.matrix, [&]<int lanes>() {
            using Work = Reduction<lanes, Combiner, Loader, Output>;
            using Carry = typename Work::Carry;
            const ReduceLayout layout(mapping.rows, mapping.groups, width / lanes);
            const Pieces<Carry> pieces(layout, width, allocate);
            launch_warps(Work{mapping, shape, layout, loader, output, pieces}, stream);
            merge_pieces(mapping, layout, pieces,
                         CarryMerger<Combiner, Carry, Output>{mapping.offsets, output}, stream);
        });
    }

    template <class Loader, class Matrix>
    void map(const Mapping& mapping, Shape shape, const Loader& loader, const Matrix& out) const {
        with_lanes(shape, loader, out,
                   [&]<int lanes>() { this->map_lanes<lanes>(mapping, shape, loader, out); });
    }

    /// Does what `map` does, for rows that are aligned for accesses of `lanes` elements.
    template <int lanes, class Loader, class Matrix>
    void map_lanes(const Mapping& mapping, Shape shape, const Loader& loader,
                   const Matrix& out) const {
        if (mapping.rows == 0 || shape.size() == 0) {
            return;
        }
        const RowGroups groups(mapping, stream, allocate);
        const MapLayout layout(mapping.rows, shape.size() / lanes);
        launch_warps(Map<lanes, Loader, Matrix>{mapping.rows, groups, shape, layout, loader, out},
                     stream);
    }

    template <class Loader, class Sink>
    void sum_rows(const Mapping& mapping, Shape shape, const Loader& loader,
                  const Sink& sink) const {
        if (mapping.rows == 0 || shape.size() == 0) {
            return;
        }
        const RowGroups groups(mapping, stream, allocate);
        with_lanes(shape, loader, loader, [&]<int lanes>() {
            const RowSumLayout layout(mapping.rows, shape.heads, shape.width / lanes);
            launch_warps(RowSums<lanes, Loader, Sink>{groups, shape, layout, loader, sink}, stream);
        });
    }

private:
    /// Calls `body.operator()<lanes>()` with the lanes of a 16-byte access, or with one lane where
    /// the rows are not aligned for that. The order of additions can differ between the two.
    template <class Loader, class Matrix, class Body>
    static void with_lanes(Shape shape, const Loader& loader, const Matrix& out, Body body) {
        constexpr int lanes = 16 / sizeof(typename Loader::Element);
        if (shape.width % lanes == 0 && loader.aligned(lanes) && out.aligned(lanes)) {
            body.template operator()<lanes>();
        } else {
            body.template operator()<1>();
        }
    }
};

} // namespace keyreduce::detail::cuda
