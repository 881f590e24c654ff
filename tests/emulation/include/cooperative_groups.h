#pragma once

// The barrier of a cooperative kernel's grid.

#include "cuda_runtime.h"

namespace cooperative_groups {

struct grid_group {
    void sync() const { emulation::sync_grid(); }
};

inline grid_group this_grid() { return {}; }

} // namespace cooperative_groups
