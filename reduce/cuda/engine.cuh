#pragma once

#include <cstdint>

#include "reduce/cuda/geometry.hpp"
#include "reduce/cuda/kernels.hpp"
#include "reduce/cuda/launch.cuh"
#include "reduce/cuda/map_kernel.cuh"
#include "reduce/cuda/reduce_kernels.cuh"

namespace keyreduce::detail::cuda {

struct Engine {
    Stream stream;
    AllocateScratch allocate;

    template <class Combiner, class Loader, class Output>
    void reduce(const Mapping& mapping, std::int64_t width, const Loader& loader,
                const Output& output) const {
        if (mapping.groups == 0 || width == 0) {
            return;
        }
        with_lanes(width, loader, output.matrix, [&]<int lanes>() {
            using Work = Reduction<lanes, Combiner, Loader, Output>;
            using Carry = typename Work::Carry;
            const ReduceLayout layout(mapping.rows, mapping.groups, width / lanes);
            const Pieces<Carry> pieces{{scratch<Carry>(2 * layout.chunks * width), width},
                                       scratch<std::int64_t>(layout.chunks)};
            launch_warps(Work{mapping, layout, loader, output, pieces}, stream);
            const RowLayout row(width);
            launch(merge_pieces<Combiner, Carry, Output>,
                   lesser(layout.chunks * row.tiles, max_merge_blocks), stream, mapping, layout,
                   row, pieces, output);
        });
    }

    template <class Loader, class Stored>
    void map(const Mapping& mapping, std::int64_t width, const Loader& loader,
             Rows<Stored> out) const {
        if (mapping.rows == 0 || width == 0) {
            return;
        }
        with_lanes(width, loader, out, [&]<int lanes>() {
            const MapLayout layout(mapping.rows, width / lanes);
            launch_warps(Map<lanes, Loader, Stored>{mapping, layout, loader, out}, stream);
        });
    }

private:
    /// Most merging blocks find nothing to do, and a loop finds that out faster than a new block.
    /// The number is prime, so that the few items with work fall to different blocks.
    static constexpr std::int64_t max_merge_blocks = 4093;

    /// Calls `body.operator()<lanes>()` with the lanes of a 16-byte access, or with one lane where
    /// the rows are not aligned for that. The order of additions can differ between the two.
    template <class Loader, class Stored, class Body>
    static void with_lanes(std::int64_t width, const Loader& loader, Rows<Stored> out, Body body) {
        constexpr int lanes = 16 / sizeof(typename Loader::Element);
        if (width % lanes == 0 && loader.aligned(lanes) && out.aligned(lanes)) {
            body.template operator()<lanes>();
        } else {
            body.template operator()<1>();
        }
    }

    template <class T> T* scratch(std::int64_t count) const {
        return count == 0 ? nullptr : static_cast<T*>(allocate(count * std::int64_t{sizeof(T)}));
    }
};

} // namespace keyreduce::detail::cuda
